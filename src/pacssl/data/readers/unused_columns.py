"""Signs that the true labels or the predictions are in other columns than those chosen."""

import math
import re
from typing import Literal, NamedTuple

import numpy as np

from pacssl.data.readers.column import Categories, Column
from pacssl.data.readers.probabilities import (
    ModelOutputs,
    positive_class,
)
from pacssl.data.readers.titles import (
    PREDICTION_WORD,
    SCORE_WORD,
    has_word,
    is_label_title,
    is_score_title,
)
from pacssl.data.tables.vocabulary import FEW, SPLIT_WORDS, are_numbers

_ASSOCIATION = 0.2
"""From this Cramér's V on, a column that sorts the rows like the classes could be the classes."""
_STRAY_VALUES = 1000
"""A column of classes has no more than so many other values, such as slips."""


class Unused(NamedTuple):
    could_be: Literal["labels", "predictions", "either"] | None = None
    may_group: bool = True
    """False for scores and classes, which say something about errors without being groups."""


def examined(title: str, column: Column, labels: Categories, outputs: ModelOutputs) -> Unused:
    predictions, count = outputs.predictions, len(outputs.classes)
    if column.fractional and not any("." in name for name in labels.names):
        return Unused(may_group=not has_word(SCORE_WORD, title) and not is_score_title(title))
    if column.distinct > 2 * count + _STRAY_VALUES:
        return Unused()
    own = column.categories
    filled, values = own.among([""]) < 0, set(own.names) - {""}
    if values <= SPLIT_WORDS.keys() - {*outputs.classes}:
        return Unused()
    role: Literal["labels", "predictions"] | None = "labels" if is_label_title(title) else None
    role = "predictions" if has_word(PREDICTION_WORD, title) else role

    if same_classes := (own.among({*labels.names, *outputs.classes})[filled] >= 0).mean() > 0.5:
        if any(own.equals(known)[filled].all() for known in (labels, predictions)):
            return Unused(may_group=False)
        # Numbers, or true and false, may be anything else.
        by_name = not are_numbers(values) and not positive_class(labels.names)
        if not role and not own.equals(predictions).any():  # the second most probable class
            return Unused(may_group=not by_name)
        if role or by_name:
            return Unused(role or "either", may_group=False)
    if len(values) > 2 * count + FEW:
        return Unused()
    pairs = labels.paired(predictions)
    if len(np.unique(pairs * len(own.names) + own.codes)) == len(np.unique(pairs)):
        return Unused(may_group=not role)  # such as `correct`, or a class's number
    if role:
        return Unused(role)
    flawless = labels.equals(predictions).all()
    for known in (labels, predictions):
        fits = same_classes or 0.75 * len(known.names) <= len(values) <= 1.25 * len(known.names) + 1
        if fits and (flawless or _associated(own.take(filled), known.take(filled))):
            return Unused("either")
    return Unused()


def _associated(one: Categories, other: Categories) -> bool:
    """By Pearson's χ² test at six standard deviations, and Cramér's V less its value by chance."""
    count, shape = len(one.codes), (len(one.names), len(other.names))
    pairs, joint = np.unique(one.paired(other), return_counts=True)
    first, second = np.divmod(pairs, shape[1])
    margins = np.bincount(one.codes)[first] * np.bincount(other.codes)[second]
    freedom = (shape[0] - 1) * (shape[1] - 1)
    excess = count * ((joint**2 / margins).sum() - 1) - freedom
    least = max(6 * math.sqrt(2 * freedom), _ASSOCIATION**2 * count * (min(shape) - 1))
    return bool(freedom and excess > least)


def follow_the_outputs(labels: Categories, outputs: ModelOutputs, files: Column | None) -> bool:
    """Whether no row is wrong, at some threshold, although something suggests errors.

    That may be the probabilities, or class folders in the names of the `files`.
    """
    flawless = bool(labels.equals(outputs.predictions).all())
    if flawless and files:
        folders = [["", *re.split(r"[/\\]", name)][-2] for name in files.texts()]
        own = Column.of(folders).categories
        if (own.among(labels.names) >= 0).mean() > 0.5 and not own.equals(labels).all():
            return True
    if (top := outputs.top_probability) is None:
        return False
    if (top == 1).all():  # they may be the labels, in one-hot form
        return flawless
    if outputs.probabilities is not None and len(labels.names) == len(outputs.classes) == 2:
        sides = [outputs.probabilities[labels.codes == code, 0] for code in (0, 1)]
        low, high = sorted(sides, key=np.mean)
        flawless |= min(len(low), len(high)) >= FEW and low.max() <= high.min()
    return flawless and (1 - top).sum() >= FEW
