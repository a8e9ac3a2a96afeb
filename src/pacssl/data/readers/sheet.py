"""Load a table, however it was saved, and find its header and its column of file names."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from pacssl.data.ceilings import check_cells
from pacssl.data.readers import parquet
from pacssl.data.readers.listing import Listing, reading
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.titles import LABEL_TITLE, titled
from pacssl.data.source import as_text
from pacssl.errors import InputError
from pacssl.storage import read_text

DELIMITERS = ",;\t| "
SAMPLE = 200
"""Rows that decide the delimiter and the column of file names."""

Rows = dict[int, list[str]]
"""The cells of each row that has any, by line number."""


@dataclass(frozen=True)
class Sheet:
    file: Path
    names: pd.Series
    """The column of file names, by line number."""
    cells: pd.DataFrame
    """The other columns, as text. One without a title is called `column 3`."""
    has_extensions: bool
    cut: pd.Series
    """The last titled cell of rows that go on beyond it, where a delimiter may have cut a text."""


def read_sheet(file: Path, listing: Listing, find: Finder) -> Sheet | None:
    """None if it names no image."""
    with reading(file):
        if file.suffix.lower() == ".parquet":
            return _of_records(file, dict(enumerate(parquet.records(file), 1)), listing, find)
        text = read_text(file)
        if file.suffix.lower() == ".jsonl":
            return _of_records(file, dict(_json_lines(text)), listing, find)
        return _of_text(file, text, find)


def _json_lines(text: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            yield number, json.loads(line.strip() or "null")
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not one JSON object ({error.msg})") from error


def _of_records(
    file: Path, given: dict[int, object], listing: Listing, find: Finder
) -> Sheet | None:
    records = {line: record for line, record in given.items() if isinstance(record, dict)}
    cells = [(key, value) for record in records.values() for key, value in record.items()]
    nested = {key for key, value in cells if isinstance(value, list | dict)}
    titles = [key for key in dict(cells) if key not in nested]
    check_cells(len(records), len(titles), file)
    rows = {line: [as_text(record.get(key)) for key in titles] for line, record in records.items()}
    if not (scores := _scores(islice(rows.values(), SAMPLE), find, least=1)):
        return None
    if not listing.label_column and (lists := titled(LABEL_TITLE, sorted(nested))):
        raise InputError(
            f"The column {lists[0]} of {file} holds lists, and an image takes one label. Choose "
            "another with `label_column`, or set `label_column: none`."
        )
    return _sheet(file, titles, rows, max(scores, key=scores.__getitem__), find)


def _of_text(file: Path, text: str, find: Finder) -> Sheet | None:
    if not (delimiter := _delimiter(text, find)):
        return None
    rows = _rows(text, delimiter)
    scores, top = _scores(islice(rows.values(), SAMPLE), find), next(iter(rows.values()))
    # A title breaks a tie, since pandas leaves its index without one.
    column = max(sorted(scores), key=lambda at: (scores[at][0], scores[at][1] + any(top[at:][:1])))

    above = {}  # title lines may stand above the header
    for line, row in rows.items():
        if find(name := "".join(row[column:][:1])):
            break
        if name and sum(map(bool, row)) > 1 and not re.search(r"\d|\.\w+$", name):
            above[line] = row
    start = max([line for line in above if titled(LABEL_TITLE, above[line])] or above, default=0)
    body = {line: row for line, row in rows.items() if line > start}
    return _sheet(file, above.get(start, []), body, column, find)


def _delimiter(text: str, find: Finder) -> str | None:
    """The sniffer is offered those that uncover the most images, as names hold commas too."""
    samples = {each: _rows(text, each, SAMPLE) for each in DELIMITERS}
    scores = {each: _scores(rows.values(), find).values() for each, rows in samples.items()}
    best = max((score for found in scores.values() for score in found), default=None)
    offered = "".join(each for each in DELIMITERS if best in scores[each])
    if len(offered) <= 1:
        return offered
    lines = io.StringIO(text.replace('"', ""), newline=None).readlines()
    naming = [lines[n - 1] for n, row in samples[offered[0]].items() if any(map(find, row))]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    return sniffer.sniff("".join(naming), offered).delimiter


def _rows(text: str, delimiter: str, most: int | None = None) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return dict(islice(((n, row) for n, row in rows if any(row) and row[0][:2] != "# "), most))


def _scores(rows: Iterable[list[str]], find: Finder, least: int = 2) -> dict[int, tuple[int, int]]:
    """Images named in each column. Extensions count first, as any number matches some `7.png`."""
    filled = (row for row in rows if sum(map(bool, row)) >= least)
    cells = {(at, cell) for row in filled for at, cell in enumerate(row) if cell and find(cell)}
    named = Counter(at for at, _ in sorted(cells))
    extensions = Counter(at for at, cell in cells if "." in cell)
    return {at: (extensions[at], named[at]) for at in named}


def _sheet(file: Path, header: list[str], rows: Rows, column: int, find: Finder) -> Sheet:
    check_cells(len(rows), max(map(len, [header, *rows.values()])), file)
    frame = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).fillna("")
    frame = frame.reindex(columns=range(max(frame.shape[1], len(header))), fill_value="")
    titles = {at: title for at, title in enumerate(header) if title}
    frame = frame[frame[column].str.casefold() != titles.get(column, "").casefold()]
    frame.columns = [
        titles[at] if at in titles and titles[at] not in header[:at] else f"column {at + 1}"
        for at in frame
    ]
    last = max(titles, default=frame.shape[1] - 1)
    cut = frame.iloc[:, last][frame.iloc[:, last + 1 :].ne("").any(axis=1)]
    names = frame.pop(frame.columns[column])
    return Sheet(file, names, frame, any("." in name and find(name) for name in names), cut)
