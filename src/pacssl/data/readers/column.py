"""A column of a large table, read as classes or as numbers without a loop over its rows."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacssl.data.tables.table import HEAD_ROWS as SAMPLE
from pacssl.data.tables.vocabulary import tidy_cell as tidied

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Categories:
    names: list[str]
    """Distinct, and each on some row."""
    codes: np.ndarray
    """Each row's index into the names."""

    @classmethod
    def of(cls, names: Sequence[str], codes: np.ndarray) -> Self:
        """From names that may repeat, or be on no row."""
        numbers: dict[str, int] = {}
        renumbered = np.zeros(len(names), np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            renumbered[code] = numbers.setdefault(names[code], len(numbers))
        return cls(list(numbers), renumbered[codes])

    def take(self, rows: np.ndarray) -> Self:
        return self.of(self.names, self.codes[rows])

    def among(self, classes: Iterable[str]) -> np.ndarray:
        """Each row's index into `classes`, or −1."""
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers.get(name, -1) for name in self.names], np.int64)[self.codes]

    def equals(self, other: "Categories") -> np.ndarray:
        return np.asarray(self.among(other.names) == other.codes)

    def paired(self, other: "Categories") -> np.ndarray:
        """A number for each row, equal where both names are."""
        return self.codes * len(other.names) + other.codes

    def counts(self) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.codes).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Column:
    cells: pa.ChunkedArray
    """Of text."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        return cls(pa.chunked_array([texts], pa.string()))

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> Self:
        """`rows` must rise."""
        return self if len(rows) == len(self) else type(self)(self.cells.take(rows))

    @cached_property
    def encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.cells).combine_chunks()

    @property
    def distinct(self) -> int:
        return len(self.encoded.dictionary)

    @cached_property
    def categories(self) -> Categories:
        names = map(tidied, self.encoded.dictionary.to_pylist())
        return Categories.of([*names], self.encoded.indices.to_numpy())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """NaN where a cell holds none. Unset for a column of text."""
        return None if np.isnan(_numbers(self.cells[:SAMPLE])).all() else _numbers(self.cells)

    @cached_property
    def fractional(self) -> bool:
        """Whether it mostly holds numbers, and some are not whole."""
        if self.numbers is None or np.isnan(self.numbers).mean() > 0.5:
            return False
        return bool((self.numbers > np.floor(self.numbers)).any())

    @property
    def within_unit_interval(self) -> bool:
        return self.numbers is not None and bool((abs(self.numbers - 0.5) <= 0.5).all())

    def share_matching(self, pattern: str) -> float:
        """Of the cells, in either case."""
        return float(pc.match_substring_regex(self.cells, f"(?i){pattern}").to_numpy().mean())

    def texts(self) -> list[str]:
        return self.cells.to_numpy().tolist()


Columns = Mapping[str, Column]
"""By their titles."""


def _numbers(cells: pa.ChunkedArray) -> np.ndarray:
    """Decimal commas and percent signs are understood."""
    with suppress(pa.ArrowInvalid):
        pc.cast(cells[:SAMPLE], pa.float64())  # a cast is slow to fail
        return pc.cast(cells, pa.float64()).to_numpy()
    cells = pc.utf8_normalize(cells, "NFKC")
    plain = pc.utf8_rtrim(pc.replace_substring(cells, ",", "."), "% ")
    plain = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, "nan")
    scales = np.where(pc.ends_with(cells, "%").to_numpy(), 100, 1)
    return pc.cast(plain, pa.float64()).to_numpy() / scales
