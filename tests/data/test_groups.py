"""Named groups stay whole and apart, and only images that the encoder cannot have seen certify."""

from dataclasses import replace

import numpy as np
import pytest

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import split_table
from pacssl.data.splits import population_of
from pacssl.data.store import read_names
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError

PUBLISHED = EncoderSettings(name="timm/resnet18")
OWN = EncoderSettings(name="timm/resnet18", weights="mine.pt")
SCRATCH = EncoderSettings(name="small")


@pytest.fixture
def arrays(root, noise):
    """`arrays(train=groups, ...)` stores an image for each entry, and returns them by split."""

    def store(edit=lambda _: None, **splits):
        images = {split: noise(len(groups), 8, 8) for split, groups in splits.items()}
        edit(images)
        for split, groups in splits.items():
            np.savez(root / f"{split}.npz", images=images[split], **{"Plant No": groups})
        return images

    return store


@pytest.fixture
def sources(root, prepared):
    """Where the images of each split came from, for an encoder."""

    def find(encoder, certify=False, **given):
        purpose = "certify" if certify else "training"
        settings = DataSettings(name="own", purpose=purpose, **given).for_encoders([encoder])
        data = prepared(**settings.model_dump(exclude={"path"}))
        names = read_names(root.parent / "prepared", data.manifest)
        parts = np.split(names, np.cumsum(list(data.manifest.sizes.values()))[:2])
        return ["+".join(sorted({name.partition(".")[0] for name in part})) for part in parts]

    return find


def test_a_column_makes_whole_groups(arrays, prepared):
    plants = np.arange(40).repeat(np.arange(40) % 3 + 1)
    owner = dict(zip(map(bytes, arrays(train=plants)["train"]), plants, strict=True))
    data = prepared(group="plant_no")
    stored = [owner[bytes(image)] for image in data.everything.images]
    assert np.array_equal(np.diff(stored) != 0, np.diff(data.everything.groups))
    counts = [len(set(split.groups)) for split in (data.prior, data.certificate, data.test)]
    assert counts == list(data.manifest.units.values()) and sum(counts) == 40
    assert data.manifest.population.unit_description == "a group of images with the same plant_no"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"group": "patient"}, "no such column.*Plant No"),
        ({"group": "Plant No"}, r"empty for 1 image: train\.npz:images\[0\]"),
        ({"group_pattern": r"(\d)\d"}, "no group for 10 images"),
    ],
)
def test_an_image_without_a_group_is_refused(arrays, prepared, given, message):
    arrays(train=["", *"abcdefghijklmnopqrs"])
    with pytest.raises(InputError, match=message):
        prepared(**given)


def test_groups_that_share_a_frame_stay_apart_and_the_frame_counts_as_an_error(arrays, prepared):
    def blank(images):
        images["train"][::16] = 0

    arrays(blank, train=np.arange(60).repeat(4))
    data = prepared(group="Plant No")
    assert sum(data.manifest.units.values()) == 60
    assert np.array_equal(data.certificate.forced_errors, ~data.certificate.images.any((1, 2, 3)))
    assert data.everything.forced_errors.sum() == data.manifest.population.leaked_images > 0
    assert not prepared(group="Plant No", copies="keep").everything.forced_errors.any()


def test_groups_that_share_much_are_refused(arrays, prepared):
    def twice(images):
        images["train"][:40] = images["train"][40:80]

    arrays(twice, train=np.arange(60).repeat(2))
    with pytest.raises(InputError, match=r"share 67% of their images.*`copies: keep`"):
        prepared(group="Plant No")
    assert prepared(group="Plant No", copies="keep").manifest.population.recurring


