"""A test of autocorrelation: do files that follow each other by name look alike, as frames do?

Take the centred looks x₁, x₂, … of one class in the order of their names. If the images are
independent, the lag-1 products pᵢ = xᵢ·xᵢ₊₁ are martingale differences, so the self-normalised sum
Σp / √Σp² is about standard normal (the central limit theorem for martingales; Hall and Heyde, 1980,
Theorem 3.3). Centring by the class's sample mean only lowers it. The classes need not have the same
covariance, and the errors in a table of predictions may be rare.

If the test finds dependence, the remedy is to group the files in blocks of consecutive numbers.
"""

import math
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import count, pairwise

import numpy as np

from pacssl.data.groups import capture_groups
from pacssl.data.hidden_groups.groupings import (
    HASH,
    Grouping,
    group_by_pattern,
    path_separator,
    repeat_pattern,
)
from pacssl.data.hidden_groups.intraclass import CentredVectors

MIN_Z_SCORE = 5
"""The self-normalised sum must exceed this."""

# A significant autocorrelation must also be this large. MNIST's digits come writer by writer, and
# in parts of it their looks correlate by up to 0.39, and a classifier's errors by 0.18.
MIN_LOOK_CORRELATION = 0.45
MIN_ERROR_CORRELATION = 0.25
MIN_CORRELATION_IN_RUNS = 0.1
"""The threshold if the labels come in long runs too, as they do in one clip after another."""
MIN_RUNS = 12

# Videos among independent photos show as windows of neighbours that are highly correlated.
WINDOW = 40
MIN_WINDOW_CORRELATION = 0.65
MIN_SHARE_OF_WINDOWS = 0.05

MIN_BLOCKS = 8
"""Fewer blocks would often leave a split without the two units that it needs."""
_BLOCK_SIZES = [step * 10**power for power in range(18) for step in (10, 15, 20, 30, 50, 70)]
_MAX_ROWS, _RANGES = 50_000, 10


