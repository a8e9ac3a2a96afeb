"""The shape and the headers of image files."""

import argparse
import json
import math
import struct
import zlib

import pytest
from PIL import Image

from pacssl.cli import inspect
from pacssl.config.data_settings import DataSettings
from pacssl.data.describe import describe
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.shape import choose_decoding
from pacssl.utils.errors import InputError


def read(root, **settings):
    settings = DataSettings(name="own", path=str(root), **settings)
    return read_source(list_files(settings), settings)


def looked(root, **settings):
    return describe(DataSettings(name="own", path=str(root), **settings))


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
def test_stored_shape(root, save, noise, shapes, settings, stored):
    for row, shape in enumerate(shapes):
        save(f"{row}.png", noise(*shape))
    assert looked(root, **settings)["shape"] == stored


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


def test_each_image_keeps_its_split_time_and_camera(root, save):
    for name, time in {"train/1.jpg": "1970:01:02 00:00:01", "val/2.jpg": "0000:00:00"}.items():
        exif = Image.Exif()
        exif.update({0x010F: "Acme", 0x0110: "One\0"})
        exif.get_ifd(0x8769).update({0x9003: time, 0x9291: "25"})
        (root / name).parent.mkdir()
        Image.new("L", (8, 8)).save(root / name, exif=exif)
    save("test/3.png")
    source = read(root)
    assert source.given_splits() == ["train", "val", "test"]
    assert source.times == pytest.approx([86_401.25, math.nan, math.nan], nan_ok=True, rel=0)
    assert source.cameras == ["Acme One", "Acme One", ""]


def test_shape_follows_rotation_and_palette(root):
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.new("L", (20, 12)).save(root / "turned.jpg", exif=exif)
    Image.new("L", (12, 20), 7).convert("P").save(root / "gray.png")
    assert looked(root)["shape"] == [20, 12, 1]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 50_000])
def test_an_oversized_image_is_refused_from_its_header(root, save, side):
    save("huge.png")
    png = (root / "huge.png").read_bytes()
    chunk = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (root / "huge.png").write_bytes(png[:12] + chunk + zlib.crc32(chunk).to_bytes(4) + png[33:])
    with pytest.raises(InputError, match=r"too large:\n  huge\.png.*175,000,000"):
        looked(root)


def test_inspect_reads_however_few(root, capsys):
    (root / "dark").mkdir(), (root / "light").mkdir()
    Image.new("RGB", (9, 8), (0, 51, 0)).save(root / "dark/1.png")
    Image.new("RGB", (9, 8), (255, 51, 102)).save(root / "light/1.png")
    parser = argparse.ArgumentParser()
    inspect.add_arguments(parser)
    assert inspect.run(parser.parse_args([str(root), "--json"])) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["classes"], found["shape"]) == (2, ["dark", "light"], [8, 9, 3])
    assert found["mean"] == pytest.approx([0.5, 0.2, 0.2])
    inspect.run(parser.parse_args([str(root)]))
    assert "dark (1), light (1)" in capsys.readouterr().out
    with pytest.raises(InputError, match="--size"):
        inspect.run(parser.parse_args([str(root), "--size", "2"]))
