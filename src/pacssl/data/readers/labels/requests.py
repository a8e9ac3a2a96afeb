"""The table in which `pacssl label` asks for labels: its name, its columns, and how it is written.

Such a table adds to the labels that class folders or other tables give, where any other table would
replace them. It is known by its name or by its columns, so it may be renamed, or saved as .xlsx.
"""

import csv
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from pacssl.data.readers.labels.label_tables import LabelTable
from pacssl.data.tables.vocabulary import TABLE_SUFFIXES

LABEL, PICKED_BY = "label", "picked_by"
_TITLES = ("file", LABEL, "purpose", PICKED_BY)
_STEM = "requested-labels"


def is_named_like_request(file: Path) -> bool:
    """Return whether a file has the name of a table that `write_request` wrote."""
    return file.name.startswith(_STEM) and file.suffix.lower() in TABLE_SUFFIXES


def is_request(table: LabelTable) -> bool:
    """Return whether `write_request` wrote a table, whatever has been filled in since."""
    has_columns = table.columns.keys() >= {*_TITLES[1:]}
    return has_columns or (is_named_like_request(table.file) and LABEL in table.columns)


def write_request(folder: Path, picks: Iterable[tuple[str, str, str]]) -> Path:
    """Write each image's name, purpose and `picked_by` to a new file, and return its path."""
    taken = {file.stem for file in folder.glob(f"{_STEM}*")}
    stem = next(stem for number in count(1) if (stem := f"{_STEM}-{number}") not in taken)
    rows = [(_as_text(name), "", purpose, picked_by) for name, purpose, picked_by in picks]
    # Without a byte order mark, Excel garbles all characters but ASCII.
    with (path := folder / f"{stem}.csv").open("x", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([_TITLES, *rows])
    return path


def has_margin_picks(folder: Path) -> bool:
    """Return whether an unedited table in `folder` has picks by margin, wherever they lie now."""
    return any(b",fit,margin" in file.read_bytes() for file in folder.glob(f"{_STEM}*.csv"))


def _as_text(name: str) -> str:
    """Spell a path so that no spreadsheet takes it for a formula, a number or a date."""
    return name if re.fullmatch(r"\w.*\.[a-zA-Z]\w+", name) else f"./{name}"
