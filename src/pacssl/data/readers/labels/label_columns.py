"""Decide which column of one table holds the labels. Where several could, ask the user."""

import re
from collections.abc import Collection, Iterable
from itertools import compress
from statistics import median

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.labels.label_tables import LabelTable, is_split_column
from pacssl.data.tables.vocabulary import (
    FEW,
    LABEL_TITLE,
    LABEL_WORD,
    NO_COLUMN,
    NO_LABEL,
    ONE_HOT,
    ONES,
    ZEROS,
    are_numbers,
    cell_text,
    find_title,
    single_label,
    title_matches,
    titles_matching,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

TextColumns = dict[str, list[str]]
"""The cells of some columns, by title."""

ORIGIN_TITLE = re.compile(
    r"(.*[ _-])?(id|group|subject|patient|specimen|session|batch|folder|dir|directory|fold)"
)
"""The title of a column that says where an image comes from, not what it shows."""
_CAPTION_TITLE = re.compile(r"text|.*(caption|prompt|description|sentence)s?")


def find_evident_column(table: LabelTable, settings: DataSettings) -> str | None:
    """Return the column of labels if a setting, a title or a one-hot layout leaves no doubt."""
    if settings.label_column == ONE_HOT:
        return merge_one_hot_columns(table, settings)
    if settings.label_column:
        return find_title(settings.label_column, table.columns)
    for title in filter(LABEL_WORD.search, table.list_titles):
        raise InputError(
            f"The column {title} of {table.name} holds lists, and an image takes one label. "
            f"Choose another with `label_column`, or set `label_column: {NO_COLUMN}`."
        )

    if titles := titles_matching(LABEL_TITLE, table.columns):
        group = find_title(settings.group, titles)
        titles = [title for title in titles if title != group] or titles
        titles = [title for title in titles if title.casefold() == "label"] or titles
        return only_column({title: table.columns[title] for title in titles}, table)

    candidates = candidate_columns(table, settings)
    binary = _binary_columns(candidates)
    is_one_hot = len(binary) > 1 and set(_count_ones_by_row(binary)) == {1}
    others = (title for title in candidates if title not in binary)
    if is_one_hot and not any(could_be_classes(title, candidates[title]) for title in others):
        return merge_one_hot_columns(table, settings)
    return None


def find_remaining_column(table: LabelTable, candidates: TextColumns) -> str | None:
    """Return the only candidate that holds neither captions nor measurements, if there is one.

    This is for data in which nothing else says what the classes are.
    """
    rest = {title: cells for title, cells in candidates.items() if not _are_captions(title, cells)}
    if not LABEL_WORD.search(table.file.name) and all(map(_cannot_be_classes, rest.values())):
        return None
    return only_column(rest, table)


def candidate_columns(table: LabelTable, settings: DataSettings) -> TextColumns:
    """Return the columns that are not empty and name no groups or splits, in the matched rows."""
    group = find_title(settings.group, table.columns)
    candidates = {}
    for title, cells in table.columns.items():
        if title != group and not is_split_column(title, cells):
            matched = list(compress(cells, table.matches))
            if any(matched):
                candidates[title] = matched
    return candidates


def columns_holding(classes: Collection[str], candidates: TextColumns) -> TextColumns:
    """Return the candidates in which most filled cells are among these classes."""
    return {
        title: cells
        for title, cells in candidates.items()
        if sum(cell in classes for cell in cells) > len(_filled(cells)) / 2
    }


def only_column(candidates: TextColumns, table: LabelTable) -> str | None:
    """Return the title of the one candidate, or None if there is none. Several raise an error."""
    if len(candidates) > 1:
        raise doubt_error(table, candidates, "has several columns that could hold the labels")
    return next(iter(candidates), None)


def doubt_error(
    table: LabelTable, candidates: TextColumns, problem: str, hint: str = ""
) -> InputError:
    """Return the error that asks the user to choose among the candidates."""
    binary = _binary_columns(candidates)
    if len(binary) > 1 and median(_count_ones_by_row(binary)) <= 1:
        hint += f" If a 1 marks each image's class, set `label_column: {ONE_HOT}`."
    return InputError(
        f"{table.name} {problem} ({format_list(list(candidates), 20)}). Choose one with "
        f"`label_column`, or set `label_column: {NO_COLUMN}` to do without labels.{hint}"
    )


def could_be_classes(title: str, cells: Iterable[str]) -> bool:
    """Return whether a column's values repeat and, if they are numbers, count up from about 0."""
    values = _filled(cells)
    if title_matches(ORIGIN_TITLE, title) or not _repeat(values):
        return False
    distinct = set(values)
    if not are_numbers(distinct):
        return True
    numbers = {value.lstrip("0") or "0" for value in distinct}
    small_numbers = {str(number) for number in range(-1, 2 * len(distinct) + 1)}
    return numbers <= small_numbers and bool(numbers & {"0", "1"})


def merge_one_hot_columns(table: LabelTable, settings: DataSettings) -> str | None:
    """Replace the table's columns of ones and zeros by one that names each row's class.

    Return the title of the new column, or None if the table has no such columns.
    """
    classes = list(_binary_columns(candidate_columns(table, settings)))
    if not classes:
        return None
    labels = []
    for row in zip(*(table.columns.pop(name) for name in classes), strict=True):
        marked = [name for name, cell in zip(classes, row, strict=True) if cell in ONES]
        labels.append(cell_text(single_label(marked)))
    table.columns[ONE_HOT] = labels
    return ONE_HOT


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell not in NO_LABEL]


def _repeat(cells: Iterable[str]) -> bool:
    """Return whether there are several values, each in two cells or more on average."""
    values = _filled(cells)
    return 2 <= len(set(values)) <= len(values) / 2


def _cannot_be_classes(cells: list[str]) -> bool:
    """Return whether a column is clearly a constant, an identifier or a measurement."""
    if len(cells) < FEW or _repeat(cells):
        return False
    distinct = set(cells)
    return len(distinct) == 1 or len(distinct) > 0.9 * len(cells) or are_numbers(distinct)


def _are_captions(title: str, cells: list[str]) -> bool:
    texts = _filled(cells)
    are_sentences = len(texts) >= FEW and median(text.count(" ") for text in texts) >= 3
    return (are_sentences or title_matches(_CAPTION_TITLE, title)) and not _repeat(texts)


def _binary_columns(columns: TextColumns) -> TextColumns:
    return {title: cells for title, cells in columns.items() if set(cells) <= ONES | ZEROS}


def _count_ones_by_row(columns: TextColumns) -> list[int]:
    return [sum(cell in ONES for cell in row) for row in zip(*columns.values(), strict=True)]
