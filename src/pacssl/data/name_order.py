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
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from pacssl.data.groupings import FEWEST, MANY, Grouping, by_pattern
from pacssl.data.groups import captures
from pacssl.data.likeness import Vectors
from pacssl.data.name_parts import HASH, repeated, separator

DEVIATIONS = 5
ALIKE, ALIKE_ERRORS, ALIKE_IN_STREAKS = 0.45, 0.25, 0.1
"""The correlation of neighbours from which they are groups. MNIST's digits come writer by writer,
and in parts of it their looks correlate by up to 0.39, and a classifier's errors by 0.18."""
STRETCH, ALIKE_IN_STRETCH, STRETCHES = 40, 0.65, 0.05
"""Videos among other images show as such a share of stretches of neighbours that are this alike."""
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
        self, looks: Vectors, cells: np.ndarray, labels: np.ndarray, chosen: np.ndarray
    ) -> "Neighbours | None":
        """The neighbours among the `chosen` rows, if they are too alike for independent images."""
        place = np.full(len(self._names), -1)
        place[chosen] = np.arange(len(chosen))
        ordered = place[self.rows][place[self.rows] >= 0]
        by_cell = ordered[np.argsort(cells[ordered], kind="stable")]
        found = Neighbours(chosen[by_cell], np.asarray(looks.values)[by_cell], cells[by_cell])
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
        """Blocks of names that part so few alike rows that a bound's slack covers them.

        A boundary leaks about `reach` rows into another split, while the slack grows with the
        share of the rows in a block. The two balance at blocks of about √(reach × rows) / 2.
        """
        reach, rows = neighbours.reach(), len(self._names)
        wanted = max(2.5 * reach, math.sqrt(reach * rows) / 2)
        names = [self._names[row] for row in neighbours.rows.tolist()]
        products, usable = neighbours.products(1), None
        for pattern in self._patterns():
            blocks = by_pattern(None, names, pattern)
            if blocks.count() < (FEWEST if usable else 2):
                break
            parted = products[np.diff(blocks.codes) != 0]
            share = (parted.sum() + 2 * np.linalg.norm(parted)) / products.sum()
            if share <= 1 / (2.5 * reach) and len(names) >= reach * blocks.count():
                usable = pattern
                if share <= 1 / wanted:
                    break
        found = usable and by_pattern(None, self._names, usable)
        return replace(found, numeric=False) if found else None

    def _patterns(self) -> Iterator[str]:
        """Ever longer blocks, which drop the counter's digits and then the numbers before it."""
        numbers = [re.findall(r"\d+", file) for file in self._files]
        changes = [
            next((k for k, pair in enumerate(zip(*both, strict=False)) if pair[0] != pair[1]), 0)
            for both in pairwise(numbers)
        ]
        start = f"(?:^|/){self._skipped}(" if self._one_count else "^((?:.*/)?"
        for position in range(int(np.median(changes)), -1, -1):
            before = r"[^/\d]*" + repeated(r"\d+[^/\d]+", position)
            width = max((len(n[position]) for n in numbers if n[position:]), default=0)
            for digits in range(1, width + 1):
                # The last capture names the first block of numbers that have nothing before them.
                dropped = rf"\d{{1,{digits}}}" if digits > 1 else r"\d"
                yield self._native(rf"{start}{before}\d*?){dropped}(?:([^/\d])[^/]*)?$")

    def _native(self, pattern: str) -> str:
        return pattern.replace("/", re.escape(self._slash))


class Neighbours:
    """Rows cell by cell, each cell's in the order of their names."""

    def __init__(self, rows: np.ndarray, looks: np.ndarray, cells: np.ndarray) -> None:
        self.rows, self.cells = rows, cells
        self.looks = looks / np.sqrt(np.vdot(looks, looks) / max(len(looks), 1) + 1e-12)

    def products(self, lag: int) -> np.ndarray:
        """Of each look with the one so many rows on, or 0 in another cell: its mean correlates."""
        within = self.cells[lag:] == self.cells[:-lag]
        return np.asarray(np.vecdot(self.looks[lag:], self.looks[:-lag]) * within)

    def reach(self) -> int:
        """The least power of two at whose distance three quarters of the likeness are gone."""
        nearest = self.products(1).sum()
        return next(2**k for k in count(1) if self.products(2**k).sum() < nearest / 4)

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
    """Whether the classes take many turns, each far longer than by chance, as clips make them."""
    shares = np.bincount(labels) / len(labels)
    turns, by_chance = np.count_nonzero(np.diff(labels)), (1 - shares @ shares) * len(labels)
    return bool(max(MANY, 3 * len(shares)) <= turns <= by_chance / 2)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
