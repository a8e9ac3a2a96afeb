"""A zip file is read like the folder that it holds."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from data.readers.support import (
    read,
)

from pacssl.data.decoding import Decoding
from pacssl.data.image_table import GIVEN_TEST, TRAIN
from pacssl.utils.errors import InputError


def pack(file, members):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


def test_a_zip_file_reads_as_its_folder_and_leaves_nothing(root, tmp_path, save):
    pixels = [save(name) for name in ("set/a/1.png", "set/é/2.png")]
    members = {"set/a/1.png": "set/a/1.png", "set\\é\\2.png": "set/é/2.png"}
    members = {name: (root / file).read_bytes() for name, file in members.items()}
    (tmp_path / "zipped").mkdir()
    file = pack(tmp_path / "zipped/set.zip", members | {"__MACOSX/set/a/._1.png": "", "set/a/": ""})
    for path in (file, file.parent):
        table = read(path)
        assert (table.names, table.classes) == (read(root).names, ["a", "é"])
        assert np.array_equal([*map(Decoding(shape=(8, 8, 3)).pixels, table.pictures())], pixels)
        assert table.files == [file]
    scratch = Path(table.scratch.name)
    del table
    assert not scratch.exists()


def test_tables_inside_and_beside_archives(root):
    pack(root / "train.zip", {"1.png": "", "2.png": "", "old.csv": "1.png,x\n2.png,y"})
    pack(root / "test.zip", {"3.png": ""})
    (root / "labels.csv").write_text("file,label\n1.png,a\n2.png,b\n3.png,a")
    table = read(root)
    assert (table.classes, list(table.given_splits)) == (["a", "b"], [TRAIN, TRAIN, GIVEN_TEST])
    assert read(root / "train.zip", labels="old.csv").classes == ["x", "y"]
    with pytest.raises(InputError, match="names no single file"):
        read(root / "train.zip", labels="new.csv")


def test_an_archive_beside_the_images_stays_packed(root, save):
    save("a/1.png"), save("b/2.png"), pack(root / "backup.zip", {"c/3.png": ""})
    assert read(root).classes == ["a", "b"]


@pytest.mark.parametrize("name", ["../1.png", "a/../../1.png", "..\\1.png", "{root}/1.png"])
def test_no_path_leads_out(root, name):
    with pytest.raises(InputError, match="leads out"):
        read(pack(root / "set.zip", {name.format(root=root): ""}))
    assert not (root / "1.png").exists()


def test_an_archive_that_states_a_huge_size_is_not_unpacked(root):
    with zipfile.ZipFile(root / "set.zip", "w") as archive:
        archive.writestr("1.png", "")
        archive.infolist()[0].file_size = 2 * 10**9
    with pytest.raises(InputError, match=r"2\.0 GB, over the limit"):
        read(root)
