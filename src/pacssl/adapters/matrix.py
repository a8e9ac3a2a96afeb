"""`Matrix`: a user's array or tensor of embeddings, checked and read a few rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pacssl.utils.digests import digests_of
from pacssl.utils.errors import InputError

_ROWS_AT_ONCE = 1024
_SKETCH_WIDTH = 8


class Matrix:
    """An n × d array that may be too large to copy. Calling it returns some rows, in float64."""

    def __init__(self, name: str, values: Any, normalise: bool = False) -> None:
        """Check `values`, which messages call `name`. With `normalise`, rows get unit length."""
        self._tensor, self._normalise = hasattr(values, "detach"), normalise
        try:
            self._values: Any = values.detach() if self._tensor else np.asarray(values)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
        self.shape, dtype = tuple(self._values.shape), self._values.dtype
        if len(self.shape) != 2 or not self.shape[1]:
            raise InputError(f"{name} has shape {self.shape}; it must be images × dimensions.")
        is_real = dtype.kind in "fiu" if isinstance(dtype, np.dtype) else not dtype.is_complex
        if not is_real:
            raise InputError(f"{name} holds {dtype}; it must hold real numbers.")
        for start in range(0, len(self), _ROWS_AT_ONCE):
            largest = np.abs(self._read(slice(start, start + _ROWS_AT_ONCE))).max(1)
            problems = {
                "holds NaN or infinity": ~np.isfinite(largest),
                "is all zeros, so it has no direction": (largest == 0) & normalise,
            }
            for problem, rows in problems.items():
                if rows.any():
                    raise InputError(
                        f"Row {start + rows.argmax()} of {name} {problem}. Repair the encoder: a "
                        "certificate without such rows would not cover their images."
                    )

    def __len__(self) -> int:
        return self.shape[0]

    def __call__(self, rows: np.ndarray | slice) -> np.ndarray:
        values = self._read(rows)
        if self._normalise:
            values /= np.abs(values).max(1, keepdims=True)  # so that no square overflows
            values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
        return values

    @property
    def tolerance(self) -> float:
        """The relative distance up to which two rows count as equal, except for rounding.

        It is smaller in few dimensions, where different images come that close by chance.
        """
        return 1e-3 if self.shape[1] >= _SKETCH_WIDTH else 1e-5

    def parts(self) -> Iterator[np.ndarray]:
        """Yield all rows, in blocks."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield self(slice(start, start + _ROWS_AT_ONCE))

    def digests(self) -> np.ndarray:
        """Return a 64-bit digest of each row."""
        # Adding 0 turns −0.0 into 0.0.
        return digests_of(row for part in self.parts() for row in part.astype("<f4") + 0)

    def sketches(self) -> np.ndarray:
        """Return each row's direction in a few dimensions, followed by the log of its length.

        Distances between sketches approximate the rows' relative distances (Johnson–Lindenstrauss).
        """
        return np.concatenate([self._sketch(part) for part in self.parts()])

    def merge_near_copies(self, digests: np.ndarray, sketches: np.ndarray) -> np.ndarray:
        """Return `digests`, with a common one for all rows that differ only by rounding.

        One image gives such rows if it is encoded in different batches.
        """
        distinct, first, which = np.unique(digests, return_index=True, return_inverse=True)
        sketches = sketches[first]
        tree, merged = KDTree(sketches), distinct.copy()
        nearest = tree.query(sketches, [2], distance_upper_bound=self.tolerance)[0][:, 0]
        for row in np.flatnonzero(np.isfinite(nearest)):
            if merged[row] == distinct[row]:
                merged[tree.query_ball_point(sketches[row], self.tolerance)] = distinct[row]
        return merged[which]

    def _sketch(self, part: np.ndarray) -> np.ndarray:
        lengths, width = np.sqrt(np.einsum("ij,ij->i", part, part)).clip(1e-150), self.shape[1]
        if width > _SKETCH_WIDTH:
            random = np.random.default_rng(0)
            part = part @ random.normal(0, _SKETCH_WIDTH**-0.5, (width, _SKETCH_WIDTH))
        return np.column_stack([part / lengths[:, None], np.log(lengths)])

    def _read(self, rows: np.ndarray | slice) -> np.ndarray:
        part = self._values[rows]
        return np.array(part.cpu().double().numpy() if self._tensor else part, float, order="C")
