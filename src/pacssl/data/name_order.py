"""Do files that follow each other by name look alike, as the frames of a video do?

Take the centred looks x₁, x₂, … of one class in the order of their names. If the images are
independent, the products pᵢ = xᵢ·xᵢ₊₁ are martingale differences, so Σp / √Σp² is about standard
normal (the central limit theorem for martingales; Hall and Heyde, 1980, Theorem 3.3). Centring by
the class's own mean only lowers it. The classes need not have one covariance, nor the errors of a
table be common.
"""

import math
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import count, pairwise

import numpy as np

from pacssl.data.groupings import Grouping, by_pattern
from pacssl.data.groups import captures
from pacssl.data.likeness import Vectors
from pacssl.data.name_parts import HASH, repeated, separator

DEVIATIONS = 5
ALIKE, ALIKE_ERRORS, ALIKE_IN_STREAKS = 0.45, 0.25, 0.1
"""The correlation of neighbours from which they are groups. MNIST's digits come writer by writer,
and in parts of it their looks correlate by up to 0.39, and a classifier's errors by 0.18."""
STRETCH, ALIKE_IN_STRETCH, STRETCHES = 40, 0.65, 0.05
"""Videos among other images: if 5% of all stretches of 40 neighbours correlate by 0.65."""
FEWEST_STREAKS = 12
FEWEST_BLOCKS = 8
"""Fewer would often leave a split without the two that it needs."""
_SIZES = [step * 10**power for power in range(18) for step in (10, 15, 20, 30, 50, 70)]
_MOST_ROWS, _PARTS = 50_000, 10