class Series:
    """The looks of some rows, sorted by stratum and within each stratum by name."""

    def __init__(self, rows: np.ndarray, looks: np.ndarray, strata: np.ndarray) -> None:
        self.rows, self.strata = rows, strata
        self.looks = looks / np.sqrt(np.vdot(looks, looks) / max(len(looks), 1) + 1e-12)

    def lag_products(self, lag: int) -> np.ndarray:
        """Return the product of each look with the one `lag` rows later, or 0 across two strata.

        The looks are scaled so that the mean of these products is the autocorrelation.
        """
        within = self.strata[lag:] == self.strata[:-lag]
        return np.asarray(np.vecdot(self.looks[lag:], self.looks[:-lag]) * within)

    def correlation_length(self) -> int:
        """Return the lag at which the autocorrelation has fallen to a quarter, to within 20%."""
        nearest = self.lag_products(1).sum()
        lags = (math.ceil(2 * 1.2**step) for step in count())
        return next(lag for lag in lags if self.lag_products(lag).sum() < nearest / 4)

    def example_pair(self) -> tuple[int, int]:
        """Return two rows that follow each other, and are more alike than most such rows."""
        products = self.lag_products(1)
        place = np.argsort(products)[-1 - np.count_nonzero(products > 0) // 10]
        return self.rows[place], self.rows[place + 1]


class NameOrder:
    """The rows in the natural order of their names, in which `2.png` precedes `10.png`.

    Of a large data set it keeps only a few long ranges, since sorting all would take too long.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._separator = names, path_separator(names)
        # Labelling tools put a hash before each file name, which would hide the order.
        hash_first = self._with_separator(f"(?:^|/){HASH}[-_][^/]*$")
        is_hashed = all(capture_groups(names[:: len(names) // 100 + 1], hash_first))
        self._hash_prefix = "[0-9a-f]{8,}[-_]" if is_hashed else ""
        if is_hashed:
            names = [re.sub(self._hash_prefix, "", name, count=1) for name in names]

        rows = _sample_ranges(names) if len(names) > _MAX_ROWS else np.arange(len(names))
        paths = [names[row] for row in rows.tolist()]
        files = [path.rpartition(self._separator)[2] for path in paths]
        # One counter may run through all folders, and one video through several classes.
        self._ignores_folders = len(set(files)) == len(files)
        keys = [_natural_key(name) for name in (files if self._ignores_folders else paths)]
        order = sorted(range(len(rows)), key=keys.__getitem__)
        self._rows, self._files = rows[order], [files[place] for place in order]

    def find_dependence(
        self, rows: np.ndarray, looks: CentredVectors, strata: np.ndarray, labels: np.ndarray
    ) -> Series | None:
        """Return `rows` as a series if neighbours in it are too alike for independent images.

        `looks`, `strata` and `labels` have an entry for each of `rows`.
        """
        places = np.full(len(self._names), -1)
        places[rows] = np.arange(len(rows))
        by_name = places[self._rows][places[self._rows] >= 0]
        order = by_name[np.argsort(strata[by_name], kind="stable")]
        series = Series(rows[order], np.asarray(looks.values)[order], strata[order])
        products = series.lag_products(1)
        if products.sum() <= MIN_Z_SCORE * np.linalg.norm(products) + 1e-6:
            return None

        are_errors = series.looks.shape[1] == 1
        threshold = MIN_ERROR_CORRELATION if are_errors else MIN_LOOK_CORRELATION
        if _come_in_runs(labels[by_name]):
            threshold = MIN_CORRELATION_IN_RUNS
        if products.mean() >= threshold:
            return series
        windows = np.convolve(products, np.full(WINDOW, 1 / WINDOW), "valid")
        has_videos = np.mean(windows >= MIN_WINDOW_CORRELATION) >= MIN_SHARE_OF_WINDOWS
        return series if has_videos and not are_errors else None

    def propose_blocks(self, series: Series) -> Grouping | None:
        """Return the shortest blocks of names that leak no more than a bound's slack covers.

        With a correlation length L, each boundary between blocks leaks about L similar rows into
        another split, while the slack grows with the share of the n rows that a block holds. The
        two balance at about two boundaries in √(L·n) rows. This is a rule of thumb, which the
        tests check on a classifier that memorises its training images.
        """
        length, products = series.correlation_length(), series.lag_products(1)
        allowed = products.sum() / (0.55 * math.sqrt(length * len(self._names)))
        names = [self._names[row] for row in series.rows.tolist()]
        for pattern in self._block_patterns():
            blocks = group_by_pattern(None, names, pattern)
            if blocks.count_values() < MIN_BLOCKS:
                break
            # Measure the leak, since a boundary at the end of a clip separates no similar rows.
            across = products[np.diff(blocks.codes) != 0]
            if across.sum() + 2 * across.std() * math.sqrt(len(across)) <= allowed:
                return group_by_pattern(None, self._names, pattern)
        return None

    def _block_patterns(self) -> Iterator[str]:
        """Yield patterns for ever longer blocks.

        They divide the number that counts the files, and then the numbers before it, as with the
        seconds, minutes and hours of a time.
        """
        numbers = [re.findall(r"\d+", file) for file in self._files]
        counter = int(np.median([_first_difference(*pair) for pair in pairwise(numbers)]))
        start = f"(?:^|/){self._hash_prefix}(" if self._ignores_folders else "^((?:.*/)?"
        for position in range(counter, -1, -1):
            before = r"[^/\d]*" + repeat_pattern(r"\d+[^/\d]+", position)
            values = [int(found[position][-18:]) for found in numbers if len(found) > position]
            span = max(values, default=0) - min(values, default=0)
            for size in _BLOCK_SIZES if position == counter else [1, 2, 3, 5, 7, *_BLOCK_SIZES]:
                if size <= span:
                    yield self._with_separator(rf"{start}{before})(?P<per{size}>\d+)[^/]*$")

    def _with_separator(self, pattern: str) -> str:
        return pattern.replace("/", re.escape(self._separator))


def _first_difference(first: list[str], second: list[str]) -> int:
    """Return the first position at which two lists differ, or 0 if one begins with the other."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (one, other) in pairs if one != other), 0)


def _sample_ranges(names: Sequence[str]) -> np.ndarray:
    """Return about `_MAX_ROWS` rows whose names lie in `_RANGES` alphabetical ranges."""
    rows = np.random.default_rng(0).integers(len(names), size=10_000)
    sample = sorted(names[row] for row in rows)
    length = max(len(sample) * _MAX_ROWS // len(names) // _RANGES, 1)
    starts = range(0, len(sample), len(sample) // _RANGES)
    edges = [sample[edge] for start in starts for edge in (start, start + length)]
    return np.flatnonzero(np.array([bisect(edges, name) for name in names]) % 2)


def _come_in_runs(labels: np.ndarray) -> bool:
    """Tell whether labels form many runs, but at most half as many as in a random order.

    A few runs only mean that the files are sorted by class.
    """
    shares = np.bincount(labels) / len(labels)
    changes = np.count_nonzero(np.diff(labels))
    expected = (1 - shares @ shares) * len(labels)
    return bool(max(MIN_RUNS, 3 * len(shares)) <= changes <= expected / 2)


def _natural_key(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
