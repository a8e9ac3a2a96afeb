"""DICOM slices are read in the units of their modality."""

import sys

import numpy as np
import pytest
from pydicom import Dataset, uid

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Decoding
from pacssl.data.headers import choose_decoding, read_headers
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.readers.listing import image_files
from pacssl.utils.errors import InputError

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def write(file, values, photometric="MONOCHROME2", bits=12, elements=(), **tags):
    data = Dataset()
    for element in elements:
        data.add(element)
    data.SOPClassUID = uid.SecondaryCaptureImageStorage
    data.set_pixel_data(values, photometric, bits)
    data.update(tags)
    file.parent.mkdir(exist_ok=True)
    data.save_as(file, enforce_file_format=True)


def decoded(root, **settings):
    settings = DataSettings(name="own", path=str(root), **settings)
    table = read_headers(read_images(list_files(settings)), settings)
    return table, np.stack([*map(choose_decoding(table, settings).pixels, table.pictures())])


def test_slices_of_one_density_look_alike_however_they_are_stored(root):
    units = 2 * np.rint(RAMP * 1000) - 1000
    write(root / "a/1.dcm", np.int16(units), PatientID="p1")
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    write(root / "a/IM0002", np.uint16((units + 1024) / 2), PatientID="p1", **rescale)
    negative = np.uint16(4095 - (units + 1024) / 2)
    write(root / "b/1.2.840.3", negative, "MONOCHROME1", PatientID="p2", **rescale)
    write(root / "DICOMDIR", np.int16(units))
    table, pixels = decoded(root, pixel_range=[-1000, 1000])
    assert np.abs(pixels[..., 0] - 255 * RAMP).max() < 1
    assert (table.classes, table.columns["PatientID"]) == (
        ["a", "b"],
        ["p1", "p1", "p2"],
    )
    assert image_files(root) == list(table.pictures())
    fitted = decoded(root)[1]
    assert (fitted == fitted[0]).all() and np.ptp(fitted) > 240


def test_colour_slices_keep_their_pixels(root, noise):
    write(root / "1.dcm", colours := noise(8, 8, 3), "RGB", bits=8)
    assert np.array_equal(decoded(root)[1][0], colours)


def test_a_volume_and_a_missing_pydicom_are_explained(root, monkeypatch):
    write(root / "1.dcm", np.zeros((5, 8, 8), np.uint16))
    with pytest.raises(InputError, match="5 frames"):
        Decoding(shape=(8, 8, 1)).pixels(root / "1.dcm")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"pacssl\[dicom\]"):
        Decoding(shape=(8, 8, 1)).pixels(root / "1.dcm")


@pytest.mark.parametrize("signed", [False, True])
def test_a_negative_is_mirrored_after_its_lookup_table(root, signed):
    stored, table = np.arange(64).reshape(8, 8), Dataset()
    table.add_new("LUTDescriptor", "SS" if signed else "US", [64, -32 * signed, 16])
    table.add_new("LUTData", "US", (stored.ravel() ** 2).tolist())
    values = np.int16(stored - 32) if signed else np.uint16(stored)
    write(root / "1.dcm", values, "MONOCHROME1", ModalityLUTSequence=[table])
    pixels = decoded(root, pixel_range=[0, 63**2])[1][0, ..., 0]
    assert np.abs(pixels - 255 * (1 - (stored / 63) ** 2)).max() < 1


@pytest.mark.parametrize(
    ("photometric", "padding", "tags"),
    [
        ("MONOCHROME2", [-2000], [("SS", -2000)]),
        ("MONOCHROME2", [-2000], [("US", 63536)]),
        ("MONOCHROME2", [32767], [("SS", 32767)]),
        ("MONOCHROME2", [-3000, -2500], [("SS", -3024), ("SS", -2500)]),
        ("MONOCHROME1", [-32768], [("SS", -32768)]),
    ],
)
def test_padding_is_black_and_leaves_the_range_as_it_is(root, photometric, padding, tags):
    values, stated = np.int16(400 + 600 * RAMP), Dataset()
    values[4] = values[3]
    write(root / "1.dcm", values, photometric, 16)
    expected = decoded(root)[1][0]
    for name, tag in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), tags, strict=False):
        stated.add_new(name, *tag)
    values[4], expected[4] = np.resize(padding, 8), 0
    write(root / "1.dcm", values, photometric, 16, stated)
    assert np.array_equal(decoded(root)[1][0], expected)
