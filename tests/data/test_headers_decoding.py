"""The stored size and framing, and images with more bits, bands or pages than are stored."""

import struct

import numpy as np
import pytest
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Decoding
from pacssl.data.headers import choose_decoding, describe_decoding, read_headers
from pacssl.data.readers.detection import list_files, read_images
from pacssl.utils.errors import InputError

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def read(root, **settings):
    settings = DataSettings(name="own", path=str(root), **settings)
    return read_headers(read_images(list_files(settings)), settings)


def stored(root, **settings):
    table = read(root, **settings)
    decoding = choose_decoding(table, DataSettings(name="own", **settings))
    decoding = Decoding.model_validate_json(decoding.model_dump_json())
    return np.stack([decoding.pixels(picture)[..., 0] for picture in table.pictures()]).astype(int)


def write_tiff(file, pixels, photometric):
    """Pillow writes neither many bands nor 16-bit colour."""
    height, width, bands = pixels.shape
    tags = {256: width, 257: height, 258: 16, 259: 1, 262: photometric, 273: 8, 277: bands}
    tags |= {278: height, 279: pixels.size * 2}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + pixels.size * 2) + pixels.astype("<u2").tobytes()
    file.write_bytes(head + struct.pack("<H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize("format", ["png", "tif", "npz"])
@pytest.mark.parametrize(("black", "bits"), [(0, 10), (0, 12), (32768, 12), (0, 16)])
def test_one_range_keeps_contrast_and_relative_brightness(root, save, format, black, bits):
    shades = np.stack([RAMP, RAMP / 20])
    images = np.rint(black + shades * (2**bits - 1)).astype(np.uint16)
    if format == "npz":
        np.savez(root / "set.npz", images=images)
    else:
        save(f"bright.{format}", images[0]), save(f"dark.{format}", images[1])
    table = read(root)
    levels = choose_decoding(table, DataSettings(name="own")).levels
    assert levels == (None if bits == 16 else (black, black + 2**bits - 1))
    assert np.abs(stored(root) - 255 * shades).max() < 0.7


@pytest.mark.parametrize(
    ("dtype", "white", "glint", "format"),
    [
        ("u2", 4095, 65535, "png"),
        ("u2", 4095, 65535, "npz"),
        ("f4", 1, 1.5, "tif"),
        ("f4", 1, 300, "tif"),
        ("f4", 1, 1.5, "npz"),
        ("f4", 255, 1e6, "tif"),
    ],
)
def test_a_glint_darkens_no_image(root, save, dtype, white, glint, format):
    images = np.stack([RAMP * white] * 4).astype(dtype)
    images[1:, -1, -1] = glint
    if format == "npz":
        np.savez(root / "set.npz", images=images)
    for index, image in enumerate(images if format != "npz" else ()):
        save(f"{index}.{format}", image)
    assert np.abs(stored(root) - 255 * RAMP).max() < 0.7


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f4", 0, 0.02), ("f4", 280, 310), ("f4", -1, 1), ("i4", -900, 700), ("u2", 20000, 21000)],
)
def test_any_units_share_one_scale_that_keeps_the_contrast(root, save, dtype, low, high):
    save("full.tif", (low + RAMP * (high - low)).astype(dtype))
    save("half.tif", (low + RAMP * (high - low) / 2).astype(dtype))
    full, half = stored(root)
    assert np.ptp(full) > 170 and full.min() == half.min()
    assert np.ptp(half) == pytest.approx(np.ptp(full) / 2, abs=1)


def test_only_the_chosen_rows_set_the_decoding(root, save):
    save("1.png", np.uint16(RAMP * 1000)), save("2.png", np.uint16(np.tile(RAMP, 3) * 4000))
    table, settings = read(root), DataSettings(name="own")
    first, second = (choose_decoding(table, settings, [row]) for row in range(2))
    assert (first.shape, first.levels) == ((8, 8, 1), (0, 1023))
    assert (second.shape, second.levels) == ((8, 24, 1), (0, 4095))
    assert "1023 for white" in describe_decoding(first, settings)[0]


def test_a_given_range_is_kept(root, save):
    save("1.tif", np.float32(RAMP * 8))
    assert np.abs(stored(root, pixel_range=[0, 4]) - 255 * np.minimum(2 * RAMP, 1)).max() < 0.7


@pytest.mark.parametrize("bits", [12, 16])
def test_a_tiff_in_which_zero_is_white_is_inverted(root, bits):
    write_tiff(root / "film.tif", (1 - RAMP[..., None]) * (2**bits - 1), photometric=0)
    assert np.abs(stored(root) - 255 * RAMP).max() < 1


def test_a_record_without_the_later_rules_decodes_as_it_did(root, save):
    write_tiff(root / "film.tif", RAMP[..., None] * 65535, photometric=0)
    save("bright.tif", np.float32(RAMP * 2))
    earlier = Decoding.model_validate({"shape": [8, 8, 1], "levels": None})
    assert np.abs(earlier.pixels(root / "film.tif")[..., 0] - 255 * RAMP).max() < 0.7
    assert earlier.pixels(root / "bright.tif").max() == 2


def test_what_a_tiff_loses_is_noted(root, noise):
    first, *rest = (Image.fromarray(page) for page in noise(3, 8, 8))
    first.save(root / "stack.tif", save_all=True, append_images=rest)
    Image.fromarray(noise(8, 8, 4)).save(root / "alpha.tif")
    Image.frombytes("RGBX", (8, 8), noise(8, 8, 4).tobytes()).save(root / "band.tif")
    Image.fromarray(noise(8, 8, 3)).save(root / "plain.tif")
    write_tiff(root / "colour.tif", np.dstack([RAMP * 4095] * 3), photometric=2)
    expected = {
        "alpha": "taken for transparency",
        "band": "3 of 4 bands",
        "colour": "near black",
        "stack": "first of 3 pages",
    }
    for (name, remark), note in zip(expected.items(), read(root).notes, strict=True):
        assert f"({name}.tif)" in note and remark in note


def test_many_bands_are_refused_by_number(root):
    write_tiff(root / "scene.tif", np.zeros((8, 8, 11)), photometric=1)
    with pytest.raises(InputError, match="11 bands"):
        Decoding(shape=(8, 8, 3)).pixels(root / "scene.tif")


@pytest.mark.parametrize(
    ("shapes", "settings", "stored"),
    [
        ([(20, 12), (20, 12)], {}, [20, 12, 1]),
        ([(20, 12), (20, 12, 3)], {}, [20, 12, 3]),
        ([(30, 30), (28, 40), (900, 900)], {}, [32, 32, 1]),
        ([(96, 96, 3)], {}, [64, 64, 3]),
        ([(4, 4)], {}, [8, 8, 1]),
        ([(96, 96, 3)], {"size": 80, "channels": 1}, [80, 80, 1]),
    ],
)
def test_the_stored_shape_is_fitted_to_the_images(root, save, noise, shapes, settings, stored):
    for row, shape in enumerate(shapes):
        save(f"{row}.png", noise(*shape))
    assert list(choose_decoding(read(root), DataSettings(name="own", **settings)).shape) == stored


@pytest.mark.parametrize(
    ("shapes", "given", "fit"),
    [
        ([(90, 160), (160, 90), (20, 400)], None, "crop"),
        ([(70, 140)], None, "crop"),
        ([(70, 210), (210, 70), (80, 80)], None, "whole"),
        ([(70, 210)], "crop", "crop"),
        ([(80, 90)], "whole", "whole"),
    ],
)
def test_a_crop_keeps_at_least_half_of_a_typical_image(root, save, noise, shapes, given, fit):
    for row, shape in enumerate(shapes):
        save(f"{row}.png", noise(*shape))
    assert choose_decoding(read(root), DataSettings(name="own", fit=given)).fit == fit
