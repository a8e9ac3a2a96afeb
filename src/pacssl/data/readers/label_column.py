"""Decide which column of a table holds the labels, or stop and ask."""

import re
import unicodedata

import pandas as pd

from pacssl.data.readers.layout import TOP
from pacssl.data.readers.listing import Listing
from pacssl.data.readers.table import Table
from pacssl.data.readers.titles import (
    CAPTION_TITLE,
    LABEL_TITLE,
    NONE,
    ONE_HOT,
    ORIGIN_TITLE,
    SPLIT_TITLE,
    called,
    titled,
)
from pacssl.data.source import NO_LABEL, some
from pacssl.errors import InputError


def stated(table: Table, listing: Listing) -> pd.Series | None:
    """The labels that a setting, a title or a one-hot layout leaves no doubt about."""
    cells = table.sheet.cells
    if listing.label_column == ONE_HOT:
        return one_hot(table, listing)
    if listing.label_column:
        title = called(listing.label_column, cells)
        return None if title is None else tidied(cells[title])
    titles = titled(LABEL_TITLE, cells)
    titles = [title for title in titles if title != called(listing.group, cells)] or titles
    if titles := titled(re.compile("label"), titles) or titles:
        return only(cells[titles].apply(tidied), table)
    others = open_columns(table, listing)
    marks = _binary(others)
    rivals = [title for title in others if title not in marks and _could_be_classes(others[title])]
    if marks.shape[1] > 1 and not rivals and (marks.sum(axis=1) == 1).all():
        return one_hot(table, listing)
    return None


def open_columns(table: Table, listing: Listing) -> pd.DataFrame:
    """The filled columns with no other job, in the rows that name an image."""
    cells = table.sheet.cells.loc[table.found.index]
    taken = [*titled(SPLIT_TITLE, cells), called(listing.group, cells)]
    filled = [title for title in cells if title not in taken and cells[title].ne("").any()]
    return cells[filled].apply(tidied)


def only(candidates: pd.DataFrame, table: Table) -> pd.Series | None:
    if candidates.shape[1] > 1:
        raise _doubt(table, candidates, "has several columns that could hold the labels")
    return next((column for _, column in candidates.items()), None)


def holding(candidates: pd.DataFrame, classes: set[str]) -> pd.DataFrame:
    """The columns that mostly hold classes known from elsewhere."""
    known = [
        title for title, cells in candidates.items() if _filled(cells).isin(classes).mean() > 0.5
    ]
    return candidates[known]


def is_captions(column: pd.Series) -> bool:
    texts = _filled(column)
    wordy = len(texts) >= 10 and texts.str.count(" ").median() >= 3
    return bool(wordy or titled(CAPTION_TITLE, [column.name])) and texts.nunique() > len(texts) / 2


def refuse_rivals(table: Table, candidates: pd.DataFrame, folders: pd.Series) -> None:
    """Folders may be mere storage, so a column that sorts the images otherwise is their rival."""
    rivals = []
    for title, column in candidates.loc[folders.index].items():
        if (
            not titled(ORIGIN_TITLE, [title])
            and column.str.casefold().eq(folders.str.casefold()).all()
        ):
            return
        pairs = len(set(zip(column, folders, strict=True)))
        if _could_be_classes(column) and not pairs == column.nunique() == folders.nunique():
            rivals.append(title)
    if rivals:
        raise _doubt(
            table,
            candidates[rivals],
            "has columns that could hold the labels",
            f" If the folders ({some(sorted(set(folders)), 3)}) are the classes, set "
            f"`label_column: {TOP}`.",
        )


def tidied(column: pd.Series) -> pd.Series:
    """pandas writes class 3 as `3.0` once its column has a gap."""
    plain = {cell: unicodedata.normalize("NFC", " ".join(cell.split())) for cell in set(column)}
    return column.map({cell: re.sub(r"^(-?\d+)[.,]0+$", r"\1", x) for cell, x in plain.items()})


def _filled(column: pd.Series) -> pd.Series:
    return column[~column.isin(NO_LABEL)]


def _could_be_classes(column: pd.Series) -> bool:
    """Its values repeat, and if they are numbers they count from about 0, unlike measurements."""
    values = _filled(column)
    distinct = values.nunique()
    if titled(ORIGIN_TITLE, [column.name]) or not 2 <= distinct <= len(values) / 2:
        return False
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
    return bool(numbers.isna().any() or numbers.isin(range(-1, 2 * distinct + 1)).all())


def _binary(columns: pd.DataFrame) -> pd.DataFrame:
    """The columns of ones and zeros, as booleans."""
    marks = _marked(columns)
    return marks.loc[:, (marks | columns.isin(["", "0", "false", "False", "FALSE"])).all()]


def _marked(columns: pd.DataFrame) -> pd.DataFrame:
    return columns.isin(["1", "true", "True", "TRUE"])


def one_hot(table: Table, listing: Listing) -> pd.Series | None:
    if (marks := _binary(open_columns(table, listing))).empty:
        return None
    ones = _marked(table.sheet.cells[marks.columns].apply(tidied))  # of missing images too
    if (several := marks.sum(axis=1) > 1).any():
        raise InputError(
            f"Line {several.idxmax()} of {table.name} marks several classes, and an image takes "
            "one label. Choose one column with `label_column`."
        )
    return ones.idxmax(axis=1).where(ones.any(axis=1), "").rename(ONE_HOT)


def _doubt(table: Table, candidates: pd.DataFrame, fault: str, more: str = "") -> InputError:
    marks = _binary(candidates)
    if marks.shape[1] > 1 and (marks.sum(axis=1) <= 1).all():
        more += f" If a 1 marks each image's class, set `label_column: {ONE_HOT}`."
    return InputError(
        f"{table.name} {fault} ({some(list(candidates), 20)}). Choose one with `label_column`, "
        f"or set `label_column: {NONE}` to do without labels.{more}"
    )
