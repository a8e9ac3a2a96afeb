"""Batches of stored images, on the device that computes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pacssl.data.store import Split

_UPLOAD_ROWS = 4096


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy on the device. Indexing by the array itself would make the host wait for a GPU."""
    return torch.from_numpy(np.array(array)).to(device, non_blocking=True)


class Feeder:
    """Images stay memory-mapped, unless a GPU can hold them in a quarter of its free memory."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.device = device
        self.labels = torch.tensor(split.labels, device=device)
        self._mapped = split.images
        self._resident: Tensor | None = None
        if device.type == "cuda" and 4 * split.images.nbytes < torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.empty(split.images.shape, dtype=torch.uint8, device=device)
            for start in range(0, len(split), _UPLOAD_ROWS):
                rows = slice(start, start + _UPLOAD_ROWS)
                self._resident[rows] = self._read(rows)

    def __len__(self) -> int:
        return len(self._mapped)

    def take(self, rows: np.ndarray) -> Tensor:
        if self._resident is None:
            return self._read(rows)
        return self._resident[sent(rows, self.device)]

    def order(self, size: int, seed: int) -> np.ndarray:
        """The rows of one epoch's equal batches, (batches, size)."""
        order = np.random.default_rng(seed).permutation(len(self))
        return order[: len(self) // size * size].reshape(-1, size)

    def shuffled(self, size: int, seed: int, skip: int = 0) -> Iterator[Tensor]:
        """One epoch of equal batches, without its first `skip`."""
        batches = self.order(size, seed)[skip:]
        if self._resident is None:
            return map(self._read, batches)
        return map(self._resident.__getitem__, sent(batches, self.device))

    def _read(self, rows: slice | np.ndarray) -> Tensor:
        return sent(self._mapped[rows], self.device)
