"""What is known of an image before it is decoded."""

import struct
import zlib

import pytest
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.headers import read_headers
from pacssl.data.image_table import GIVEN_TEST, TRAIN, VAL
from pacssl.data.readers.detection import list_files, read_images
from pacssl.utils.errors import InputError


def read(root):
    settings = DataSettings(name="own", path=str(root))
    return read_headers(read_images(list_files(settings)), settings)


def test_each_image_keeps_its_split_time_and_camera(root, save):
    for name, time in {"train/1.jpg": "1970:01:02 00:00:01", "val/2.jpg": "0000:00:00"}.items():
        exif = Image.Exif()
        exif.update({0x010F: "Acme", 0x0110: "One\0"})
        exif.get_ifd(0x8769).update({0x9003: time, 0x9291: "25"})
        (root / name).parent.mkdir()
        Image.new("L", (8, 8)).save(root / name, exif=exif)
    save("test/3.png")
    table = read(root)
    assert table.given_splits.tolist() == [TRAIN, VAL, GIVEN_TEST]
    assert table.exif_columns == {
        "exif-burst": ["Acme One at 86401.25", "", ""],
        "exif-camera": ["Acme One", "Acme One", ""],
    }


def test_shape_follows_rotation_and_palette(root):
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.new("L", (20, 12)).save(root / "turned.jpg", exif=exif)
    Image.new("L", (12, 20), 7).convert("P").save(root / "gray.png")
    assert read(root).shapes.tolist() == [[20, 12, 1]] * 2


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 50_000])
def test_an_oversized_image_is_refused_from_its_header(root, save, side):
    save("huge.png")
    png = (root / "huge.png").read_bytes()
    chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (root / "huge.png").write_bytes(png[:12] + chunk + zlib.crc32(chunk).to_bytes(4) + png[33:])
    with pytest.raises(InputError, match=r"too large:\n  huge\.png.*175,000,000"):
        read(root)
