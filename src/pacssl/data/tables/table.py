"""A table of text cells, whatever file it came from, and its columns read as classes or numbers.

The cells stay in Arrow arrays, so that a million rows need no loop in Python and little memory.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacssl.data.safeguards import check_cells
from pacssl.data.tables.vocabulary import tidy_cell

HEAD_ROWS = 200
"""So many rows at the top decide the delimiter, the header and the column of file names."""

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

RowsByLine = dict[int, list[str]]
"""The cells of some rows, by their line number in the file."""
HeadScore = Callable[[RowsByLine], tuple[int, int]]
"""Rates one way to read a file by its first rows; higher is better. Line 0 holds JSON's keys."""


@dataclass(frozen=True)
class Categories:
    """A column of class names, stored as a list of the distinct names and a code for each row."""

    names: list[str]
    """Each occurs in at least one row."""
    codes: np.ndarray
    """Each row's index into `names`."""

    @classmethod
    def from_codes(cls, names: Sequence[str], codes: np.ndarray) -> Self:
        """Make categories from names that may repeat, or occur in no row."""
        distinct: dict[str, int] = {}
        new_codes = np.zeros(len(names), np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            new_codes[code] = distinct.setdefault(names[code], len(distinct))
        return cls(list(distinct), new_codes[codes])

    def take(self, rows: np.ndarray) -> Self:
        """Return the categories of these rows, given as indices or as a boolean mask."""
        return self.from_codes(self.names, self.codes[rows])

    def index_in(self, classes: Iterable[str]) -> np.ndarray:
        """Return each row's index into `classes`, or −1 if its name is not among them."""
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers.get(name, -1) for name in self.names], np.int64)[self.codes]

    def is_in(self, classes: Iterable[str]) -> np.ndarray:
        """Return for each row whether its name is among `classes`."""
        return self.index_in(classes) >= 0

    def equals(self, other: "Categories") -> np.ndarray:
        """Return for each row whether both columns have the same name there."""
        return np.asarray(self.index_in(other.names) == other.codes)

    def pair_codes(self, other: "Categories") -> np.ndarray:
        """Return for each row a number that identifies its pair of names in the two columns."""
        return self.codes * len(other.names) + other.codes

    def counts(self) -> dict[str, int]:
        """Return the number of rows with each name."""
        return dict(zip(self.names, np.bincount(self.codes).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Column:
    """A column of text cells, which converts itself to classes or to numbers on demand."""

    cells: pa.ChunkedArray

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Self:
        """Make a column from Python strings."""
        return cls(pa.chunked_array([texts], pa.string()))

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: np.ndarray) -> Self:
        """Return the column with only these rows, whose indices must increase."""
        return self if len(rows) == len(self) else type(self)(self.cells.take(rows))

    def texts(self) -> list[str]:
        """Return the cells as Python strings."""
        return self.cells.to_numpy().tolist()

    def is_filled(self) -> np.ndarray:
        """Return for each row whether its cell is not empty."""
        return pc.not_equal(self.cells, "").to_numpy()

    def share_matching(self, pattern: str) -> float:
        """Return the share of the cells that contain a regular expression, in either case."""
        return float(pc.match_substring_regex(self.cells, f"(?i){pattern}").to_numpy().mean())

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.cells).combine_chunks()

    @property
    def distinct_count(self) -> int:
        """The number of distinct cells."""
        return len(self._encoded.dictionary)

    @cached_property
    def categories(self) -> Categories:
        """The cells as class names, after `tidy_cell`."""
        names = [tidy_cell(cell) for cell in self._encoded.dictionary.to_pylist()]
        return Categories.from_codes(names, self._encoded.indices.to_numpy())

    @cached_property
    def numbers(self) -> np.ndarray:
        """The cells as floats. NaN for a cell without a number, and throughout a column of text."""
        if np.isnan(_parse_numbers(self.cells[:HEAD_ROWS])).all():
            return np.broadcast_to(np.nan, len(self))
        return _parse_numbers(self.cells)

    @cached_property
    def is_fractional(self) -> bool:
        """Whether most cells hold numbers, and some of these are not whole."""
        if np.isnan(self.numbers).mean() > 0.5:
            return False
        return bool((self.numbers > np.floor(self.numbers)).any())

    @property
    def is_in_unit_interval(self) -> bool:
        """Whether every cell holds a number from 0 to 1."""
        return bool((abs(self.numbers - 0.5) <= 0.5).all())


