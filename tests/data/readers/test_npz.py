"""An .npz file gives back the pixels and the labels that were put in."""

import numpy as np
import pytest
from data.readers.support import ANIMALS, PACKED_LABELS, PACKED_SPLITS, assert_holds

from pacssl.utils.errors import InputError


@pytest.mark.parametrize(
    ("pixels", "labels"),
    [
        (lambda x: x, lambda y: y),
        (lambda x: x.transpose(0, 3, 1, 2) / 255, lambda y: np.eye(3)[y]),
        (lambda x: np.asfortranarray(x, int), lambda y: y[:, None] * 1.0),
        (lambda x: np.float32(x), lambda y: np.array(ANIMALS)[y]),
    ],
)
def test_npz(root, noise, prepared, pixels, labels):
    images = noise(24, 8, 10, 3)
    images[0] //= 128  # dark enough to pass for an image in [0, 1]
    arrays = {f"X_{split}": pixels(images[rows]) for split, rows in PACKED_SPLITS.items()}
    arrays |= {
        f"{split}_labels": labels(PACKED_LABELS[rows]) for split, rows in PACKED_SPLITS.items()
    }
    np.savez_compressed(root / "set.npz", **arrays, class_names=ANIMALS)
    assert_holds(prepared(path=str(root / "set.npz")), images, ANIMALS)


def test_npz_of_flat_unnamed_arrays(root, noise, prepared):
    images = noise(24, 81)
    for split, rows in PACKED_SPLITS.items():
        np.savez(root / f"{split}.npz", images[rows], PACKED_LABELS[rows])
    assert_holds(prepared(), images, ["0", "1", "2"])
    assert prepared().manifest.shape == (9, 9, 1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weights": np.zeros((20, 8, 8))}, "no array of images, only: weights"),
        ({"x": np.zeros((20, 8, 8)), "y": np.zeros(19)}, "20 images, but there are 19 labels"),
        ({"x": np.zeros((20, 8, 8)), "y": np.zeros(20, object)}, "Python objects"),
        ({"x": np.zeros((2, 8, 8)), "y": [1, 0.5]}, "no valid label for 1 image"),
        ({"x": np.zeros((20, 7))}, "images × height × width"),
        ({"x": -np.ones((20, 8, 8))}, "unnormalised"),
    ],
)
def test_an_invalid_file_is_refused(root, prepared, arrays, message):
    np.savez(root / "set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        prepared()


def test_an_array_of_unknown_meaning_is_mentioned(root, noise, prepared):
    np.savez(root / "set.npz", images=noise(24, 8, 8), species=PACKED_LABELS)
    data = prepared()
    assert data.classes == [] and (data.everything.labels == -1).all()
    assert data.manifest.notes == ["Did not use these arrays of set.npz: species."]
