"""An encoder's outputs that were computed elsewhere, and come as an array or a tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pacssl.utils.digests import digests_of
from pacssl.utils.errors import InputError

_AT_ONCE, _SKETCH = 1024, 8


class Matrix:
    """An n × d array, checked and then read a few rows at a time. It is never copied whole.

    `directions` are read at unit length.
    """

    def __init__(self, name: str, values: Any, directions: bool = False) -> None:
        self._tensor, self._directions = hasattr(values, "detach"), directions
        try:
            self._values: Any = values.detach() if self._tensor else np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
        self.shape, dtype = tuple(self._values.shape), self._values.dtype
        if len(self.shape) != 2 or not self.shape[1]:
            raise InputError(f"{name} has shape {self.shape}; it must be images × dimensions.")
        if dtype.kind not in "fiu" if isinstance(dtype, np.dtype) else dtype.is_complex:
            raise InputError(f"{name} holds {dtype}; it must hold real numbers.")
        for start in range(0, len(self), _AT_ONCE):
            largest = np.abs(self._read(slice(start, start + _AT_ONCE))).max(1)
            faults = {
                "holds NaN or infinity": ~np.isfinite(largest),
                "is all zeros, so it has no direction": (largest == 0) & directions,
            }
            for fault, rows in faults.items():
                if rows.any():
                    raise InputError(
                        f"Row {start + rows.argmax()} of {name} {fault}. Repair the encoder: a "
                        "certificate without such rows would not cover their images."
                    )

    def __len__(self) -> int:
        return self.shape[0]

    def __call__(self, rows: np.ndarray | slice) -> np.ndarray:
        values = self._read(rows)
        if self._directions:
            values /= np.abs(values).max(1, keepdims=True)  # so that no square overflows
            values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
        return values

    @property
    def tolerance(self) -> float:
        """The relative distance that rounding explains. In few dimensions chance would, too."""
        return 1e-3 if self.shape[1] >= _SKETCH else 1e-5

    def parts(self) -> Iterator[np.ndarray]:
        return (self(slice(start, start + _AT_ONCE)) for start in range(0, len(self), _AT_ONCE))

    def digests(self) -> np.ndarray:
        return digests_of(row for part in self.parts() for row in part.astype("<f4") + 0)

    def sketches(self) -> np.ndarray:
        """Each row's direction in a few dimensions, and then the logarithm of its length."""
        return np.concatenate([self._sketch(part) for part in self.parts()])

    def joined(self, digests: np.ndarray, sketches: np.ndarray) -> np.ndarray:
        """One of these digests for all rows that are equal but for rounding, as batching leaves."""
        distinct, first, which = np.unique(digests, return_index=True, return_inverse=True)
        sketches = sketches[first]
        tree, least = KDTree(sketches), distinct.copy()
        nearest = tree.query(sketches, [2], distance_upper_bound=self.tolerance)[0][:, 0]
        for row in np.flatnonzero(np.isfinite(nearest)):
            if least[row] == distinct[row]:
                least[tree.query_ball_point(sketches[row], self.tolerance)] = distinct[row]
        return least[which]

    def _sketch(self, part: np.ndarray) -> np.ndarray:
        """Distances between these are about the relative ones (Johnson–Lindenstrauss)."""
        lengths, width = np.sqrt(np.einsum("ij,ij->i", part, part)).clip(1e-150), self.shape[1]
        if width > _SKETCH:
            part = part @ np.random.default_rng(0).normal(0, _SKETCH**-0.5, (width, _SKETCH))
        return np.column_stack([part / lengths[:, None], np.log(lengths)])

    def _read(self, rows: np.ndarray | slice) -> np.ndarray:
        part = self._values[rows]
        return np.array(part.cpu().double().numpy() if self._tensor else part, float, order="C")
