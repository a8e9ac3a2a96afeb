"""Which files below a path are data."""

import unicodedata

import pytest
from data.readers.support import read

from pacssl.data import safeguards
from pacssl.utils.errors import InputError


def test_litter_is_ignored_and_other_files_are_mentioned(root, save):
    for name in ("a/1.png", unicodedata.normalize("NFD", "é/1.png"), ".git/1.png", "out/fig.png"):
        save(name)
    for name in ("a/._1.png", "a/Thumbs.db", "__MACOSX/1.png", "out/.snakemake/x", "a/notes.txt"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    (root / "a/loop").symlink_to(root)
    table = read(root)
    assert table.label_names() == ["a", "é"]
    assert table.notes == ["Did not use 1 file: a/notes.txt."]


def test_too_many_files_are_refused(root, save, monkeypatch):
    monkeypatch.setattr(safeguards, "MAX_IMAGES", 1)
    save("1.png"), save("2.png")
    with pytest.raises(InputError, match="limit of 1 images"):
        read(root)


def test_an_archive_gets_the_remedy(root):
    (root / "photos.rar").touch()
    with pytest.raises(InputError, match=r"Unpack photos\.rar"):
        read(root)
