import re

import numpy as np
import pi_heif
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from pacssl.data.decoding import Decoding
from pacssl.utils.errors import InputError

pillow_heif.register_heif_opener()  # which writes the test's files
pi_heif.register_heif_opener()  # which reads them, as it does in pacssl


def as_pixels(picture, shape, **rules):
    return Decoding(shape=shape, **{"colour_managed": True} | rules).pixels(picture)


def palette(colour):
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, *colour])
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("gray.png", Image.new("L", (8, 8), 90), (90, 90, 90)),
        ("bits.png", Image.new("1", (8, 8), 1), (255, 255, 255)),
        ("palette.gif", palette((10, 20, 30)), (10, 20, 30)),
        ("clear.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (8, 8), (0, 128)), (127, 127, 127)),
        ("ink.tiff", Image.new("CMYK", (8, 8), (255, 0, 0, 0)), (0, 255, 255)),
        ("deep.png", Image.new("I;16", (8, 8), 100 * 257), (100, 100, 100)),
        ("deep.tiff", Image.new("I;16", (8, 8), 100 * 257), (100, 100, 100)),
        ("float.tiff", Image.new("F", (8, 8), 0.2), (51, 51, 51)),
        ("large.BMP", Image.new("RGB", (90, 40), (1, 2, 3)), (1, 2, 3)),
    ],
)
def test_every_mode_gives_the_colour_that_a_viewer_shows(root, name, image, colour):
    image.save(root / name)
    for picture in (root / name, str(root / name), image):
        pixels = as_pixels(picture, (8, 8, 3))
        assert pixels.dtype == np.uint8
        assert np.array_equal(pixels, np.broadcast_to(colour, (8, 8, 3)))


@pytest.mark.parametrize("name", ["turned.png", "turned.tiff"])
def test_exif_rotation_is_applied(root, noise, name):
    upright = noise(12, 8, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(root / name, exif=exif)
    assert np.array_equal(as_pixels(root / name, (12, 8, 3)), upright)


def test_arrays_of_any_type_and_layout_agree(noise):
    pixels = noise(8, 9, 3)
    wide = pixels.astype(np.uint16) * 257
    for array in (pixels / 255, pixels * 1.0, pixels.astype(int), wide, pixels.transpose(2, 0, 1)):
        assert np.array_equal(as_pixels(array, (8, 9, 3)), pixels)


def test_resizing_keeps_the_centre_undistorted():
    pixels = np.zeros((16, 48), np.uint8)
    pixels[:, 14:34] = 200
    assert (as_pixels(pixels, (8, 8, 1)) == 200).all()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((8, 8), -0.4), "unnormalised"),
        (np.full((8, 8), np.nan), "unnormalised"),
        (np.zeros((8, 8, 8)), "channels"),
    ],
)
def test_arrays_that_are_not_pixels_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        as_pixels(array, (8, 8, 1))


def test_a_missing_file_is_named(root):
    with pytest.raises(InputError, match=r"gone\.png: No such file"):
        as_pixels(root / "gone.png", (8, 8, 1))


def swapped_profile():
    """sRGB, except that the file's green channel stands for blue light, and its blue for green."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return re.sub(b"[gb]XYZ", lambda tag: {b"gXYZ": b"bXYZ", b"bXYZ": b"gXYZ"}[tag[0]], profile)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "a.avif", "a.heic"])
def test_a_colour_profile_is_applied_unless_the_run_did_not(root, name):
    image = Image.new("RGB", (16, 16), (30, 200, 90))
    image.save(root / name, icc_profile=swapped_profile(), quality=100)
    for managed, colour in {True: (30, 90, 200), False: (30, 200, 90)}.items():
        pixels = as_pixels(root / name, (8, 8, 3), colour_managed=managed)
        assert np.abs(pixels.astype(int) - colour).max() <= 3


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_a_profile_applies_to_palettes_and_beside_transparency(root, mode):
    image = palette((30, 200, 90)).convert(mode)
    image.save(root / "a.png", icc_profile=swapped_profile())
    assert np.abs(as_pixels(root / "a.png", (8, 8, 3)).astype(int) - (30, 90, 200)).max() <= 1


@pytest.mark.parametrize(("mode", "profile"), [("RGB", b"damaged"), ("L", swapped_profile())])
def test_a_profile_that_cannot_apply_is_skipped(root, mode, profile):
    Image.new(mode, (8, 8), "gray").save(root / "a.png", icc_profile=profile)
    assert (as_pixels(root / "a.png", (8, 8, 3)) == 128).all()


def test_a_heic_photo_is_turned_once(root):
    upright, exif = np.uint8(255 * np.tri(32, 16)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(root / "a.heic", exif=exif.tobytes(), quality=100)
    assert np.abs(as_pixels(root / "a.heic", (32, 16, 1))[..., 0] - upright.astype(int)).max() < 20


@pytest.mark.parametrize(("height", "width"), [(37, 90), (90, 41), (11, 12)])
def test_each_framing_is_its_plain_recipe(noise, height, width):
    image = Image.fromarray(noise(height, width, 3))
    across, down = (16 * side // min(image.size) for side in image.size)
    left, top = (across - 16) // 2, (down - 16) // 2
    cut = image.resize((across, down), Image.BICUBIC).crop((left, top, left + 16, top + 16))
    for rules, expected in [
        ({}, ImageOps.fit(image, (16, 16), Image.BICUBIC)),
        ({"fit": "whole"}, image.resize((16, 16), Image.BICUBIC)),
        ({"resize_first": True}, cut),
    ]:
        pixels = as_pixels(image, (16, 16, 3), interpolation="bicubic", **rules)
        assert np.abs(pixels - np.asarray(expected, int)).max() <= rules.get("resize_first", 0)
