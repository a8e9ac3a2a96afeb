"""`UserImages`: the tensor or `Dataset` that a user's script gives to `certify_posterior`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError

_CACHE_BYTES = 2**30
_ROWS_AT_ONCE = 1024
_ROWS_READ_TWICE = 100


class UserImages:
    """Delivers any rows of a tensor, an array, or a `Dataset` of images or of (image, label).

    A `Dataset` is read once if it fits in a gigabyte, and else again for each pass.
    """

    digests: np.ndarray
    """A digest of each image's bytes."""
    labels: list[Any] | None = None
    """The second part of each item, if the items have one."""

    def __init__(self, images: Any) -> None:
        if isinstance(images, np.ndarray):
            images = torch.tensor(images)
        is_indexed = hasattr(images, "__getitem__") and not isinstance(images, IterableDataset)
        if not (is_indexed and hasattr(images, "__len__")) or isinstance(images, str | dict):
            raise InputError(
                f"images is a {type(images).__name__}. Give a tensor, or a Dataset with a length, "
                "such as the `dataset` of a DataLoader."
            )
        if (count := len(images)) < 2:
            raise InputError(f"A certificate takes at least 2 images, not {count}.")
        self._images = images
        if not isinstance(images, Tensor):
            first = self._read(0)[0]
            self._cached = lru_cache(None if count * first.nbytes <= _CACHE_BYTES else 0)(
                self._read
            )
            if len(self._cached(0)) > 1:
                self.labels = [self._cached(row)[1] for row in range(count)]
        parts = np.split(np.arange(count), range(_ROWS_AT_ONCE, count, _ROWS_AT_ONCE))
        self.digests = digests_of(row for part in parts for row in bytes_of(self.take(part)))
        if not isinstance(images, Tensor):
            self._check_repeatable()

    def take(self, rows: np.ndarray) -> Tensor:
        """Return a copy of these rows, on the device where the images lie."""
        if isinstance(self._images, Tensor):
            return self._images[torch.from_numpy(rows)].detach()
        images = [self._cached(row)[0] for row in rows.tolist()]
        if len(shapes := {tuple(image.shape) for image in images}) > 1:
            raise InputError(f"The images must have one shape, but have {sorted(shapes)[:3]}.")
        return torch.stack(images).detach()

    def _check_repeatable(self) -> None:
        """Refuse a random transform, which would change what a claim is about and hide copies."""
        first = self.digests[:_ROWS_READ_TWICE]
        again = digests_of(bytes_of(self._read(row)[0][None]) for row in range(len(first)))
        if (again != first).any():
            raise InputError(
                "The Dataset gives another image each time that a row is read, so a certificate "
                "would not be about the images themselves. Give it the transform that you test "
                "with. For a pretext loss, give the random one as `views`."
            )

    def _read(self, row: int) -> Sequence[Any]:
        item = self._images[row]
        image, *rest = item if isinstance(item, tuple | list) else [item]
        if not isinstance(image, Tensor | np.ndarray):
            raise InputError(
                f"The Dataset gives a {type(image).__name__}. It must give a tensor that the "
                "module takes, or (tensor, label), as it does with the transform ToTensor."
            )
        return [torch.as_tensor(image), *(_as_number(label) for label in rest[:1])]


def _as_number(label: Any) -> Any:
    return label.tolist() if isinstance(label, Tensor) else label


def bytes_of(rows: Tensor) -> np.ndarray:
    """Return each row of a tensor as bytes, whatever its type and device."""
    flat = rows.detach().cpu().flatten().contiguous()
    return flat.view(torch.uint8).numpy().reshape(len(rows), flat.nbytes // len(rows))
