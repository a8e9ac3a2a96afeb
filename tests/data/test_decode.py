import numpy as np
import pytest
from PIL import Image

from pacssl.data.decode import Decoding
from pacssl.errors import InputError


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
