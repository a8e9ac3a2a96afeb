# ruff: noqa: E501
"""The rows of a table of predictions that trained or tuned the classifier, by any column."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacssl.data.image_table import GIVEN, GIVEN_TEST, TRAIN, VAL
from pacssl.data.readers.column import Column, Columns
from pacssl.data.readers.titles import SPLIT_TITLE, titled, words
from pacssl.data.tables.vocabulary import ONES, SPLIT_WORDS, ZEROS
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

_CELL = "^(?P<word>{})$"
_FOLDER = r"^(?:.*[/\\])?(?P<word>{})[/\\]"
_WORD = "^(?:.*[^a-z])?(?P<word>{})(?:[^a-z]|$)"
"""Of several matches in a cell, the last one counts."""
_DIVIDING_TITLE = re.compile(
    r"(.* )?(split|subset|partition|k?fold)( (id|idx|index|no|number))?|set"
    rf"|i[sn] ({'|'.join(SPLIT_WORDS)})"
)


def stated_splits(columns: Columns, classes: Collection[str]) -> np.ndarray | None:
    """Each row's, if any is for training or validation. A row that names none is for training."""
    for splits in _readings(columns, classes):
        if np.isin(splits, (TRAIN, VAL)).any():
            return np.maximum(splits, TRAIN)
    return None


def refuse_unclear_splits(columns: Columns, classes: Collection[str]) -> None:
    """For a table without `stated_splits`: 0, 1 and 2 do not say which rows were for training."""
    if any((splits == GIVEN_TEST).all() for splits in _readings(columns, classes)):
        return
    for title, column in columns.items():
        divides = _DIVIDING_TITLE.fullmatch(" ".join(words(title)))
        if divides and not column.fractional and column.distinct > 1:
            raise InputError(
                f"The column {title} divides the rows into {format_list(column.categories.names)}, and "
                "does not say which of them trained or tuned the classifier. Write train, val or "
                "test in its cells. If one classifier made all the predictions and has seen none "
                "of the images, set `unseen: true`."
            )


def _readings(columns: Columns, classes: Collection[str]) -> Iterator[np.ndarray]:
    """The surest first, with −1 where a row names no split."""
    shown = {word for name in classes for word in words(name)}  # the classes may include trains
    known = [word for word in SPLIT_WORDS if word not in shown]
    for title, column in columns.items():
        own = [word for word in words(title) if word not in ("is", "in", "set", "split")]
        if titled(SPLIT_TITLE, [title]):
            yield _found(column, _WORD, SPLIT_WORDS)
        elif len(own) == 1 and own[0] in known and {*column.categories.names} <= ONES | ZEROS:
            split, marked = GIVEN[SPLIT_WORDS[own[0]]], column.categories.among(ONES) >= 0
            yield np.where(marked, split, GIVEN_TEST if split == TRAIN else TRAIN)  # `is_train`
    rest = [x for x in columns.values() if not x.fractional and x.share_matching("|".join(known))]
    for place in (_CELL, _FOLDER, _WORD):
        for column in list(rest):
            splits = _found(column, place, known)
            if (splits >= 0).mean() > 0.5 or (place != _WORD and (splits == TRAIN).any()):
                yield splits
                rest.remove(column)


def _found(column: Column, place: str, known: Collection[str]) -> np.ndarray:
    pattern = place.format("|".join(known))
    found = pc.struct_field(pc.extract_regex(pc.utf8_lower(column.cells), pattern), "word")
    numbers = np.array([*(GIVEN[SPLIT_WORDS[word]] for word in known), -1])
    return numbers[pc.index_in(found, pa.array(list(known))).fill_null(-1).to_numpy()]
