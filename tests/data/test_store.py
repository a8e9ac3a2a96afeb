"""A prepared folder shows damage, and says what training depends on."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pacssl.data.store import open_dataset, read_array, read_manifest, read_names
from pacssl.utils.errors import InputError

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-1"
FIRST_VERSION = RELEASE / "results" / "finished" / "data" / "stripes-34f315"


def overwrite(file, row, value):
    array = np.load(file, mmap_mode="r+")
    array[row] = value
    array.flush()


def test_the_first_version_opens_and_is_prepared_alike_today(prepared):
    old = open_dataset(FIRST_VERSION)
    assert old.manifest.shape == (12, 12, 1) and old.manifest.pixels == {}
    assert old.manifest.units == old.manifest.sizes and old.manifest.population.unit == "first"
    assert old.certificate.groups.tolist() == list(range(72, 120))
    new = prepared(
        path=str(RELEASE / "stripes.npz"), shuffled=True, prior_fraction=0.6, test_fraction=0.2
    )
    assert new.manifest.checksum == old.manifest.checksum
    assert new.manifest.population.unit == "image"


@pytest.mark.parametrize(
    "name", ["images.npy", "labels.npy", "groups.npy", "digests.npy", "pixel_digests.npy"]
)
@pytest.mark.parametrize("damage", ["zeroed", "cut", "reshaped"])
def test_a_damaged_array_is_named(root, noise, prepared, name, damage):
    np.savez(root / "data.npz", images=noise(20, 8, 8))
    prepared()
    file = root.parent / "prepared" / name
    if damage == "zeroed":
        overwrite(file, 19, 0)
    elif damage == "cut":
        file.write_bytes(file.read_bytes()[:-1])
    else:
        np.save(file, np.load(file).reshape(10, -1))
    with pytest.raises(InputError, match=f"{name} is damaged.*Restore it"):
        open_dataset(file.parent)


def test_damage_shows_in_the_first_version_too(tmp_path):
    folder = shutil.copytree(FIRST_VERSION, tmp_path / "old")
    overwrite(folder / "images.npy", 80, 0)
    with pytest.raises(InputError, match=r"damaged \(images\.npy or labels\.npy"):
        open_dataset(folder)


def test_training_depends_on_the_pixels_of_its_splits_alone(root, noise, prepared):
    images, labels = noise(40, 8, 8, 1), np.arange(40) % 2

    def manifest(labels=labels):
        np.savez(root / "data.npz", images=images, labels=labels)
        prepared(shuffled=True)
        return read_manifest(root.parent / "prepared")

    first = manifest()
    relabelled = manifest(np.arange(40) % 3)
    assert {key for key, _ in relabelled.pixels.items() - first.pixels.items()} == {
        "labelled_prior"
    }
    assert relabelled.checksum != first.checksum
    data = prepared(shuffled=True)
    of_prior = {"prior", "labelled_prior"}
    for split, kept in [
        ("test", {*of_prior, "train"}),
        ("certificate", of_prior),
        ("prior", set()),
    ]:
        images[(images == getattr(data, split).images[0]).all((1, 2, 3))] = noise(8, 8, 1)
        assert {key for key, _ in manifest().pixels.items() & first.pixels.items()} == kept


def test_each_image_keeps_its_given_split_when_that_is_dissolved(root, save, prepared):
    for number in range(60):
        pixels = save(f"{('train', 'val', 'test')[number % 3]}/{'ab'[number % 2]}/{number}.png")
        if number % 3 and number < 9:
            save(f"train/{'ab'[number % 2]}/again{number}.png", pixels)
    data = prepared()
    folders = [name.split("/")[0] for name in read_names(root.parent / "prepared", data.manifest)]
    given = read_array(root.parent / "prepared", data.manifest, "given_splits.npy")
    assert [("train", "val", "test")[split] for split in given] == folders
    assert set(given[len(data.prior) : len(data.train)]) == {0, 1, 2}


def test_a_digest_of_the_pixels_outlasts_saving_them_again(root, save, prepared):
    images = [save(f"{number}.png") for number in range(20)]

    def stored_digests():
        manifest, names = prepared().manifest, ("digests.npy", "pixel_digests.npy")
        return [set(read_array(root.parent / "prepared", manifest, name)) for name in names]

    digests, pixel_digests = stored_digests()
    for number, pixels in enumerate(images):
        (root / f"{number}.png").unlink()
        save(f"{number}.bmp", pixels)
    new_digests, new_pixel_digests = stored_digests()
    assert new_pixel_digests == pixel_digests and len(pixel_digests) == 20
    assert digests.isdisjoint(new_digests)
