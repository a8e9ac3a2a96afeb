"""The independent units of a split, as runs of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Units:
    """Unit i is the rows from `edges[i]` up to `edges[i + 1]`."""

    edges: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray) -> "Units":
        starts = np.flatnonzero(np.diff(groups, prepend=groups[:1] - 1))
        return cls(np.append(starts, len(groups)))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, part: slice) -> "Units":
        first, last, _ = part.indices(len(self))
        return Units(self.edges[first : last + 1])

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.edges[0], self.edges[-1])

    @property
    def groups(self) -> np.ndarray:
        """The unit of each of `rows`."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    def at(self, places: np.ndarray) -> np.ndarray:
        """One row of each unit, by a place in [0, 1) for each."""
        return self.edges[:-1] + (places * self.sizes).astype(int)

    def counted(self, whole_groups: bool, seed: int) -> np.ndarray:
        """The rows whose clean images are measured. The pick among copies is part of the sample."""
        if whole_groups:
            return self.rows
        return self.at(np.random.default_rng([seed, 1]).random(len(self)))

    def batches(self, size: int) -> Iterator["Units"]:
        """In the stored, shuffled order; a remainder is left out."""
        return (self[start : start + size] for start in range(0, len(self) - size + 1, size))
