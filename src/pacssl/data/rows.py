"""The rows of a data set, be they images or embeddings, and the units that they make."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pacssl.data.image_table import dense_ranks, first_equal
from pacssl.utils.digests import digests_of


@dataclass(frozen=True)
class Rows:
    names: Sequence[str]
    digests: np.ndarray
    """uint64: of each row's content, whatever its name and label."""
    originals: np.ndarray
    """The first of each row's copies: itself, if it has none or they are kept."""
    groups: Sequence[str] | None
    """The group that the user named for each."""
    labels: np.ndarray
    """−1 throughout if there are none."""
    given: np.ndarray
    """The data's own split: TRAIN, VAL or GIVEN_TEST."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    looks: np.ndarray | None = None
    """A vector for each row, close to those of rows that look alike."""
    look_is: str = "look"
    """What messages call that vector."""
    are_files: bool = False
    """Whether the names are the user's own, such as paths, whose words may show groups."""
    nesting: str = ""
    """If the outer of nested folders were taken for the classes unasked, what else could be."""
    predicted: np.ndarray | None = None
    """In a table of predictions, the number of each row's predicted class."""

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def is_copy(self) -> np.ndarray:
        return self.originals != np.arange(len(self))

    @cached_property
    def keys(self) -> np.ndarray:
        """uint64: of each row's unit. No other unit's rows, names or labels have a say in it."""
        if self.groups is not None:
            keys = dict(zip(names := set(self.groups), digests_of(names).tolist(), strict=True))
            return np.fromiter(map(keys.__getitem__, self.groups), np.uint64, len(self))
        least = np.full(len(self), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(least, self.originals, self.digests + self._occurrences())
        return least[self.originals]

    @cached_property
    def units(self) -> np.ndarray:
        """The number of each row's unit, from 0 in the order of their keys."""
        return dense_ranks(self.keys)

    def _occurrences(self) -> np.ndarray:
        """Which of several equal rows each is, in an order that ignores their class folders."""
        first = first_equal(self.digests)
        repeated = np.flatnonzero(np.bincount(first)[first] > 1).tolist()
        files = {row: self.names[row].rpartition("/")[2] for row in repeated}
        occurrences, seen = np.zeros(len(self), np.uint64), Counter[int]()
        for row in sorted(repeated, key=lambda row: (len(files[row]), files[row])):
            occurrences[row] = seen[first[row]]
            seen[first[row]] += 1
        return occurrences
