"""Which unlabelled images train, in every layout, and what a further label changes."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scenes import looks, shots

from pacssl.config.data_settings import DataSettings
from pacssl.data.preparing import survey
from pacssl.data.store import TRAINING_IMAGES, open_dataset
from pacssl.utils.errors import InputError

LABELLED, COUNT = 40, 160


def contents(split):
    return {image.tobytes() for image in split.images}


@pytest.fixture
def pictures(noise):
    return noise(COUNT, 8, 8, 3)


@pytest.fixture
def in_folders(save, pictures):
    for row, pixels in enumerate(pictures):
        save(f"{'ab'[row % 2] if row < LABELLED else 'unlabelled'}/{row}.png", pixels)


@pytest.mark.parametrize("layout", ["folder", "no row", "empty cell", "nan", "-1", "own array"])
def test_every_layout_trains_on_all_but_the_reserve(layout, root, save, pictures, prepared):
    labels = np.where(np.arange(COUNT) < LABELLED, np.arange(COUNT) % 2, -1)
    if layout == "own array":
        known = {"x_train": pictures[:LABELLED], "y_train": labels[:LABELLED]}
        np.savez(root / "data.npz", **known, x_unlabelled=pictures[LABELLED:])
    elif layout in ("nan", "-1"):
        np.savez(root / "data.npz", x=pictures, y=np.where(labels < 0, float(layout), labels))
    else:
        lines = ["file,label"]
        for row, label in enumerate(labels):
            folder = ["0/", "1/", "unlabelled/"][label] if layout == "folder" else ""
            save(f"{folder}{row}.png", pictures[row])
            if label >= 0 or layout == "empty cell":
                lines.append(f"{row}.png,{label if label >= 0 else ''}")
        if layout != "folder":
            (root / "labels.csv").write_text("\n".join(lines))

    data = prepared()
    manifest, training = data.manifest, data.prior_training
    assert data.classes == ["0", "1"] and data.everything.labels.min() == 0
    assert len(data.everything) == LABELLED and manifest.population.unlabelled == COUNT - LABELLED
    assert 0 < manifest.reserved < 15 and manifest.unlabelled + manifest.reserved == 120
    assert (training.labels < 0).sum() == manifest.unlabelled
    assert contents(training) & contents(data.everything) == contents(data.prior)
    assert contents(data.posterior_training) == contents(training) | contents(data.certificate)
    assert manifest.mean == pytest.approx(training.images.mean((0, 1, 2)) / 255)

    without = prepared(use_unlabelled=False)
    assert np.array_equal(without.everything.images, data.everything.images)
    assert contents(without.prior_training) == contents(data.prior)


def test_plus_and_minus_one_are_classes_and_another_number_is_an_error(root, pictures, prepared):
    np.savez(root / "data.npz", x=pictures, y=np.resize([-1, 1], COUNT))
    assert prepared().classes == ["-1", "1"]
    np.savez(root / "data.npz", x=pictures, y=np.resize([-1, 0, 1], COUNT))
    with pytest.raises(InputError, match="has the labels -1, 0 and 1"):
        prepared()
    assert prepared(keep_labels=[-1]).classes == ["-1", "0", "1"]
    np.savez(root / "data.npz", x=pictures, y=np.resize([0, 1, 2], COUNT), classes=["a", "b"])
    with pytest.raises(InputError, match="no valid label for 53 images, the first at index 2"):
        prepared()


@pytest.mark.usefixtures("in_folders")
def test_a_label_retrains_only_if_it_moves_a_trained_image_out(root, inspect, prepared):
    before, roles = prepared().manifest, inspect()["roles"]
    unlabelled = [name for name in roles if name.startswith("unlabelled")]
    assert sum(roles[name] == "prior" for name in unlabelled) == before.unlabelled

    outcomes = set()
    for name in [*unlabelled[:12], next(name for name in unlabelled if not roles[name])]:
        moved = (root / name).rename(root / name.replace("unlabelled", "a"))
        after = prepared().manifest
        (split,) = (split for split, size in after.sizes.items() if size > before.sizes[split])
        retrains = after.pixels["prior"] != before.pixels["prior"]
        assert retrains == (roles[name] == "prior" and split != "prior")
        assert retrains or (after.mean, after.decoding) == (before.mean, before.decoding)
        outcomes.add((split, retrains))
        moved.rename(root / name)
    assert outcomes >= {("prior", False), ("certificate", False), ("certificate", True)}


def test_copies_of_images_that_certify_or_test_do_not_train(root, save, inspect):
    rng = np.random.default_rng(0)
    for row, pixels in enumerate(shots(rng, looks(rng, [0] * 60))):
        large = Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC)
        save(f"{'ab'[row % 2]}/{row}.png", np.asarray(large))
        copy = large if row % 3 else large.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        save(f"unlabelled/{row + 100}.{'jpg' if row % 3 == 1 else 'png'}", np.asarray(copy))
    found = inspect()
    role_of = {int(name.split("/")[1][:-4]): role for name, role in found["roles"].items()}
    assert not found["warnings"] and {role_of[row] for row in range(60)} > {"prior", "certificate"}
    for row in range(60):
        assert role_of[row + 100] == ("prior" if role_of[row] == "prior" else None)


def test_groups_that_certify_or_test_do_not_train_and_nor_do_their_copies(root, save, inspect):
    for group in range(40):
        save(f"{'ab'[group % 2]}/g{group}_0.png")
        save(f"unlabelled/g{group}_1.png")
        save(f"unlabelled/g{group + 100}_1.png")
        shutil.copy(
            root / "ab"[group % 2] / f"g{group}_0.png", root / f"unlabelled/g{group}00_2.png"
        )
    save("unlabelled/stray.png")
    found = inspect("--group-pattern", r"(g\d+)_")
    roles = found["roles"]
    assert not found["warnings"] and "unlabelled/stray.png" not in roles
    assert any("without a group" in note for note in found["notes"])
    for group in range(40):
        role = roles[f"{'ab'[group % 2]}/g{group}_0.png"]
        assert roles[f"unlabelled/g{group}_1.png"] == ("prior" if role == "prior" else None)
        assert role == "prior" or not roles[f"unlabelled/g{group}00_2.png"]
    assert sum(roles[f"unlabelled/g{group + 100}_1.png"] == "prior" for group in range(40)) > 30


def test_a_folder_of_unlabelled_images_is_no_group(save, inspect):
    for group in range(40):
        save(f"{'ab'[group % 2]}/patient{group}/0.png")
        save(f"unlabelled/{group}.png")
    found = inspect("--group-pattern", "([^/]+)/[^/]*$")
    assert found["groups"] == 40 and not found["unlabelled"]
    assert any("40 unlabelled images without a group" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("labelled", "others", "flags", "trains"),
    [
        ("{}", "unsorted", ["--exclude-label", "unsorted"], False),
        ("train/{}", "test/unlabelled", [], False),
        ("images", "test", [], False),
        ("test/images", "test/more", [], True),
    ],
)
def test_folders_that_are_set_aside_do_not_train(
    labelled, others, flags, trains, root, save, inspect
):
    lines = ["file,label"]
    for row in range(40):
        save(name := f"{labelled.format('ab'[row % 2])}/{row}.png")
        save(f"{others}/{row + 100}.png")
        lines.append(f"{name},{'ab'[row % 2]}")
    if "{}" not in labelled:
        (root / "labels.csv").write_text("\n".join(lines))
    found = inspect(*flags)
    assert sum(found["sizes"].values()) == 40 and bool(found["unlabelled"]) == trains


@pytest.mark.parametrize(
    ("labels", "more"),
    [
        ([-1, 0, 1, 1], {}),
        ([-1, 0, 1, 1], {"classes": ["0", "1"]}),
        (["unsorted", "0", "1", "1"], {}),
        ([0, 1, 2, 2], {"classes": ["unsorted", "0", "1"]}),
    ],
)
def test_an_excluded_mark_in_an_array_does_not_train(labels, more, root, pictures, prepared):
    np.savez(root / "data.npz", x=pictures, y=np.resize(labels, COUNT), **more)
    data = prepared(exclude_labels=["-1" if labels[0] == -1 else "unsorted"])
    assert data.classes == ["0", "1"] and len(data.everything) == 120
    assert not data.manifest.unlabelled


def test_unnamed_groups_that_reach_into_the_unlabelled_images_stop_a_training(root, save, prepared):
    lines = ["file,label,patient"]
    for row in range(90):
        save(f"{row}.png")
        lines.append(f"{row}.png,{'ab'[row % 2] if row < 30 else ''},P{row % 30}")
    (root / "labels.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match="--group patient"):
        prepared()
    assert prepared(group="patient").manifest.unlabelled
    assert not prepared(purpose="frozen").manifest.unlabelled


def test_the_given_test_split_and_a_rehearsals_later_splits_do_not_train(root, save, prepared):
    lines, test = ["file,label,split"], set()
    for row in range(120):
        pixels, split = save(f"{row}.png"), "test" if row % 4 == 0 else "train"
        lines.append(f"{row}.png,{'abc'[row % 3] if row < 80 else ''},{split}")
        test |= {pixels.tobytes()} if split == "test" else set()
    (root / "labels.csv").write_text("\n".join(lines))
    data = prepared()
    assert data.manifest.unlabelled > 20 and not contents(data.posterior_training) & test

    rehearsed = contents(prepared(rehearsal=True).posterior_training)
    (root / "labels.csv").write_text("\n".join(line.replace(",,", ",a,") for line in lines))
    assert rehearsed <= contents(prepared().prior)


@pytest.mark.usefixtures("in_folders")
def test_a_frozen_encoder_decodes_none_and_a_training_skips_the_unreadable(root, prepared):
    (root / "unlabelled" / "broken.png").write_text("no image")
    frozen = prepared(purpose="frozen").manifest
    assert not frozen.unlabelled and frozen.population.unlabelled == 121
    assert not any("unreadable" in note for note in frozen.notes)
    assert any("unreadable: unlabelled/broken.png" in note for note in prepared().manifest.notes)


@pytest.mark.usefixtures("in_folders")
def test_damaged_training_images_are_named(prepared, tmp_path):
    prepared()
    file = tmp_path / "prepared" / TRAINING_IMAGES
    file.write_bytes(file.read_bytes()[:-1] + bytes([file.read_bytes()[-1] ^ 1]))
    with pytest.raises(InputError, match=TRAINING_IMAGES):
        open_dataset(file.parent)


@pytest.mark.parametrize("name", ["own", "cifar10"])
def test_a_label_limit_hides_labels_and_moves_no_image(name, root, noise, prepared, tmp_path):
    images, labels = noise(300, 8, 8, 3), np.arange(300) % 2
    arrays = {"x_train": images[:250], "y_train": labels[:250]}
    np.savez(root / "data.npz", **arrays, x_test=images[250:], y_test=labels[250:])
    few, more, full = (prepared(name=name, label_limit=limit) for limit in (60, 120, None))
    assert [len(data.train) for data in (few, more, full)] == [60, 120, 250]
    assert contents(few.test) == contents(full.test)
    for split in ("prior", "certificate"):
        a, b, c = (contents(getattr(data, split)) for data in (few, more, full))
        assert a and a < b < c
    assert contents(few.prior_training) == contents(full.train) - contents(few.certificate)
    assert few.manifest.population.unlabelled == 190

    planned = survey(DataSettings(name=name, path=str(root), label_limit=60), tmp_path)
    assert planned.prior_training == pytest.approx(len(few.prior_training), abs=8)