Columns = Mapping[str, Column]
"""Columns by their titles."""


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a CSV file, a sheet, a JSON entry or a Parquet file, as text.

    Empty rows are left out, and no cell begins or ends with a space. In a CSV file or a sheet the
    header is at first a row like any other: the caller finds it, and then calls `below_header`.
    """

    lines: np.ndarray
    """The line number of each row in its file, from 1."""
    columns: list[Column]
    titles: list[str] = field(default_factory=list)
    """A title for each column. Empty while the header is among the rows, or if there is none."""
    sheet: str = ""
    """The name of the sheet or of the JSON entry, if the file holds several."""
    list_titles: tuple[str, ...] = ()
    """The titles of the columns that were left out because their cells are lists."""

    @classmethod
    def from_columns(cls, lines: np.ndarray, columns: Iterable[pa.ChunkedArray]) -> Self:
        """Make a table from Arrow arrays of text."""
        table = cls(lines, [Column(pc.utf8_trim_whitespace(cells)) for cells in columns])
        return table.select(table.has_filled_cell())

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, list[str]]], file: Path) -> Self:
        """Make a table from pairs of a line number and its cells. Short rows are padded."""
        lines, row_widths = array("q"), array("q")
        chunks, pending = [], list[str]()
        for line, row in rows:
            lines.append(line)
            row_widths.append(len(row))
            pending += row
            if len(pending) > 100_000:  # Python's strings take ten times the memory
                chunks.append(pa.array(pending, pa.large_string()))
                pending.clear()
        chunks.append(pa.array(pending, pa.large_string()))
        cells, widths = pa.concat_arrays(chunks), np.array(row_widths)
        width = widths.max(initial=0)
        check_cells(len(lines), width, file)
        row_starts = widths.cumsum() - widths

        def column(index: int) -> pa.ChunkedArray:
            positions = pa.array(row_starts + index, mask=widths <= index)
            return pa.chunked_array([cells.take(positions).fill_null("")])

        return cls.from_columns(np.array(lines), map(column, range(width)))

    def __len__(self) -> int:
        return len(self.lines)

    def head(self, limit: int = HEAD_ROWS) -> RowsByLine:
        """Return the rows at the top, among which the header is looked for, as Python strings."""
        cells = zip(*(column.cells[:limit].to_pylist() for column in self.columns), strict=True)
        return dict(zip(self.lines[:limit].tolist(), map(list, cells), strict=False))

    def by_title(self) -> dict[str, Column]:
        """Return the columns by their titles."""
        return dict(zip(self.titles, self.columns, strict=True))

    def has_filled_cell(self, first_column: int = 0) -> np.ndarray:
        """Return for each row whether it has a filled cell in `first_column` or to its right."""
        filled = np.zeros(len(self), bool)
        for column in self.columns[first_column:]:
            filled |= column.is_filled()
        return filled

    def overlong_lines(self, header: Sequence[str]) -> np.ndarray:
        """Return the lines with cells beyond the last title, where a delimiter may have cut one."""
        titled = [index for index, title in enumerate(header) if title]
        return self.lines[self.has_filled_cell(titled[-1] + 1)] if titled else self.lines[:0]

    def select(self, kept: np.ndarray) -> Self:
        """Return the rows where the boolean array `kept` is true."""
        if kept.all():
            return self
        columns = [Column(column.cells.filter(kept)) for column in self.columns]
        return replace(self, lines=self.lines[kept], columns=columns)

    def below_header(self, line: int, header: Sequence[str], key_columns: Sequence[int]) -> Self:
        """Return the rows below the header on `line`, with a distinct title for each column.

        A column whose title is missing or taken is called like `column 3`. Where several tables
        were concatenated the header recurs, so rows that repeat it in `key_columns` are dropped.
        """
        header = [*header, *[""] * (len(self.columns) - len(header))]
        body = self.select(self.lines > line)
        repeats_header = np.full(len(body), bool(key_columns))
        for index in key_columns:
            if repeats_header.any():
                cells = pc.utf8_lower(body.columns[index].cells)
                repeats_header &= pc.equal(cells, header[index].lower()).to_numpy()
        titles: dict[str, None] = {}  # an ordered set
        for number, title in enumerate(header, 1):
            if not title or title in titles:
                title = f"column {number}"
            while title in titles:
                title += "_"
            titles[title] = None
        return replace(body.select(~repeats_header), titles=list(titles))


def _parse_numbers(cells: pa.ChunkedArray) -> np.ndarray:
    """Parse numbers, also with decimal commas or percent signs. Other text becomes NaN."""
    with suppress(pa.ArrowInvalid):
        pc.cast(cells[:HEAD_ROWS], pa.float64())  # a cast of all rows is slow to fail
        return pc.cast(cells, pa.float64()).to_numpy()
    cells = pc.utf8_normalize(cells, "NFKC")
    plain = pc.utf8_rtrim(pc.replace_substring(cells, ",", "."), "% ")
    plain = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, "nan")
    scales = np.where(pc.ends_with(cells, "%").to_numpy(), 100, 1)
    return pc.cast(plain, pa.float64()).to_numpy() / scales
