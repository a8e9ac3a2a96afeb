"""`Feeder`, which delivers batches of images to the device that computes on them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pacssl.runtime.tensors import to_device

_UPLOAD_ROWS = 4096


class Feeder:
    """Delivers rows of an array or tensor of images to a device.

    The images stay where they are, for example in a memory-mapped file, and are read a batch at a
    time. They are uploaded once instead if they fit in a quarter of a GPU's free memory.
    """

    def __init__(self, images: np.ndarray | Tensor, device: torch.device) -> None:
        self.device = device
        self._images = images
        self._uploaded: Tensor | None = None
        if isinstance(images, Tensor) and images.device == device:
            self._uploaded = images
        elif device.type == "cuda" and 4 * images.nbytes < torch.cuda.mem_get_info(device)[0]:
            self._uploaded = self._read(slice(0)).new_empty(images.shape)
            for start in range(0, len(images), _UPLOAD_ROWS):
                rows = slice(start, start + _UPLOAD_ROWS)
                self._uploaded[rows] = self._read(rows)

    def __len__(self) -> int:
        return len(self._images)

    def take(self, rows: np.ndarray) -> Tensor:
        """Return the images with these row numbers, on the device."""
        if self._uploaded is None:
            return self._read(rows)
        return self._uploaded[to_device(rows, self.device)]

    def order(self, batch_size: int, seed: int) -> np.ndarray:
        """Return one epoch's row numbers as (batches, batch_size). A partial batch is dropped."""
        order = np.random.default_rng(seed).permutation(len(self))
        return order[: len(self) // batch_size * batch_size].reshape(-1, batch_size)

    def batches(self, batch_size: int, seed: int, skip: int = 0) -> Iterator[Tensor]:
        """Yield the batches of images that `order` gives, except for the first `skip`."""
        batches = self.order(batch_size, seed)[skip:]
        if self._uploaded is None:
            return map(self._read, batches)
        return map(self._uploaded.__getitem__, to_device(batches, self.device))

    def _read(self, rows: slice | np.ndarray) -> Tensor:
        if isinstance(self._images, Tensor):
            return self._images[rows].to(self.device)
        return to_device(self._images[rows], self.device)
