"""Copies are joined, and images that only look alike are not."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.inspection import describe
from pacssl.data.readers.named import fetch_dataset
from pacssl.utils.errors import InputError


def photo(rng):
    """Wider than high, with detail at every scale."""
    layers = (Image.fromarray(rng.integers(256, size=(n, n, 3), dtype="u1")) for n in (3, 8, 24))
    mean = np.mean([layer.resize((96, 64), Image.Resampling.BICUBIC) for layer in layers], 0)
    return Image.fromarray(mean.astype("u1"))


@pytest.fixture
def groups(root):
    def count(images, **settings):
        np.savez(root / "data.npz", images=np.asarray(images).clip(0, 255).astype("u1"))
        return describe(DataSettings(name="own", path=str(root), **settings))["groups"]

    return count


@pytest.mark.parametrize("size", [8, 48])
def test_altered_copies_join_their_original_and_keep_their_label(root, prepared, size):
    rng = np.random.default_rng(0)
    for label in ("copy", "original"):
        (root / label).mkdir()
    for row in range(21):
        image = photo(rng)
        image.save(root / f"original/{row}.png")
        image = image.resize([(96, 64), (60, 40), (128, 128)][row % 3])
        image.transpose(row % 7).save(root / f"copy/{row}.jpg", quality=60)
    data = prepared(size=size, copies="group")
    assert (data.manifest.population.unit, data.manifest.population.copies) == ("distinct", 21)
    assert data.everything.groups.tolist() == np.arange(21).repeat(2).tolist()
    assert np.sort(data.everything.labels.reshape(21, 2)).tolist() == [[0, 1]] * 21
    assert len(data.manifest.joined) == 8
    for joined in data.manifest.joined:
        assert joined.names[0][5:-4] == joined.names[1][9:-4]
        assert Image.open(io.BytesIO(base64.b64decode(joined.thumbnails[1]))).size == (size, size)


def test_the_least_alike_are_shown_first(root, prepared):
    rng = np.random.default_rng(0)
    images = [photo(rng) for _ in range(15)]
    for row, image in enumerate(images):
        image.save(root / f"{row}.png")
    images[0].save(root / "exact.bmp")
    images[1].save(root / "fine.jpg", quality=95)
    images[2].save(root / "rough.jpg", quality=30)
    shown = [joined.names[1] for joined in prepared().manifest.joined]
    assert shown == ["rough.jpg", "fine.jpg", "exact.bmp"]


@pytest.mark.parametrize(("count", "few"), [(100, 9), (1200, 12)])
def test_more_than_a_few_copies_need_the_user_to_say_what_they_are(
    root, noise, prepared, count, few
):
    images = noise(count, 8, 8)
    images[-few:] = images[:few]
    np.savez(root / "data.npz", images=images)
    assert prepared().manifest.population.copies == few
    images[few] = images[0]
    np.savez(root / "data.npz", images=images)
    with pytest.raises(InputError, match=r"`copies: group`.*`copies: keep`"):
        prepared()
    joined, kept = prepared(copies="group").manifest, prepared(copies="keep").manifest
    assert (sum(joined.sizes.values()), sum(joined.units.values())) == (count, count - few - 1)
    assert kept.units == kept.sizes and kept.population.unit == "image"


def test_simple_images_do_not_chain(groups):
    rng = np.random.default_rng(0)
    shape = (100, 32, 32, 3)
    steps = np.arange(100)[:, None, None, None]
    pattern = np.asarray(photo(rng).resize((32, 32)), int) // 2
    stripes = 128 + 80 * np.cos(np.arange(32) / 2)[:, None, None]
    assert groups(np.zeros(shape) + steps) == 100
    assert groups(rng.integers(3, size=shape)) == 100
    assert groups(pattern + steps) == 100
    assert groups(pattern + 40 + (steps[:8] - 4) * [10, -5, 0]) == 8
    assert groups(stripes + rng.normal(0, 5, shape)) == 100


def test_handwritten_digits_stay_apart(groups, tmp_path):
    digits = fetch_dataset(DataSettings(name="mnist-5k"), tmp_path)
    ones = np.array(list(digits.pictures()))[digits.labels == 1]
    assert groups(ones) >= 0.99 * len(ones)
    assert groups([*ones[:50], *np.rot90(ones[:50], axes=(1, 2))]) == 50
