"""Images that are alike in groups stop the command with the right flag, and nothing else does."""

import re
import shlex

import numpy as np
import pytest
import yaml
from PIL import Image
from scenes import looks, shots

from pacssl.data.groups import assign_units, capture_groups
from pacssl.data.hidden_groups.search import describe_hidden_groups
from pacssl.data.image_table import ImageTable
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError

COUNT = 240
ROW = np.arange(COUNT)
SUBJECT = ROW // 6


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def search(images, labels, columns=None, names=None, groups=None, given=0):
    table = ImageTable(
        names=names or list(map(str, ROW)),
        digests=digests_of(images),
        originals=ROW,
        groups=None if groups is None else list(map(str, groups)),
        labels=labels,
        given_splits=np.broadcast_to(given, COUNT),
        columns={title: list(map(str, cells)) for title, cells in (columns or {}).items()},
        looks=images.reshape(COUNT, -1),
        names_are_paths=bool(names),
    )
    return describe_hidden_groups(assign_units(table), None if groups is None else "it")


def advised_setting(message):
    flag, entry = re.search(r"pass (.*) \(in a config, (.*)\)\. If", message).groups()
    ((key, value),) = yaml.safe_load(entry).items()
    assert shlex.split(flag) == ["--" + key.replace("_", "-"), value]
    return {key: value}


def similar_shots(rng, subjects=SUBJECT):
    return shots(rng, looks(rng, np.zeros(COUNT, int))[subjects])


@pytest.mark.parametrize("cells", [SUBJECT, SUBJECT + 0.5, [chr(0x4E00 + s) for s in SUBJECT]])
@pytest.mark.parametrize("labels", [SUBJECT // 20, ROW % 2, np.full(COUNT, -1)])
def test_a_shared_look_shows_groups_in_any_column(rng, cells, labels):
    message = search(
        similar_shots(rng), labels, {"weight": rng.integers(40, size=COUNT), "Baum Nr": cells}
    )
    assert advised_setting(message) == {"group": "Baum Nr"} and "240 images in 40 groups" in message


def test_a_shared_label_shows_them_too(rng):
    labels = rng.integers(2, size=40)[SUBJECT]
    assert "share their label" in search(similar_shots(rng, ROW), labels, {"tree_no": SUBJECT})


def test_a_few_subjects_show_by_a_strong_similarity(rng):
    assert search(similar_shots(rng, ROW // 30), ROW % 2, {"patient": ROW // 30})


def test_grouping_by_visit_is_not_enough_if_a_patient_has_several(rng):
    images, columns = similar_shots(rng), {"visit": ROW // 2, "patient": SUBJECT}
    for groups in (None, ROW // 2):
        assert advised_setting(search(images, ROW % 2, columns, groups=groups)) == {
            "group": "patient"
        }
    assert not search(images, ROW % 2, columns, groups=SUBJECT)


def test_no_column_is_advised_that_leaves_other_groups_unnamed(rng):
    right = np.where(ROW < COUNT / 2, ROW // 8, 100 + ROW)
    left = np.where(ROW < COUNT / 2, 100 + ROW, ROW // 8)
    images = similar_shots(rng, ROW // 8)
    message = search(images, ROW % 2, {"camera": left, "patient": right})
    assert "--group" not in message and "camera" in message and "patient" in message


@pytest.mark.parametrize(
    "name",
    [
        "{kind}/p{subject}_{row}.png",
        "{kind}/scan {subject}-left-{row}.png",
        "{kind}/{word}{row}.png",
        "{kind}/p{subject}s{row}.png",
        "{kind}/{row}_{word}.png",
        "{kind}/{subject}/{row}.png",
        "{subject}/visit{visit}/{row}.png",
    ],
)
def test_the_pattern_advised_for_paths_gives_their_groups(rng, name):
    names = [
        name.format(kind="ab"[s % 2], subject=s, word=chr(0x430 + s), visit=row % 2, row=row)
        for row, s in enumerate(SUBJECT)
    ]
    names[0] = "odd.png"
    found = capture_groups(
        names,
        advised_setting(search(similar_shots(rng), SUBJECT % 2, names=names))["group_pattern"],
    )
    assert (
        all(found)
        and len(set(found[1:])) == len(set(zip(found[1:], SUBJECT[1:], strict=True))) == 40
    )


@pytest.mark.parametrize("seed", range(10))
def test_properties_of_independent_images_are_not_groups(seed):
    rng = np.random.default_rng(seed)
    labels, size, site = np.sort(rng.integers(16, size=COUNT)), *rng.random((2, COUNT))
    kinds, sites = (looks(rng, np.zeros(16, int)) for _ in range(2))
    site = (4 * site).astype(int)
    images = shots(rng, kinds[labels] + sites[site] + 3 * size[:, None, None] - 1.5, noise=1)
    columns = {
        "weight": (20 * size).astype(int) + 5 * labels,
        "length": size.round(2),
        "site": [f"place {'abcd'[s]}" for s in site],
        "family": [f"f{label // 2}" for label in labels],
        "class name": [f"class {label}" for label in labels],
        "remark": np.where(labels < 8, np.array(["small", "thin"])[labels // 4 % 2], ""),
        "batch": rng.integers(40, size=COUNT),
    }
    given = rng.integers(3, size=COUNT)
    counters = [np.sum((labels == labels[row])[:row]) for row in ROW]
    for name in ("{0}/c{1}/c{1}_{2}.png", "c{1}/IMG_{2:04}.png", "{0}/{0}_c{1} ({2}).png"):
        names = list(map(name.format, given, labels, counters))
        assert not search(images, labels, columns, names, given=given)


def test_a_counter_that_restarts_in_each_split_is_not_a_group(rng):
    names = [f"{row // 80}/{row % 80 % 2}/{row % 80}_shot_{row % 80}.png" for row in ROW]
    assert not search(similar_shots(rng, ROW), ROW % 2, names=names, given=ROW // 80)


@pytest.mark.parametrize("seconds", [2, 600])
def test_bursts_are_refused_until_they_are_the_groups(root, rng, prepared, seconds):
    for row, image in enumerate(similar_shots(rng, ROW // 4)[:80]):
        exif, (minute, second) = Image.Exif(), divmod(row % 4 * seconds, 60)
        exif.get_ifd(0x8769)[0x9003] = f"2021:03:{1 + row // 4:02} 09:{minute:02}:{second:02}"
        Image.fromarray(image).save(root / f"{rng.bytes(6).hex()}.png", exif=exif.tobytes())
    if seconds > 30:
        assert prepared().manifest.population.unit == "image"
        return
    with pytest.raises(InputError, match=r"EXIF.*`independent: true`") as refusal:
        prepared()
    assert sum(prepared(**advised_setting(str(refusal.value))).manifest.units.values()) == 20
    assert prepared(independent=True).manifest.population.independent