@pytest.mark.parametrize(
    ("given", "encoder", "how", "expected"),
    [
        ("train", SCRATCH, {}, ["train", "train", "train"]),
        ("train", PUBLISHED, {}, ["train", "train", ""]),
        ("train", OWN, {"unseen": True}, ["train", "train", ""]),
        ("train val test", PUBLISHED, {}, ["train+val", "train", "test"]),
        ("train val test", PUBLISHED, {"certify": True}, ["train+val", "test", ""]),
        ("train val test", OWN, {}, ["train+val", "test", ""]),
        ("train val test", OWN, {"unseen": True}, ["train+val", "train+val", "test"]),
        ("train val", PUBLISHED, {"certify": True}, ["train", "train", "val"]),
        ("train val", OWN, {"certify": True, "unseen": True}, ["train", "val", ""]),
        ("train val", OWN, {"certify": True}, None),
        ("train val", OWN, {}, None),
        ("train", OWN, {}, None),
        ("train test", OWN, {"rehearsal": True}, None),
        ("train test", OWN, {"shuffled": True}, None),
    ],
)
def test_which_images_certify(arrays, sources, given, encoder, how, expected):
    arrays(**{split: range(40 * k, 40 * k + 40) for k, split in enumerate(given.split())})
    if expected:
        assert sources(encoder, **how) == expected
    else:
        with pytest.raises(InputError, match="`unseen: true`"):
            sources(encoder, **how)


def test_what_spans_a_given_test_split_stays_in_it_as_an_error(arrays, prepared):
    def copy(images):
        images["test"][-1] = images["train"][1][::-1]

    given = arrays(copy, train=range(20), test=[0, 0, *range(20, 50)])
    data = prepared(group="Plant No", own_weights=True)
    assert set(map(bytes, data.certificate.images)) == set(map(bytes, given["test"]))
    leaked = data.certificate.images[data.certificate.forced_errors]
    assert set(map(bytes, leaked)) == set(map(bytes, given["test"][[0, 1, -1]]))
    assert data.manifest.units == {"prior": 20, "certificate": 31, "test": 0}
    assert data.manifest.population.given_test
    # The encoder may know the training images that a limit leaves out.
    assert (
        prepared(group="Plant No", own_weights=True, limit=31).everything.forced_errors.sum() == 3
    )


@pytest.mark.parametrize("unit", [{"group": "Plant No"}, {"copies": "group"}])
def test_a_given_split_that_many_units_span_is_dissolved(arrays, sources, unit):
    def copy(images):
        if "copies" in unit:
            images["test"][:3] = images["train"][:3]

    arrays(copy, train=range(40), test=[0, 1, 2, *range(40, 77)])
    assert sources(PUBLISHED, certify=True, **unit) == ["test+train", "test+train", ""]
    with pytest.raises(InputError, match=r"3 of the 40 units.*`unseen: true`"):
        sources(OWN, **unit)


def test_rows_of_embeddings_follow_the_same_rules():
    settings = DataSettings(name="rows", prior_fraction=0.5, test_fraction=0)
    names = [f"row {row}" for row in range(200)]
    repeated = ImageTable(names=names, digests=digests_of(np.arange(50).repeat(4)[:, None]))
    with pytest.raises(InputError, match="150 of the 200"):
        split_table(repeated, settings)
    joining = settings.model_copy(update={"copies": "group"})
    table = split_table(repeated, joining)
    assert sum(table.unit_counts.values()) == 50
    assert population_of(table, joining).noun == "distinct image"
    assert np.array_equal(np.diff(table.order // 4) != 0, np.diff(table.ordered_units))

    rows = ImageTable(names=names, digests=digests_of(names))
    labels, patients = np.arange(200) // 4 % 2, [f"p{row // 4}" for row in range(200)]
    with pytest.raises(InputError, match="--group patient"):
        split_table(replace(rows, labels=labels, columns={"patient": patients}), settings)
    no_prior = settings.model_copy(update={"prior_fraction": 0})
    table = split_table(replace(rows, groups=patients), no_prior)
    assert table.unit_counts == {"prior": 0, "certificate": 50, "test": 0}
