"""Decide which column of a table holds the labels, or stop and ask."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import median

from pacssl.data.readers.listing import Listing
from pacssl.data.readers.records import one_label
from pacssl.data.readers.table import Table, states_splits
from pacssl.data.readers.titles import (
    CAPTION_TITLE,
    LABEL_TITLE,
    LABEL_WORD,
    NONE,
    ONE_HOT,
    ORIGIN_TITLE,
    SEVERAL,
    called,
    titled,
)
from pacssl.data.source import NO_LABEL, as_text, means_unlabelled, some
from pacssl.utils.errors import InputError

Columns = dict[str, list[str]]
ONES, ZEROS = {"1", "true", "True", "TRUE"}, {"", "0", "false", "False", "FALSE"}
FEW = 10
"""So few rows do not show what kind of values a column holds."""
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def stated(table: Table, listing: Listing) -> str | None:
    """The title that a setting, the titles or a one-hot layout leave no doubt about."""
    if listing.label_column == ONE_HOT:
        return one_hot(table, listing)
    if listing.label_column:
        return called(listing.label_column, table.columns)
    if lists := [title for title in table.lists if LABEL_WORD.search(title)]:
        raise InputError(
            f"The column {lists[0]} of {table.name} holds lists, and an image takes one label. "
            f"Choose another with `label_column`, or set `label_column: {NONE}`."
        )
    titles = titled(LABEL_TITLE, table.columns)
    titles = [title for title in titles if title != called(listing.group, titles)] or titles
    if titles := titled(re.compile("label"), titles) or titles:
        return only({title: table.columns[title] for title in titles}, table)
    others = open_columns(table, listing)
    marks = _binary(others)
    rivals = [t for t in others if t not in marks and could_be_classes(t, others[t])]
    if len(marks) > 1 and not rivals and set(_ones_in_rows(marks)) == {1}:
        return one_hot(table, listing)
    return None


def unaided(table: Table, candidates: Columns) -> str | None:
    """Nothing else says what the classes are. Captions and measurements are none."""
    rest = {title: cells for title, cells in candidates.items() if not _captions(title, cells)}
    if not LABEL_WORD.search(table.file.name) and all(map(_tells_no_classes, rest.values())):
        return None
    return only(rest, table)


def holding(classes: Collection[str], candidates: Columns) -> Columns:
    """The columns that mostly hold classes known from elsewhere."""
    return {
        title: cells
        for title, cells in candidates.items()
        if sum(cell in classes for cell in cells) > len(_filled(cells)) / 2
    }


def open_columns(table: Table, listing: Listing) -> Columns:
    """The filled columns with no other job, in the rows that name an image."""
    return {
        title: named
        for title, cells in table.columns.items()
        if title != called(listing.group, table.columns) and not states_splits(title, cells)
        if any(named := [cell for cell, found in zip(cells, table.images, strict=True) if found])
    }


def only(candidates: Columns, table: Table) -> str | None:
    if len(candidates) > 1:
        raise doubt(table, candidates, "has several columns that could hold the labels")
    return next(iter(candidates), None)


def could_be_classes(title: str, cells: Iterable[str]) -> bool:
    """Its values repeat, and if they are numbers they count from about 0, unlike measurements."""
    values = _filled(cells)
    distinct = set(values)
    if titled(ORIGIN_TITLE, [title]) or not _repeats(values):
        return False
    numbers = {x.lstrip("0") or "0" for x in distinct}
    counting = {str(number) for number in range(-1, 2 * len(distinct) + 1)}
    return not are_numbers(distinct) or (numbers <= counting and bool(numbers & {"0", "1"}))


def are_numbers(values: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, values))


def one_hot(table: Table, listing: Listing) -> str | None:
    """Replace the columns of ones and zeros by one that names each row's class."""
    marks = {title: table.columns[title] for title in _binary(open_columns(table, listing))}
    if not marks:
        return None
    rows = zip(*marks.values(), strict=True)
    marked = ([t for t, cell in zip(marks, row, strict=True) if cell in ONES] for row in rows)
    table.columns[ONE_HOT] = [as_text(one_label(titles)) for titles in marked]
    for title in marks:
        del table.columns[title]
    return ONE_HOT


def blanks(
    counts: Counter[str], table: str, kept: Collection[str], excluded: Collection[str]
) -> set[str]:
    """The cells that mean no label. `NA` may as well be North America, and `-` a test's result."""
    found = {x for x in counts if x in NO_LABEL or means_unlabelled(x)} - set(kept)
    classes = counts.keys() - found - {SEVERAL}
    if are_numbers(classes):
        return found
    typical = sum(counts[name] for name in classes) / len(classes)
    for mark in sorted(found & {*NO_LABEL} - {"", "#N/A", *excluded}):
        alike = not mark.islower() and {_form(name) for name in classes} == {_form(mark)}
        if alike or counts[mark] >= max(5, typical / 2):
            raise InputError(
                f"{table} gives {counts[mark]:,} of its {counts.total():,} rows the label {mark}. "
                f"If that is a class like {some(sorted(classes), 3)}, set `keep_labels: {mark}`. "
                f"If it means no label, set `exclude_labels: {mark}`."
            )
    return found


def doubt(table: Table, candidates: Columns, fault: str, more: str = "") -> InputError:
    marks = _binary(candidates)
    if len(marks) > 1 and median(_ones_in_rows(marks)) <= 1:
        more += f" If a 1 marks each image's class, set `label_column: {ONE_HOT}`."
    return InputError(
        f"{table.name} {fault} ({some(list(candidates), 20)}). Choose one with `label_column`, "
        f"or set `label_column: {NONE}` to do without labels.{more}"
    )


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell not in NO_LABEL]


def _repeats(cells: Iterable[str]) -> bool:
    return 2 <= len(set(values := _filled(cells))) <= len(values) / 2


def _tells_no_classes(cells: list[str]) -> bool:
    distinct = set(cells)
    singular = len(distinct) == 1 or len(distinct) > 0.9 * len(cells) or are_numbers(distinct)
    return len(cells) >= FEW and singular and not _repeats(cells)


def _captions(title: str, cells: list[str]) -> bool:
    texts = _filled(cells)
    wordy = len(texts) >= FEW and median(text.count(" ") for text in texts) >= 3
    return bool(wordy or titled(CAPTION_TITLE, [title])) and not _repeats(texts)


def _binary(columns: Columns) -> Columns:
    return {title: cells for title, cells in columns.items() if set(cells) <= ONES | ZEROS}


def _ones_in_rows(marks: Columns) -> list[int]:
    return [sum(cell in ONES for cell in row) for row in zip(*marks.values(), strict=True)]


def _form(name: str) -> tuple[tuple[bool, bool], ...]:
    return tuple((letter.isalnum(), letter.isupper()) for letter in name)
