"""No group spans two splits, no split depends on a group's size, and threats are named."""

import shlex

import numpy as np
import pytest
import yaml

from pacssl.data.describe import describe
from pacssl.data.prepare import prepare
from pacssl.data.splits import cut, shuffled_groups
from pacssl.data.survey import survey
from pacssl.errors import InputError
from pacssl.population import Population
from pacssl.settings.data import DataSettings
from pacssl.study.starter import starter_config

GROUPED = DataSettings(name="own", group="any")


@pytest.fixture
def specimens(root, save):
    """40 specimens with one to three shots each; gives the specimen of each image's pixels."""
    owners, lines = {}, ["file,label,Specimen ID,weight,light"]
    for specimen in range(40):
        for shot in range(1 + specimen % 3):
            owners[save(f"{len(owners)}.png").tobytes()] = specimen
            lines.append(f"{len(lines) - 1}.png,{specimen % 2},{specimen},{shot}.5,{'abc'[shot]}")
    (root / "table.csv").write_text("\n".join(lines))
    return owners


@pytest.fixture
def warnings(root):
    return lambda **given: describe(DataSettings(name="own", path=str(root), **given))["warnings"]


def test_a_column_makes_whole_groups_and_half_of_a_few_certify(root, specimens, prepared):
    data = prepared(group="specimen_id")
    owners = [specimens[image.tobytes()] for image in data.everything.images]
    assert np.array_equal(np.diff(owners) != 0, np.diff(data.everything.groups))
    assert data.manifest.units == {"prior": 18, "certificate": 18, "test": 4}
    assert [len(set(s.groups)) for s in (data.prior, data.certificate, data.test)] == [18, 18, 4]
    assert data.manifest.population == Population(unit="group", grouped_by="specimen_id")
    assert len(owners) == 79 and not data.manifest.warnings
    found = survey(DataSettings(name="own", path=str(root), group="specimen_id"), root.parent)
    assert (found.sizes, found.units) == (data.manifest.sizes, data.manifest.units)
    assert prepared(group="specimen_id", prior_fraction=0.8).manifest.units["certificate"] == 7


def test_groups_that_share_a_copy_are_one_unless_copies_are_kept(root, specimens, prepared):
    (root / "1.png").write_bytes((root / "0.png").read_bytes())
    for copies, count in {"group": 39, "keep": 40}.items():
        assert sum(prepared(group="specimen_id", copies=copies).manifest.units.values()) == count


@pytest.mark.parametrize("given", [{}, {"limit": 20}, {"rehearsal": True}])
def test_the_split_of_a_group_ignores_its_size(given):
    def splits(sizes):
        groups = np.arange(60).repeat(sizes)
        made = cut(groups, np.zeros(len(groups), bool), GROUPED.model_copy(update=given))
        parts = np.split(groups[made.order], np.cumsum(list(made.sizes.values())))
        assert np.array_equal(
            np.bincount(groups)[groups[made.order]], np.bincount(made.groups)[made.groups]
        )
        return [set(part) for part in parts]

    assert splits(1) == splits(2) == splits(np.arange(1, 61) ** 2)


def test_stored_rows_are_shuffled_by_the_same_policy():
    names = np.array(list("abcabdeeea"))
    order, groups = shuffled_groups(names, 3)
    assert sorted(order) == list(range(10)) and groups[-1] == 4
    assert np.array_equal(names[order][1:] != names[order][:-1], np.diff(groups))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"group": "patient"}, "no such column.*Specimen ID, weight, light"),
        ({"group": "light"}, r"empty for 1 image: 0\.png.*Specimen ID"),
        ({"group_pattern": r"(\d)\d"}, r"no group for 10 images: 0\.png"),
    ],
)
def test_an_image_without_a_group_is_refused(root, specimens, prepared, given, message):
    table = root / "table.csv"
    table.write_text(table.read_text().replace(",a\n", ",\n", 1))
    with pytest.raises(InputError, match=message):
        prepared(**given)


