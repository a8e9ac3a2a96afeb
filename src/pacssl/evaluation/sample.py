"""The sample that is measured: its rows, its independent units, and how the pilot divides it.

This module needs NumPy alone, so that planning can use it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pacssl.evaluation.scores import Scores

# The most that the pilot reads of a large prior split.
MAX_PROBE_IMAGES = 100_000  # to fit the classifier
MAX_MAP_IMAGES = 20_000  # to fit the linear maps on the embedding
MAX_VALIDATION_UNITS = 3_000
MAX_PIVOT_UNITS = 1_000
MAX_REFERENCE_ROWS = 4_096  # to compare new images with
MAX_HEAD_IMAGES = 5_000  # to fit the probe from which a fine-tuned classifier starts

FOLDS = 4
"""The validation units are the last of this many parts of the prior split."""
PILOT_REPEATS = (1, 4)
"""The numbers of passes that a term averages: 1 for a posterior, and by default 4 otherwise."""


@dataclass(frozen=True)
class Units:
    """The independent units of a sample. Unit i is the rows from `edges[i]` up to `edges[i + 1]`.

    A slice keeps the row numbers of the whole sample.
    """

    edges: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray) -> "Units":
        """Make a unit of each run of consecutive rows that have the same group number."""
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
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    def containing(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of the unit that each row belongs to."""
        return self.edges.searchsorted(rows, "right") - 1

    def pick(self, fractions: np.ndarray) -> np.ndarray:
        """Return one row of each unit, at the given position in [0, 1) within that unit."""
        return self.edges[:-1] + (fractions * self.sizes).astype(int)

    def batches(self, size: int) -> Iterator["Units"]:
        """Yield batches of `size` units in the stored (shuffled) order, without the remainder."""
        return (self[start : start + size] for start in range(0, len(self) - size + 1, size))


@dataclass(frozen=True)
class Sample:
    """What a measurement knows about the images of one split, apart from their pixels."""

    units: Units
    labels: np.ndarray
    """The class number of each row. A number past the pilot's classes is an unknown class."""
    forced_errors: np.ndarray
    """Whether each row counts against every claim, whatever the model makes of it."""
    whole_groups: bool
    """Whether a unit is a group whose images all count, or a set of copies of which one does."""
    seed: int
    """Seeds every random choice that is made on this sample: picks, views and weight draws."""
    features: Callable[[np.ndarray], np.ndarray] | None = None
    """Maps rows to a fixed encoder's features of their clean images. A classifier needs it."""
    for_pilot: bool = False
    """Whether a pilot is being fitted on it. The functions that fit one set this."""

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        groups: np.ndarray | None = None,
        forced_errors: np.ndarray | None = None,
        *,
        whole_groups: bool = False,
        seed: int = 0,
        features: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> "Sample":
        """Make a sample from arrays with one entry for each row.

        The rows of a group must be consecutive. Without `groups`, each row is a unit of its own.
        """
        units = Units.of(np.arange(len(labels)) if groups is None else groups)
        if groups is not None and len(units) != len(np.unique(groups)):
            # Each part of a scattered group would count as an independent unit.
            raise ValueError("The rows of each group must be consecutive.")
        if forced_errors is None:
            forced_errors = np.zeros(len(labels), bool)
        return cls(units, labels, forced_errors, whole_groups, seed, features)

    def counted_rows(self) -> np.ndarray:
        """Return the rows whose clean images a bound counts.

        The pick among copies is part of the sample, so it is the same in every pass. A pilot picks
        by other random numbers, since the proofs take it to be independent of a bound's sample.
        """
        if self.whole_groups:
            return self.units.rows
        random = np.random.default_rng([self.seed, 4 if self.for_pilot else 1])
        return self.units.pick(random.random(len(self.units)))

    def scores(self, rows: np.ndarray, logits: np.ndarray) -> Scores:
        """Combine a classifier's logits of these rows with their labels and units."""
        labels = np.where(self.labels[rows] < logits.shape[1], self.labels[rows], -1)
        counted = np.isin(rows, self.counted_rows())
        return Scores(
            logits, labels, self.units.containing(rows), counted, self.forced_errors[rows]
        )


def last_fold(units: Units) -> Units:
    """Return the last units of the prior split, on which probes are validated."""
    affordable = max(MAX_MAP_IMAGES * len(units) // len(units.rows), 2)  # few, if groups are large
    count = min(len(units) // FOLDS, MAX_VALIDATION_UNITS, affordable)
    return units[-max(count, 1) :]


def finetuning_images(units: Units) -> int:
    """Return how many of the prior split's first rows train a network: all but the last fold."""
    return int(last_fold(units).edges[0])


def fitting_rows(prior: Sample) -> np.ndarray:
    """Return the rows that probes are fitted on: all, unless there are very many.

    They are in ascending order, and end with the whole of the last fold.
    """
    validation = last_fold(prior.units).rows
    others = prior.units.rows[: -len(validation)]
    shuffled = np.random.default_rng([prior.seed, 2]).permutation(others)
    return np.concatenate([np.sort(shuffled[:MAX_PROBE_IMAGES]), validation])


def count_pilot_images(prior_images: int, labelled: bool) -> tuple[int, int]:
    """Return how many views, and how many clean images, the pilot encodes."""
    validation = min(prior_images // FOLDS if labelled else prior_images, MAX_VALIDATION_UNITS)
    for_centres = sum(
        2 * repeats * min(validation, MAX_VALIDATION_UNITS // repeats) for repeats in PILOT_REPEATS
    )
    views = for_centres + 2 * min(validation, MAX_PIVOT_UNITS)
    if not labelled:
        return views, 0
    fitting = prior_images - validation
    return (
        views + min(fitting, MAX_MAP_IMAGES) + validation,
        min(fitting, MAX_PROBE_IMAGES) + validation,
    )
