"""What the other columns of a prediction table reveal, beside its labels and its outputs.

They may show that the wrong column was taken for the truth, or that some rows trained the
classifier. Either would make a certificate false.
"""

import math
import re
from collections.abc import Collection, Iterator
from enum import Flag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacssl.data.image_table import GIVEN, GIVEN_TEST, TRAIN, VAL
from pacssl.data.tables.model_outputs import ModelOutputs, positive_class
from pacssl.data.tables.table import Categories, Column, Columns
from pacssl.data.tables.vocabulary import (
    FEW,
    ONES,
    PREDICTION_WORD,
    SCORE_WORD,
    SPLIT_TITLE,
    SPLIT_WORDS,
    ZEROS,
    are_numbers,
    has_word,
    is_label_title,
    is_output_title,
    split_words,
    title_matches,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

_MIN_ASSOCIATION = 0.2
"""From this Cramér's V on, a column that sorts the rows like the classes could be the classes."""
_MAX_STRAY_VALUES = 1000
"""A column of classes has at most so many values that are no class, such as typing errors."""


class Role(Flag):
    """What an unused column could hold."""

    NONE = 0
    LABELS = auto()
    PREDICTIONS = auto()
    GROUPS = auto()
    """Scores and classes are no groups, although they correlate with the errors."""


def possible_roles(title: str, column: Column, labels: Categories, outputs: ModelOutputs) -> Role:
    """Decide whether an unused column could be the labels or the predictions, or name groups."""
    class_count, either = len(outputs.classes), Role.LABELS | Role.PREDICTIONS
    if column.is_fractional and not any("." in name for name in labels.names):
        return Role.NONE if has_word(SCORE_WORD, title) or is_output_title(title) else Role.GROUPS
    if column.distinct_count > 2 * class_count + _MAX_STRAY_VALUES:
        return Role.GROUPS
    cells, predictions = column.categories, outputs.predictions
    filled, values = ~cells.is_in([""]), set(cells.names) - {""}
    if values <= SPLIT_WORDS.keys() - {*outputs.classes}:
        return Role.GROUPS
    by_title = Role.PREDICTIONS if has_word(PREDICTION_WORD, title) else Role.NONE
    if is_label_title(title):
        by_title = Role.LABELS

    holds_classes = cells.is_in({*labels.names, *outputs.classes})[filled].mean() > 0.5
    if holds_classes:
        if any(cells.equals(used)[filled].all() for used in (labels, predictions)):
            return Role.NONE
        if by_title:
            return by_title
        # Numbers, or true and false, may equal the classes by accident. Other names do not.
        holds_class_names = not are_numbers(values) and not positive_class(labels.names)
        if not cells.equals(predictions).any():  # the second most probable class
            return Role.NONE if holds_class_names else Role.GROUPS
        if holds_class_names:
            return either
    if len(values) > 2 * class_count + FEW:
        return Role.GROUPS

    # A column that the label and the prediction determine, such as `correct` or a class's number.
    pairs = labels.pair_codes(predictions)
    if len(np.unique(pairs * len(cells.names) + cells.codes)) == len(np.unique(pairs)):
        return Role.NONE if by_title else Role.GROUPS
    if by_title:
        return by_title | Role.GROUPS

    # A column that sorts the rows like the classes, under other names.
    no_errors = labels.equals(predictions).all()
    for used in (labels, predictions):
        as_many_values = 0.75 * len(used.names) <= len(values) <= 1.25 * len(used.names) + 1
        if (holds_classes or as_many_values) and (
            no_errors or _are_associated(cells.take(filled), used.take(filled))
        ):
            return either | Role.GROUPS
    return Role.GROUPS


def _are_associated(one: Categories, other: Categories) -> bool:
    """Test whether two columns depend on each other, both significantly and strongly.

    For independent columns, Pearson's χ² has about mean f and variance 2f, with f degrees of
    freedom. It must exceed f by six standard deviations, and the excess must give a Cramér's V of
    at least `_MIN_ASSOCIATION`.
    """
    count, shape = len(one.codes), (len(one.names), len(other.names))
    pairs, joint = np.unique(one.pair_codes(other), return_counts=True)
    first, second = np.divmod(pairs, shape[1])
    margins = np.bincount(one.codes)[first] * np.bincount(other.codes)[second]
    chi_squared = count * ((joint**2 / margins).sum() - 1)
    freedom = (shape[0] - 1) * (shape[1] - 1)
    significant = 6 * math.sqrt(2 * freedom)
    strong = _MIN_ASSOCIATION**2 * count * (min(shape) - 1)
    return bool(freedom and chi_squared - freedom > max(significant, strong))


def labels_follow_outputs(
    labels: Categories, outputs: ModelOutputs, file_names: Column | None
) -> bool:
    """Return whether the supposed labels look like the model's own predictions.

    They do if no row is wrong, at some threshold, although the probabilities or the class folders
    in `file_names` say that some should be.
    """
    no_errors = bool(labels.equals(outputs.predictions).all())
    if no_errors and file_names:
        parents = [["", *re.split(r"[/\\]", name)][-2] for name in file_names.texts()]
        folders = Column.from_texts(parents).categories
        if folders.is_in(labels.names).mean() > 0.5 and not folders.equals(labels).all():
            return True
    top_probability = outputs.top_probability
    if top_probability is None:
        return False
    if (top_probability == 1).all():  # the "probabilities" may be the labels in one-hot form
        return no_errors
    if outputs.probabilities is not None and len(labels.names) == len(outputs.classes) == 2:
        by_label = [outputs.probabilities[labels.codes == code, 0] for code in (0, 1)]
        low, high = sorted(by_label, key=np.mean)
        no_errors |= min(len(low), len(high)) >= FEW and low.max() <= high.min()
    expected_errors = (1 - top_probability).sum()
    return no_errors and expected_errors >= FEW


# Splits

# Where in a cell a split's word may stand. Of several matches in a cell, the last one counts.
_AS_CELL = "^(?P<word>{})$"
_AS_FOLDER = r"^(?:.*[/\\])?(?P<word>{})[/\\]"
_AS_WORD = "^(?:.*[^a-z])?(?P<word>{})(?:[^a-z]|$)"

_PARTITION_TITLE = re.compile(
    r"(.* )?(split|subset|partition|k?fold)( (id|idx|index|no|number))?|set"
    rf"|i[sn] ({'|'.join(SPLIT_WORDS)})"
)
_NO_SPLIT = -1


def find_stated_splits(
    columns: Columns, classes: Collection[str], unseen: bool
) -> np.ndarray | None:
    """Return each row's split, or None if no column says that a row is for training or validation.

    A row that names no split is taken for a training row. A column such as `fold`, whose 0, 1 and 2
    do not say which rows trained, raises an error unless all rows are `unseen` or say `test`.
    """
    for splits in _read_splits(columns, classes):
        if np.isin(splits, (TRAIN, VAL)).any():
            return np.where(splits == _NO_SPLIT, TRAIN, splits)
        unseen |= bool((splits == GIVEN_TEST).all())
    if unseen:
        return None
    for title, column in columns.items():
        partitions = _PARTITION_TITLE.fullmatch(" ".join(split_words(title)))
        if partitions and not column.is_fractional and column.distinct_count > 1:
            raise InputError(
                f"The column {title} divides the rows into {format_list(column.categories.names)}, "
                "and does not say which of them trained or tuned the classifier. Write train, val "
                "or test in its cells. If one classifier made all the predictions and has seen "
                "none of the images, set `unseen: true`."
            )
    return None


def _read_splits(columns: Columns, classes: Collection[str]) -> Iterator[np.ndarray]:
    """Yield the splits that each column states, starting with the most reliable column."""
    class_words = {word for name in classes for word in split_words(name)}
    words = [word for word in SPLIT_WORDS if word not in class_words]  # `train` may be a class

    # Columns whose title says so: `split`, or a flag such as `is_train`.
    for title, column in columns.items():
        flag = [word for word in split_words(title) if word not in ("is", "in", "set", "split")]
        if title_matches(SPLIT_TITLE, title):
            yield _extract_splits(column, _AS_WORD, SPLIT_WORDS)
        elif len(flag) == 1 and flag[0] in words and {*column.categories.names} <= ONES | ZEROS:
            flagged = GIVEN[SPLIT_WORDS[flag[0]]]
            unflagged = GIVEN_TEST if flagged == TRAIN else TRAIN
            yield np.where(column.categories.is_in(ONES), flagged, unflagged)

    # Columns whose cells say so, such as file names.
    remaining = [
        column
        for column in columns.values()
        if not column.is_fractional and column.share_matching("|".join(words))
    ]
    for place in (_AS_CELL, _AS_FOLDER, _AS_WORD):
        for column in list(remaining):
            splits = _extract_splits(column, place, words)
            in_most_rows = (splits != _NO_SPLIT).mean() > 0.5
            if in_most_rows or (place != _AS_WORD and (splits == TRAIN).any()):
                yield splits
                remaining.remove(column)


def _extract_splits(column: Column, place: str, words: Collection[str]) -> np.ndarray:
    """Return each row's split, by which of the `words` stands at the `place` in its cell."""
    pattern = place.format("|".join(words))
    matches = pc.struct_field(pc.extract_regex(pc.utf8_lower(column.cells), pattern), "word")
    splits = np.array([*(GIVEN[SPLIT_WORDS[word]] for word in words), _NO_SPLIT])
    return splits[pc.index_in(matches, pa.array(list(words))).fill_null(-1).to_numpy()]