def test_a_given_split_that_ignores_the_groups_is_cut_anew(save, prepared):
    for row in range(90):
        save(f"{'test' if row % 5 == 0 else 'train'}/p{row // 3}_{row}.png")
    manifest = prepared(group_pattern=r"p\d+").manifest
    assert manifest.sizes == {"prior": 42, "certificate": 39, "test": 9}
    assert "cut anew" in manifest.warnings[0]


def test_a_few_strays_leave_a_given_test_split(save, prepared):
    train = [save(f"train/p{row}_0.png") for row in range(20)]
    test = {save(f"test/p{row}_0.png").tobytes() for row in range(20, 50)}
    save("test/p0_1.png")
    save("test/p50_0.png", train[1][::-1])
    data = prepared(group_pattern=r"p(\d+)_")
    assert {image.tobytes() for image in data.test.images} == test and len(data.train) == 22
    assert "Moved 2 test images of 32" in data.manifest.warnings[0]
    assert len(prepared(copies="keep").test) == 32


def test_a_column_that_looks_like_groups_is_named_with_its_flag(specimens, warnings):
    (warning,) = warnings()
    assert "40 groups of the 79 images" in warning
    assert """--group 'Specimen ID' (in a config, group: "Specimen ID")""" in warning


@pytest.mark.parametrize(
    "name",
    ["{kind}/p{group}_{row}.png", "{kind}/scan {group}-left-{row}.png", "{kind}/{word}_{row}.png"],
)
def test_the_pattern_advised_for_file_names_gives_their_groups(save, warnings, prepared, name):
    for row in range(60):
        save(name.format(kind="ab"[row % 2], group=row // 3, word=chr(97 + row // 3), row=row))
    (warning,) = warnings()
    flag, entry = warning.removesuffix(").").split("Pass ")[1].split(" (in a config, ")
    assert shlex.split(flag) == ["--group-pattern", yaml.safe_load(entry)["group_pattern"]]
    assert sum(prepared(**yaml.safe_load(entry)).manifest.units.values()) == 20


@pytest.mark.parametrize("name", ["{0}/{0}_{1}.png", "{0}/{1}.png", "c{0}/IMG_{1}.png"])
def test_names_that_only_tell_the_class_are_no_groups(save, warnings, name):
    for row in range(60):
        save(name.format(row % 6, row // 6))
    assert warnings() == []


def test_validation_images_are_a_threat_only_where_they_certify(save, warnings, prepared):
    for row in range(20):
        save(f"{'val' if row < 5 else 'train'}/{row}.png")
    manifest = prepared().manifest
    assert not manifest.warnings and manifest.test_warnings == warnings()
    assert "validation images" in manifest.test_warnings[0]


def test_rehearsed_images_in_the_certificate_split_are_counted(root, tmp_path, noise):
    images = noise(201, 8, 8, 1)

    def run(count, **given):
        np.savez(root / "data.npz", images=images[201 - count :])
        settings = DataSettings(name="own", path=str(root), **given)
        manifest = prepare(settings, tmp_path / "out", tmp_path, {}, tmp_path / "rehearsals")
        return manifest.warnings, [
            image.tobytes() for image in np.load(tmp_path / "out/images.npy")
        ]

    run(200, rehearsal=True, size=16)
    unchanged, stored = run(200)
    (warning,), moved = run(201)
    overlap = len(set(stored[:144]) & set(moved[145:181]))
    assert not unchanged and f"used {overlap} of the 36 images" in warning


def test_the_starter_fits_batches_to_groups_and_leaves_the_width_to_many_classes(
    root, specimens, noise
):
    config = yaml.safe_load(
        starter_config({"path": str(root), "group": "specimen_id"}, root.parent)
    )
    assert config["datasets"][0]["prior_fraction"] == 0.5 and config["encoder"]["dim"] == 64
    assert 18 % config["batch_size"] < 18 // config["batch_size"]
    np.savez(root.parent / "many.npz", images=noise(66, 8, 8), labels=np.arange(66) % 33)
    config = yaml.safe_load(starter_config({"path": str(root.parent / "many.npz")}, root.parent))
    assert config["encoder"]["dim"] == "auto"