class NameOrder:
    """The rows in the natural order of their names; of a large data set, some long stretches."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._slash = names, separator(names)
        sample = names[:: len(names) // 100 + 1]
        hashed = captures(sample, self._native(f"(?:^|/){HASH}[-_][^/]*$"))
        self._skipped = "[0-9a-f]{8,}[-_]" if all(hashed) else ""  # as labelling tools prepend it
        keys = (
            [re.sub(self._skipped, "", name, count=1) for name in names] if all(hashed) else names
        )
        rows = _stretches(keys) if len(keys) > _MOST_ROWS else np.arange(len(keys))
        paths = [keys[row] for row in rows.tolist()]
        files = [path.rpartition(self._slash)[2] for path in paths]
        # One count may run through all folders, and one video through several classes.
        self._one_count = len(set(files)) == len(files)
        natural = [_natural(key) for key in (files if self._one_count else paths)]
        order = sorted(range(len(rows)), key=natural.__getitem__)
        self.rows, self._files = rows[order], [files[place] for place in order]

    def alike_rows(
        self, looks: Vectors, strata: np.ndarray, labels: np.ndarray, chosen: np.ndarray
    ) -> "Neighbours | None":
        """The neighbours among the `chosen` rows, if they are too alike for independent images."""
        place = np.full(len(self._names), -1)
        place[chosen] = np.arange(len(chosen))
        ordered = place[self.rows][place[self.rows] >= 0]
        by_stratum = ordered[np.argsort(strata[ordered], kind="stable")]
        found = Neighbours(
            chosen[by_stratum], np.asarray(looks.values)[by_stratum], strata[by_stratum]
        )
        products = found.products(1)
        if products.sum() <= DEVIATIONS * np.linalg.norm(products) + 1e-6:
            return None
        errors = found.looks.shape[1] == 1
        least = ALIKE_ERRORS if errors else ALIKE
        if products.mean() >= (ALIKE_IN_STREAKS if _in_streaks(labels[ordered]) else least):
            return found
        stretches = np.convolve(products, np.full(STRETCH, 1 / STRETCH), "valid")
        return found if not errors and np.mean(stretches >= ALIKE_IN_STRETCH) >= STRETCHES else None

    def blocks(self, neighbours: "Neighbours") -> Grouping | None:
        """The shortest blocks of names that leak so few alike rows that a bound's slack covers it.

        A boundary leaks about `reach` rows into another split, while the slack grows with the
        share of the rows in a block. The two balance at about two boundaries in √(reach × rows)
        rows. That is a rule of thumb, which the tests check on a classifier that learns by heart.
        """
        reach, products = neighbours.reach(), neighbours.products(1)
        allowed = products.sum() / (0.55 * math.sqrt(reach * len(self._names)))
        names = [self._names[row] for row in neighbours.rows.tolist()]
        for pattern in self._patterns():
            blocks = by_pattern(None, names, pattern)
            if blocks.count() < FEWEST_BLOCKS:
                break
            # A boundary where a clip ends separates no alike rows.
            cut = products[np.diff(blocks.codes) != 0]
            if cut.sum() + 2 * cut.std() * math.sqrt(len(cut)) <= allowed:
                return by_pattern(None, self._names, pattern)
        return None

    def _patterns(self) -> Iterator[str]:
        """Ever longer blocks: of the counter, and then of the numbers before it, as in a time."""
        numbers = [re.findall(r"\d+", file) for file in self._files]
        changes = [
            next((k for k, pair in enumerate(zip(*both, strict=False)) if pair[0] != pair[1]), 0)
            for both in pairwise(numbers)
        ]
        start = f"(?:^|/){self._skipped}(" if self._one_count else "^((?:.*/)?"
        counter = int(np.median(changes))
        for position in range(counter, -1, -1):
            before = r"[^/\d]*" + repeated(r"\d+[^/\d]+", position)
            values = [int(own[position][-18:]) for own in numbers if own[position:]]
            span = max(values, default=0) - min(values, default=0)
            for size in _SIZES if position == counter else [1, 2, 3, 5, 7, *_SIZES]:
                if size <= span:
                    yield self._native(rf"{start}{before})(?P<per{size}>\d+)[^/]*$")

    def _native(self, pattern: str) -> str:
        return pattern.replace("/", re.escape(self._slash))


class Neighbours:
    """Rows sorted by their stratum, and within it by their names."""

    def __init__(self, rows: np.ndarray, looks: np.ndarray, strata: np.ndarray) -> None:
        self.rows, self.strata = rows, strata
        self.looks = looks / np.sqrt(np.vdot(looks, looks) / max(len(looks), 1) + 1e-12)

    def products(self, lag: int) -> np.ndarray:
        """The product of each look with the one `lag` rows later, or 0 across two strata.

        The looks are scaled so that the mean of these products is their correlation.
        """
        within = self.strata[lag:] == self.strata[:-lag]
        return np.asarray(np.vecdot(self.looks[lag:], self.looks[:-lag]) * within)

    def reach(self) -> int:
        """The distance at which three quarters of the likeness are gone, to within a fifth."""
        nearest = self.products(1).sum()
        lags = (math.ceil(2 * 1.2**step) for step in count())
        return next(lag for lag in lags if self.products(lag).sum() < nearest / 4)

    def example(self) -> tuple[int, int]:
        """Two rows that follow each other, and are among the more alike."""
        place = np.argsort(products := self.products(1))[-1 - np.count_nonzero(products > 0) // 10]
        return self.rows[place], self.rows[place + 1]


def _stretches(names: Sequence[str]) -> np.ndarray:
    """About `_MOST_ROWS` rows, in `_PARTS` alphabetical ranges. Sorting all would take longer."""
    sample = sorted(
        names[row] for row in np.random.default_rng(0).integers(len(names), size=10_000)
    )
    length = max(len(sample) * _MOST_ROWS // len(names) // _PARTS, 1)
    starts = range(0, len(sample), len(sample) // _PARTS)
    edges = [sample[edge] for start in starts for edge in (start, start + length)]
    return np.flatnonzero(np.array([bisect(edges, name) for name in names]) % 2)


def _in_streaks(labels: np.ndarray) -> bool:
    """Whether the labels come in many runs that are far longer than by chance, as in clips."""
    shares = np.bincount(labels) / len(labels)
    changes, by_chance = np.count_nonzero(np.diff(labels)), (1 - shares @ shares) * len(labels)
    return bool(max(FEWEST_STREAKS, 3 * len(shares)) <= changes <= by_chance / 2)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
