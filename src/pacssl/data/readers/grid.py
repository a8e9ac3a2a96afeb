"""Load a table, however it was saved, as rows of text."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pacssl.data.ceilings import check_cells
from pacssl.data.readers.listing import WORKBOOK_SUFFIXES, reading, refuse_special
from pacssl.data.readers.matching import Finder
from pacssl.data.source import as_text
from pacssl.errors import InputError
from pacssl.storage import read_text

DELIMITERS = ",;\t| "
SAMPLE = 200
"""Rows that decide the delimiter and the column of file names."""

Rows = dict[int, list[str]]
"""The cells of each row that has any, by line number."""


@dataclass(frozen=True)
class Grid:
    rows: Rows
    part: str = ""
    """Which sheet or entry of its file it is, if there are several."""
    titles: list[str] | None = None
    """Unset if they are among the rows, or absent."""
    lists: tuple[str, ...] = ()
    """The titles of columns that were left out, because their cells are lists."""


def read_rows(file: Path) -> Rows:
    """Of a text table or a workbook with one sheet, whose rows need not name images."""
    with reading(file):
        refuse_special(file)
        if file.suffix.lower() not in WORKBOOK_SUFFIXES:
            rows = _split_best(file, DELIMITERS.strip(" "), _evenness)
        elif len(filled := [grid for grid in sheets(file) if grid.rows]) > 1:
            raise InputError(f"{file} has several sheets. Save the one that you mean by itself.")
        else:
            rows = filled[0].rows if filled else {}
    check_cells(len(rows), max(map(len, rows.values()), default=0), file)
    return rows


def delimited(file: Path, find: Finder) -> Grid:
    """Names hold commas and spaces too, so the delimiter is the one that uncovers most images."""

    def uncovered(rows: Rows) -> tuple[int, int]:
        return max(images_named(rows, find).values(), default=(0, 0))

    return Grid(_split_best(file, DELIMITERS, uncovered))


def sheets(file: Path) -> list[Grid]:
    from python_calamine import CalamineWorkbook

    grids = []
    merges = file.suffix.lower() != ".ods"  # for which calamine refuses the request
    with CalamineWorkbook.from_path(file) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            cells = [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or ():
                for row in cells[top + 1 : bottom + 1]:
                    row[left : left + 1] = cells[top][left : left + 1]
            part = name if len(book.sheet_names) > 1 else ""
            grids.append(Grid(_filled(enumerate(cells, 1)), part))
    return grids


def images_named(rows: Rows, find: Finder, least: int = 2) -> dict[int, tuple[int, int]]:
    """In each column. Those with an extension count first, as any number matches some `7.png`."""
    filled = (row for row in islice(rows.values(), SAMPLE) if sum(map(bool, row)) >= least)
    cells = {(at, cell) for row in filled for at, cell in enumerate(row) if cell and find(cell)}
    named = Counter(at for at, _ in sorted(cells))
    extensions = Counter(at for at, cell in cells if "." in cell)
    return {at: (extensions[at], named[at]) for at in named}


def _split_best(file: Path, delimiters: str, score: Callable[[Rows], tuple[int, int]]) -> Rows:
    text = read_text(file)

    def split(delimiter: str, most: int | None = None) -> Rows:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return _filled(((reader.line_num, row) for row in reader), most)

    return split(max(delimiters, key=lambda delimiter: score(split(delimiter, SAMPLE))))


def _evenness(rows: Rows) -> tuple[int, int]:
    """How many rows have one width, and that width."""
    widths = Counter(len(row) for row in rows.values() if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _filled(rows: Iterable[tuple[int, list[str]]], most: int | None = None) -> Rows:
    stripped = ((line, [cell.strip() for cell in row]) for line, row in rows)
    return dict(islice(((n, row) for n, row in stripped if any(row) and row[0][:2] != "# "), most))
