"""Load a table, however it was saved, as columns of text."""

import csv
import io
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from pacssl.data.safeguards import check_cells
from pacssl.utils.storage import read_text

if TYPE_CHECKING:  # slow to import, and data without a table does not need it
    import pyarrow as pa

DELIMITERS = ",;\t| "
COMMENT = "# "
SAMPLE = 200
"""Rows that decide the delimiter, the header and the column of file names."""
_CHUNK = 100_000

Lines = dict[int, list[str]]
"""The cells of each row that has any, by line number."""
Fit = Callable[[Lines], tuple[int, int]]
"""How well the first rows of one reading of a file suit the caller. Line 0 holds JSON's keys."""


@dataclass(frozen=True)
class Grid:
    """The rows that have a filled cell. No cell begins or ends with a space."""

    lines: np.ndarray
    columns: list["pa.ChunkedArray"]
    part: str = ""
    """Which sheet or entry of its file it is, if there are several."""
    titles: list[str] | None = None
    """Unset if they are among the rows, or absent."""
    lists: tuple[str, ...] = ()
    """The titles of columns that were left out, because their cells are lists."""

    @classmethod
    def of(cls, rows: Iterable[tuple[int, list[str]]], file: Path) -> Self:
        """From line numbers and cells. A short row ends in empty cells."""
        import pyarrow as pa

        lines, widths, cells, chunks = array("q"), array("q"), list[str](), []
        for line, row in rows:
            lines.append(line)
            widths.append(len(row))
            cells += row
            if len(cells) > _CHUNK:  # Python's strings take ten times the memory
                chunks.append(pa.array(cells, pa.large_string()))
                cells.clear()
        chunks.append(pa.array(cells, pa.large_string()))
        flat, sizes = pa.concat_arrays(chunks), np.array(widths)
        check_cells(len(lines), width := sizes.max(initial=0), file)
        starts = sizes.cumsum() - sizes
        taken = (flat.take(pa.array(starts + at, mask=sizes <= at)) for at in range(width))
        return cls.trimmed(np.array(lines), (pa.chunked_array([x.fill_null("")]) for x in taken))

    @classmethod
    def trimmed(cls, lines: np.ndarray, columns: Iterable["pa.ChunkedArray"]) -> Self:
        import pyarrow.compute as pc

        grid = cls(lines, [*map(pc.utf8_trim_whitespace, columns)])
        return grid.where(grid.filled())

    def rows(self, most: int | None = None) -> Lines:
        cells = zip(*(column[:most].to_pylist() for column in self.columns), strict=True)
        return dict(zip(self.lines[:most].tolist(), map(list, cells), strict=False))

    def filled(self, start: int = 0) -> np.ndarray:
        """Whether each row has a filled cell, from the column `start` on."""
        import pyarrow.compute as pc

        marks = (pc.not_equal(column, "").to_numpy() for column in self.columns[start:])
        return reduce(np.logical_or, marks, np.zeros(len(self.lines), bool))

    def where(self, kept: np.ndarray) -> Self:
        if kept.all():
            return self
        return replace(self, lines=self.lines[kept], columns=[c.filter(kept) for c in self.columns])

    def below(self, line: int, header: Sequence[str], keys: Sequence[int]) -> Self:
        """The rows under a header, with a title for each column, such as `column 3`.

        Where tables were joined the header recurs, which the columns `keys` show.
        """
        import pyarrow.compute as pc

        header = [*header, *[""] * (len(self.columns) - len(header))]
        body = self.where(self.lines > line)
        recurs = np.full(len(body.lines), bool(keys))
        for at in keys:
            if recurs.any():
                recurs &= pc.equal(pc.utf8_lower(body.columns[at]), header[at].lower()).to_numpy()
        titles: dict[str, None] = {}
        for at, title in enumerate(header):
            title = title if title and title not in titles else f"column {at + 1}"
            while title in titles:
                title += "_"
            titles[title] = None
        return replace(body.where(~recurs), titles=list(titles))


def delimited(file: Path, fit: Fit, delimiters: str = DELIMITERS) -> Grid:
    """Cells hold commas and spaces too, so the delimiter is the one whose rows fit best."""
    content = read_text(file).encode()

    def split(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader if row and row[0][:2] != COMMENT)

    def head(delimiter: str) -> Lines:
        rows = ((line, [cell.strip() for cell in row]) for line, row in split(delimiter))
        return dict(islice(((line, row) for line, row in rows if any(row)), SAMPLE))

    delimiter = max(delimiters, key=lambda delimiter: fit(head(delimiter)))
    return _regular(content, delimiter, file) or Grid.of(split(delimiter), file)


def _regular(content: bytes, delimiter: str, file: Path) -> Grid | None:
    """What `csv.reader` would give, four times as fast, if each line is a row of one width."""
    import pyarrow as pa
    from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

    # Arrow knows no comments, and no spaces before a cell.
    if delimiter == " " or COMMENT.encode() in content or b' "' in content:
        return None
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        return None
    header = content[: content.find(b"\n")].decode(errors="ignore")
    try:
        width = len(next(csv.reader([header], delimiter=delimiter)))
        check_cells(count := content.count(b"\n") + (content[-1:] != b"\n"), width, file)
        types = {str(at): pa.string() for at in range(width)}
        table = read_csv(
            pa.BufferReader(content),
            ReadOptions(use_threads=False, column_names=list(types)),
            ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            ConvertOptions(column_types=types),
        )
    except (csv.Error, pa.ArrowInvalid):
        return None
    regular = width and table.num_rows == count
    return Grid.trimmed(np.arange(1, count + 1), table.columns) if regular else None


@lru_cache(maxsize=4096)
def tidied(cell: str) -> str:
    """pandas writes class 3 as `3.0` once its column has a gap."""
    plain = unicodedata.normalize("NFC", " ".join(re.sub("[\\0\\u200b\\ufeff]", "", cell).split()))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)
