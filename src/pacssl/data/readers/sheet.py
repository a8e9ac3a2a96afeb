"""Find the header and the column of file names in a CSV, however a spreadsheet saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pacssl.data.readers.listing import reading
from pacssl.data.readers.matching import Finder
from pacssl.storage import read_text

LABEL_HEADER = re.compile(r"(labels?|class|category|target)([ _-]?(name|id))?|y", re.IGNORECASE)
DELIMITERS = ",;\t| "
SAMPLE = 200
"""Rows that decide the delimiter and the column of file names."""

Rows = list[tuple[int, dict[int, str]]]
"""The line number and the filled cells, by column, of each row that has any."""


@dataclass(frozen=True)
class Sheet:
    header: dict[int, str]
    """Empty if there is none."""
    rows: Rows
    column: int
    """That of the file names."""
    has_extensions: bool


def read_sheet(file: Path, find: Finder) -> Sheet | None:
    """None if it names no image. The right delimiter is the one that uncovers the most."""
    with reading(file):
        text = read_text(file)
        choices = [
            (score, delimiter, column)
            for delimiter in DELIMITERS
            for column, score in sorted(
                _scores(list(islice(_rows(text, delimiter), SAMPLE)), find).items()
            )
        ]
        if not choices:
            return None
        (extensions, _), delimiter, column = max(choices, key=lambda choice: choice[0])
        rows = list(_rows(text, delimiter))
    return Sheet(*_beheaded(rows, column, find), column, extensions > 0)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, dict[int, str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        row = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip()}
        if row and not row.get(0, "").startswith("# "):
            yield reader.line_num, row


def _scores(rows: Rows, find: Finder) -> dict[int, tuple[int, int]]:
    """Images named in each column. Extensions count first, as any number matches some `7.png`."""
    cells = {(at, x) for _, row in rows for at, x in row.items() if len(row) > 1 and find(x)}
    named = Counter(at for at, _ in cells)
    extensions = Counter(at for at, cell in cells if "." in cell)
    # A title breaks a tie, since pandas leaves its index without one.
    return {at: (extensions[at], named[at] + (at in rows[0][1])) for at in named}


def _beheaded(rows: Rows, column: int, find: Finder) -> tuple[dict[int, str], Rows]:
    """The header, if there is one, and the rows below it. Titles may stand above it."""
    first = next(at for at, (_, row) in enumerate(rows) if find(row.get(column, "")))
    above = [
        (at, row)
        for at, (_, row) in enumerate(rows[:first])
        if len(row) > 1 and column in row and not re.search(r"\d|\.\w+$", row[column])
    ]
    titled = [(at, row) for at, row in above if any(map(LABEL_HEADER.fullmatch, row.values()))]
    at, header = (titled or above or [(-1, {})])[-1]
    return header, rows[at + 1 :]
