"""An encoder's outputs that were computed elsewhere, and come as an array or a tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pacssl.errors import InputError

_AT_ONCE = 1024


class Rows:
    """An n × d array, checked and then read a few rows at a time. It is never copied whole.

    `directions` are read at unit length.
    """

    def __init__(self, name: str, values: Any, directions: bool = False) -> None:
        self._tensor, self._directions = hasattr(values, "detach"), directions
        try:
            self._values = values.detach() if self._tensor else np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
        self.shape, dtype = tuple(self._values.shape), self._values.dtype
        if len(self.shape) != 2 or not self.shape[1]:
            raise InputError(f"{name} has shape {self.shape}; it must be images × dimensions.")
        if dtype.is_complex if self._tensor else dtype.kind not in "fiu":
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

    def contents(self) -> Iterator[bytes]:
        """Equal for rows that are equal in single precision."""
        for start in range(0, len(self), _AT_ONCE):
            yield from map(bytes, self(slice(start, start + _AT_ONCE)).astype("<f4") + 0)

    def _read(self, rows: np.ndarray | slice) -> np.ndarray:
        part = self._values[rows]
        return np.array(part.cpu().double().numpy() if self._tensor else part, float, order="C")
