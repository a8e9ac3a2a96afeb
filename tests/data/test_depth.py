"""Images with more bits, bands or pages than the stored pixels have."""

import struct

import numpy as np
import pytest
from PIL import Image

from pacssl.data.decode import as_pixels, convert
from pacssl.data.describe import describe
from pacssl.data.locate import list_files, read_source
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def read(root, **settings):
    settings = DataSettings(name="own", path=str(root), **settings)
    return read_source(list_files(settings), settings)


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
    source = read(root)
    assert source.levels == (None if bits == 16 else (black, black + 2**bits - 1))
    stored = np.stack([convert(picture, (8, 8, 1)) for picture in source.pictures()])
    assert np.abs(stored[..., 0] - 255 * shades).max() < 0.7
    found = describe(DataSettings(name="own", path=str(root)))
    assert found["mean"] == pytest.approx([shades.mean()], abs=0.002)
    assert np.array_equal(as_pixels(images[1], (8, 8, 1), source.levels), stored[1])


def test_a_hot_pixel_gets_a_note_whose_remedy_works(root, save):
    for index in range(3):
        pixels = np.uint16(RAMP * 4000)
        pixels[-1, -1] = 4000 if index else 65535
        save(f"{index}.png", pixels)
    assert "near black" in read(root).notes[0] and "`pixel_range`" in read(root).notes[0]
    source = read(root, pixel_range=[0, 4000])
    assert source.notes == []
    assert np.abs(convert(next(source.pictures()), (8, 8, 1))[..., 0] - 255 * RAMP).max() < 0.7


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
        as_pixels(root / "scene.tif", (8, 8, 3))
