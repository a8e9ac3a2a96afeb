"""Every packed format must give back the pixels and labels that were put in."""

import gzip
import io
import json
import pickle
import struct
import sys
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pacssl.utils.errors import InputError

LABELS = np.arange(24) % 3
NAMES = ["zebra", "ant", "moth"]
SPLITS = {"train": slice(20), "test": slice(20, None)}


def assert_holds(data, images, classes):
    assert data.classes == classes
    for split, rows in zip((data.train, data.test), SPLITS.values(), strict=True):
        stored = {x.tobytes(): y for x, y in zip(split.images, split.labels, strict=True)}
        assert stored == {x.tobytes(): y for x, y in zip(images[rows], LABELS[rows], strict=True)}


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_idx(root, noise, prepared, suffix, pack):
    images = noise(24, 8, 10)
    for prefix, rows in zip(("train", "t10k"), SPLITS.values(), strict=True):
        (root / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(images[rows])))
        (root / f"{prefix}-labels.idx1-ubyte{suffix}").write_bytes(
            pack(idx(np.uint8(LABELS[rows])))
        )
    assert_holds(prepared(), images, ["0", "1", "2"])
    assert_holds(prepared(name="fashion-mnist"), images, ["T-shirt/top", "Trouser", "Pullover"])
    file = root / f"train-images-idx3-ubyte{suffix}"
    assert len(prepared(path=str(file)).classes) == 3
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"Cannot read .*train-images.*intact copy"):
        prepared()


@pytest.mark.parametrize(
    ("pixels", "labels"),
    [
        (lambda x: x, lambda y: y),
        (lambda x: x.transpose(0, 3, 1, 2) / 255, lambda y: np.eye(3)[y]),
        (lambda x: np.asfortranarray(x, int), lambda y: y[:, None] * 1.0),
        (lambda x: np.float32(x), lambda y: np.array(NAMES)[y]),
    ],
)
def test_npz(root, noise, prepared, pixels, labels):
    images = noise(24, 8, 10, 3)
    images[0] //= 128  # dark enough to pass for an image in [0, 1]
    arrays = {f"X_{split}": pixels(images[rows]) for split, rows in SPLITS.items()}
    arrays |= {f"{split}_labels": labels(LABELS[rows]) for split, rows in SPLITS.items()}
    np.savez_compressed(root / "set.npz", **arrays, class_names=NAMES)
    assert_holds(prepared(path=str(root / "set.npz")), images, NAMES)


def test_npz_of_flat_unnamed_arrays(root, noise, prepared):
    images = noise(24, 81)
    for split, rows in SPLITS.items():
        np.savez(root / f"{split}.npz", images[rows], LABELS[rows])
    assert_holds(prepared(), images, ["0", "1", "2"])
    assert prepared().manifest.shape == (9, 9, 1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weights": np.zeros((20, 8, 8))}, "no array of images, only: weights"),
        ({"x": np.zeros((20, 8, 8)), "y": np.zeros(19)}, "20 images, but there are 19 labels"),
        ({"x": np.zeros((20, 8, 8)), "y": np.zeros(20, object)}, "Python objects"),
        ({"x": np.zeros((2, 8, 8)), "y": [1, np.nan]}, "no valid label for 1 image"),
        ({"x": np.zeros((20, 7))}, "images × height × width"),
        ({"x": -np.ones((20, 8, 8))}, "unnormalised"),
    ],
)
def test_faulty_npz(root, prepared, arrays, message):
    np.savez(root / "set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        prepared()


@pytest.mark.parametrize("protocol", [2, 4, 5, "binary"])
def test_cifar(root, noise, prepared, protocol):
    images = noise(24, 32, 32, 3)
    planes = images.transpose(0, 3, 1, 2).reshape(24, -1)
    for name, rows in zip(("data_batch_1", "test_batch"), SPLITS.values(), strict=True):
        if protocol == "binary":
            np.column_stack([np.uint8(LABELS[rows]), planes[rows]]).tofile(root / f"{name}.bin")
            (root / "batches.meta.txt").write_text("\n".join(NAMES) + "\n\n")
        else:
            batch = {b"data": planes[rows], b"labels": list(LABELS[rows])}
            (root / name).write_bytes(pickle.dumps(batch, protocol))
            (root / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}, protocol))
    assert_holds(prepared(), images, NAMES)


