"""A named data set is downloaded only if its files are not all there and whole."""

import struct
import sys
from types import SimpleNamespace

import pytest

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.named import IDX_FILES, fetch_dataset

IMAGES = struct.pack(">HBB3I", 0, 8, 3, 2, 5, 5) + bytes(50)
LABELS = struct.pack(">HBBI", 0, 8, 1, 2) + bytes([0, 1])


def write_idx_files(folder, spell=str):
    folder.mkdir(parents=True, exist_ok=True)
    for name in IDX_FILES:
        (folder / spell(name)).write_bytes(IMAGES if "images" in name else LABELS)


@pytest.fixture
def downloaded(tmp_path, monkeypatch):
    """Replace torchvision's downloaders, and list the data sets that they were asked for."""
    names = []

    def loader(name):
        def download(root, download):
            names.append(name)
            write_idx_files(tmp_path / name / "raw")

        return download

    datasets = SimpleNamespace(MNIST=loader("MNIST"), FashionMNIST=loader("FashionMNIST"))
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=datasets))
    return names


def test_loose_unpacked_files_are_mnist_and_not_fashion_mnist(tmp_path, downloaded):
    write_idx_files(tmp_path, lambda name: name.removesuffix(".gz").replace("-idx", ".idx"))
    assert fetch_dataset(DataSettings(name="mnist"), tmp_path).classes == ["0", "1"]
    garments = fetch_dataset(DataSettings(name="fashion-mnist"), tmp_path)
    assert garments.classes == ["T-shirt/top", "Trouser"]
    assert downloaded == ["FashionMNIST"]


def test_a_killed_download_is_resumed_although_every_file_exists(tmp_path, downloaded):
    write_idx_files(tmp_path / "MNIST/raw")
    (tmp_path / ".MNIST.unfinished").touch()
    for _ in range(2):
        fetch_dataset(DataSettings(name="mnist"), tmp_path)
        assert downloaded == ["MNIST"]
