"""IDX files give back the pixels and the labels that were put in."""

import gzip
import struct
import sys

import numpy as np
import pytest
from data.readers.support import (
    PACKED_LABELS,
    PACKED_SPLITS,
    assert_holds,
)

from pacssl.utils.errors import InputError


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_idx(root, noise, prepared, suffix, pack):
    images = noise(24, 8, 10)
    for prefix, rows in zip(("train", "t10k"), PACKED_SPLITS.values(), strict=True):
        (root / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(images[rows])))
        (root / f"{prefix}-labels.idx1-ubyte{suffix}").write_bytes(
            pack(idx(np.uint8(PACKED_LABELS[rows])))
        )
    assert_holds(prepared(), images, ["0", "1", "2"])
    assert_holds(prepared(name="fashion-mnist"), images, ["T-shirt/top", "Trouser", "Pullover"])
    file = root / f"train-images-idx3-ubyte{suffix}"
    assert len(prepared(path=str(file)).classes) == 3
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"Cannot read .*train-images.*intact copy"):
        prepared()


def test_two_data_sets_are_not_merged(root, noise, prepared):
    for name in ("one", "two"):
        (root / name).mkdir()
        (root / name / "train-images-idx3-ubyte").write_bytes(idx(noise(20, 8, 8)))
    with pytest.raises(InputError, match="several data sets"):
        prepared()


@pytest.mark.parametrize("folder", ["MNIST/raw", "."])
def test_unpacked_mnist_needs_no_download(tmp_path, noise, prepared, monkeypatch, folder):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    (folder := tmp_path / "downloads" / folder).mkdir(parents=True)
    images = noise(24, 28, 28)
    for prefix, rows in zip(("train", "t10k"), PACKED_SPLITS.values(), strict=True):
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(idx(images[rows]))
        (folder / f"{prefix}-labels.idx1-ubyte").write_bytes(idx(np.uint8(PACKED_LABELS[rows])))
    assert_holds(prepared(name="mnist", path=None), images, ["0", "1", "2"])