def test_cifar100_uses_its_fine_labels(root, noise, prepared):
    images = noise(24, 32, 32, 3)
    records = np.column_stack([LABELS * 0, LABELS, images.transpose(0, 3, 1, 2).reshape(24, -1)])
    for split, rows in SPLITS.items():
        np.uint8(records[rows]).tofile(root / f"{split}.bin")
    (root / "fine_label_names.txt").write_text("\n".join(NAMES))
    assert_holds(prepared(), images, NAMES)


def test_a_pickle_may_hold_nothing_but_arrays(root, prepared):
    (root / "data_batch_1").write_bytes(pickle.dumps({"data": Fraction(1, 2)}))
    with pytest.raises(InputError, match=r"asks for fractions\.Fraction"):
        prepared()


@pytest.mark.parametrize("column", ["image.path", "about.source"])
def test_groups_show_in_the_nested_columns_of_parquet(root, noise, prepared, column):
    rows = []
    for row, image in enumerate(noise(90, 8, 8, 3)):
        Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
        rows.append({"image": {"bytes": encoded.getvalue()}, "about": {"tags": ["a", "b"]}})
        outer, inner = column.split(".")
        rows[-1][outer][inner] = f"tree {row // 3} view {row}.png"
    pq.write_table(pa.Table.from_pylist(rows), root / "all.parquet")
    with pytest.raises(InputError, match=f"--group {column} --group-pattern"):
        prepared()
    assert sum(prepared(group=column, group_pattern=r"\d+").manifest.units.values()) == 30


def test_parquet(root, noise, prepared, save):
    images = noise(24, 8, 10, 3)
    cells = []
    for image in images:
        Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
        cells.append({"bytes": encoded.getvalue(), "path": None})
    features = {"img": {"_type": "Image"}, "label": {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    save("data/preview.png")
    for split, rows in SPLITS.items():
        table = pa.table({"img": cells[rows], "label": LABELS[rows]}, metadata=metadata)
        pq.write_table(table, root / "data" / f"{split}-00000-of-00001.parquet")
    assert_holds(prepared(), images, NAMES)

    hidden = pa.table({"img": cells[20:], "label": [-1] * 4}, metadata=metadata)
    pq.write_table(hidden, root / "data" / "test-00000-of-00001.parquet")
    assert "Left out 4 unlabelled test images." in prepared().manifest.notes


def test_two_data_sets_are_not_merged(root, noise, prepared):
    for name in ("one", "two"):
        (root / name).mkdir()
        (root / name / "train-images-idx3-ubyte").write_bytes(idx(noise(20, 8, 8)))
    with pytest.raises(InputError, match="several data sets"):
        prepared()


def test_an_array_of_unknown_meaning_is_mentioned(root, noise, prepared):
    np.savez(root / "set.npz", images=noise(24, 8, 8), species=LABELS)
    data = prepared()
    assert data.classes == [] and (data.everything.labels == -1).all()
    assert data.manifest.notes == ["Did not use these arrays of set.npz: species."]


@pytest.mark.parametrize("folder", ["MNIST/raw", "."])
def test_unpacked_mnist_needs_no_download(tmp_path, noise, prepared, monkeypatch, folder):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    (folder := tmp_path / "downloads" / folder).mkdir(parents=True)
    images = noise(24, 28, 28)
    for prefix, rows in zip(("train", "t10k"), SPLITS.values(), strict=True):
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(idx(images[rows]))
        (folder / f"{prefix}-labels.idx1-ubyte").write_bytes(idx(np.uint8(LABELS[rows])))
    assert_holds(prepared(name="mnist", path=None), images, ["0", "1", "2"])
