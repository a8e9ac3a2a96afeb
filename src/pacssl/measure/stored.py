"""Outputs that were computed elsewhere, and come as arrays."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Generator, Tensor

from pacssl.errors import InputError
from pacssl.measure.outputs import Outputs, Units
from pacssl.models.sphere import unit

_CHECKED_AT_ONCE = 1024


class Rows:
    """An n × d array, checked and then read a few rows at a time. It is never copied whole."""

    def __init__(self, name: str, values: ArrayLike | Tensor, directions: bool = False) -> None:
        try:
            self._values = values.detach() if isinstance(values, Tensor) else np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
        self.shape, dtype = tuple(self._values.shape), self._values.dtype
        if len(self.shape) != 2 or not self.shape[1]:
            raise InputError(f"{name} has shape {self.shape}; it must be images × dimensions.")
        if dtype.is_complex if isinstance(dtype, torch.dtype) else dtype.kind not in "fiu":
            raise InputError(f"{name} holds {dtype}; it must hold real numbers.")
        for start in range(0, self.shape[0], _CHECKED_AT_ONCE):
            largest = self(slice(start, start + _CHECKED_AT_ONCE)).abs().amax(1)
            faults = {
                "holds NaN or infinity": ~largest.isfinite(),
                "is all zeros, so it has no direction": (largest == 0) & directions,
            }
            for fault, rows in faults.items():
                if rows.any():
                    raise InputError(
                        f"Row {start + int(rows.nonzero()[0])} of {name} {fault}. Repair the "
                        "encoder: a certificate without such rows would not cover their images."
                    )

    def __call__(self, rows: np.ndarray | slice) -> Tensor:
        if isinstance(self._values, Tensor):
            return self._values[rows].cpu().double()
        return torch.from_numpy(np.array(self._values[rows], dtype=np.float64, order="C"))

    def fingerprints(self) -> np.ndarray:
        """Equal for equal rows."""
        parts = (
            self(slice(i, i + _CHECKED_AT_ONCE)) for i in range(0, self.shape[0], _CHECKED_AT_ONCE)
        )
        return np.array([hash(row.tobytes()) for part in parts for row in part.numpy()])


@dataclass
class StoredOutputs(Outputs):
    a: Rows
    b: Rows
    features: Rows | None
    order: np.ndarray
    """This split's rows of the arrays."""
    units: Units
    labels: Tensor

    def redraw(self, generator: Generator) -> None:
        """The encoder is fixed."""

    def views(self, rows: np.ndarray, generator: Generator, count: int) -> Tensor:
        return torch.cat([unit(view(self.order[rows])) for view in (self.a, self.b)[:count]])

    def clean(self, rows: np.ndarray) -> dict[str, Tensor]:
        return {"features": self.features(self.order[rows]).float()} if self.features else {}
