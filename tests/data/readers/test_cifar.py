"""CIFAR batches give back the pixels and the labels that were put in."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from data.readers.support import ANIMALS, PACKED_LABELS, PACKED_SPLITS, assert_holds

from pacssl.utils.errors import InputError


@pytest.mark.parametrize("protocol", [2, 4, 5, "binary"])
def test_cifar(root, noise, prepared, protocol):
    images = noise(24, 32, 32, 3)
    planes = images.transpose(0, 3, 1, 2).reshape(24, -1)
    for name, rows in zip(("data_batch_1", "test_batch"), PACKED_SPLITS.values(), strict=True):
        if protocol == "binary":
            np.column_stack([np.uint8(PACKED_LABELS[rows]), planes[rows]]).tofile(
                root / f"{name}.bin"
            )
            (root / "batches.meta.txt").write_text("\n".join(ANIMALS) + "\n\n")
        else:
            batch = {b"data": planes[rows], b"labels": list(PACKED_LABELS[rows])}
            (root / name).write_bytes(pickle.dumps(batch, protocol))
            (root / "batches.meta").write_bytes(pickle.dumps({"label_names": ANIMALS}, protocol))
    assert_holds(prepared(), images, ANIMALS)


def test_cifar100_uses_its_fine_labels(root, noise, prepared):
    images = noise(24, 32, 32, 3)
    records = np.column_stack(
        [PACKED_LABELS * 0, PACKED_LABELS, images.transpose(0, 3, 1, 2).reshape(24, -1)]
    )
    for split, rows in PACKED_SPLITS.items():
        np.uint8(records[rows]).tofile(root / f"{split}.bin")
    (root / "fine_label_names.txt").write_text("\n".join(ANIMALS))
    assert_holds(prepared(), images, ANIMALS)


def test_a_pickle_may_hold_nothing_but_arrays(root, prepared):
    (root / "data_batch_1").write_bytes(pickle.dumps({"data": Fraction(1, 2)}))
    with pytest.raises(InputError, match=r"asks for fractions\.Fraction"):
        prepared()
