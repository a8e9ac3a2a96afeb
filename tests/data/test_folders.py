import argparse
import json
import math
import struct
import unicodedata
import zlib

import pytest
from PIL import Image

from pacssl.cli import inspect
from pacssl.config.data_settings import DataSettings
from pacssl.data import safeguards as ceilings
from pacssl.data.inspection import describe
from pacssl.data.locate import read_source
from pacssl.data.pixel_format import choose_decoding
from pacssl.data.readers.detection import list_files
from pacssl.utils.errors import InputError


def read(root, **settings):
    settings = DataSettings(name="own", path=str(root), **settings)
    return read_source(list_files(settings), settings)


def looked(root, **settings):
    return describe(DataSettings(name="own", path=str(root), **settings))


@pytest.mark.parametrize(
    ("folders", "classes", "train", "test"),
    [
        (["b", "a", "a/deeper"], ["a", "b"], 3, 0),
        (["10", "9"], ["9", "10"], 2, 0),
        (["."], [], 1, 0),
        (["export/images"], [], 1, 0),
        (["bus", "train"], ["bus", "train"], 2, 0),
        (["test_negative", "test_positive"], ["test_negative", "test_positive"], 2, 0),
        (["set/Train/a", "set/Train/b", "set/Test/a"], ["a", "b"], 2, 1),
        (["train/a", "train/b", "val/b"], ["a", "b"], 2, 1),
        (["train/a", "train/b", "val/b", "test/a"], ["a", "b"], 3, 1),
        (["train/a", "train/b", "valid/b", "test"], ["a", "b"], 2, 1),
        (["my_train/x/a", "my_train/x/b", "my_test/y/a"], ["a", "b"], 2, 1),
        (["train", "test"], [], 1, 1),
        (["train/images", "test/images"], [], 1, 1),
    ],
)
def test_layouts(root, save, folders, classes, train, test):
    for folder in folders:
        save(f"{folder}/1.PNG")
    source = read(root)
    assert (source.classes, source.count("train"), source.count("test")) == (classes, train, test)
    for row, label in enumerate(source.labels()):
        assert classes[label] in source.name(row).split("/") if classes else label == -1


def test_litter_is_ignored_and_other_files_are_mentioned(root, save):
    for name in ("a/1.png", unicodedata.normalize("NFD", "é/1.png"), ".git/1.png", "out/fig.png"):
        save(name)
    for name in ("a/._1.png", "a/Thumbs.db", "__MACOSX/1.png", "out/.snakemake/x", "a/notes.txt"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    (root / "a/loop").symlink_to(root)
    found = looked(root)
    assert found["counts"] == {"a": 1, "é": 1}
    assert found["notes"][0] == "Did not use 1 file: a/notes.txt."


def test_loose_images_beside_classes(root, save):
    for name in ("a/1.png", "b/1.png", "cover.png"):
        save(name)
    assert read(root).notes == ["Left out 1 image with no label: cover.png."]
    save("2.png"), save("3.png")
    with pytest.raises(InputError, match="outside its class folders"):
        read(root)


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


def test_too_many_files_are_refused(root, save, monkeypatch):
    monkeypatch.setattr(ceilings, "MAX_IMAGES", 1)
    save("1.png"), save("2.png")
    with pytest.raises(InputError, match="limit of 1 images"):
        read(root)


def test_an_archive_gets_the_remedy(root):
    (root / "photos.rar").touch()
    with pytest.raises(InputError, match=r"Unpack photos\.rar"):
        read(root)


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
