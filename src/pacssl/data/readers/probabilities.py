"""What a classifier said of each row, and the columns of a table that hold its probabilities."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from pacssl.data.readers.column import Categories, Columns
from pacssl.data.readers.titles import bare
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

ROUNDING = 0.05
_PAIRS = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive")]
"""Of two classes with these names, a lone probability is the second one's."""
_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_]+|\d+|.")


@dataclass(frozen=True)
class ModelOutputs:
    classes: list[str]
    predicted: np.ndarray
    """Each row's index into the classes."""
    probabilities: np.ndarray | None = None
    """A column for each class."""
    confidence: np.ndarray | None = None
    """Without those, perhaps the probability of the predicted class."""

    @classmethod
    def of_classes(cls, labels: Categories, predictions: Categories) -> Self:
        if set(labels.names).isdisjoint(predictions.names):
            raise InputError(
                f"The labels ({format_list(sorted(labels.names))}) and the predictions "
                f"({format_list(sorted(predictions.names))}) must name the same classes."
            )
        classes = sorted({*labels.names, *predictions.names})
        return cls(classes, predictions.among(classes))

    @classmethod
    def of_probabilities(
        cls,
        labels: Collection[str],
        classes: list[str],
        probabilities: np.ndarray,
        rows: np.ndarray,
    ) -> Self:
        """`rows` are the numbers by which a message calls them, from 0."""
        if len(set(classes)) < len(classes) or set(labels).isdisjoint(classes):
            raise InputError(
                f"The probabilities are those of {format_list(classes)}, and the labels are "
                f"{format_list(sorted(labels))}. Name each column after its own class."
            )
        good = (probabilities >= 0).all(axis=1) & (abs(probabilities.sum(axis=1) - 1) <= ROUNDING)
        if not good.all():
            raise InputError(
                f"The values for {format_list(classes)} in row {rows[good.argmin()] + 1:,} are not "
                "probabilities that sum to 1. Give a column for every class, and take the softmax "
                "of logits."
            )
        return cls(classes, probabilities.argmax(axis=1), probabilities)

    @classmethod
    def of_one_probability(cls, classes: list[str], name: str, probability: np.ndarray) -> Self:
        """Of the class `name`, which is one of two."""
        both = np.column_stack([probability if x == name else 1 - probability for x in classes])
        return cls(classes, both.argmax(axis=1), both)

    @property
    def predictions(self) -> Categories:
        return Categories.of(self.classes, self.predicted)

    @property
    def top_probability(self) -> np.ndarray | None:
        return self.confidence if self.probabilities is None else self.probabilities.max(axis=1)

    def agreeing(self, predictions: Categories) -> Self | None:
        """Where rounded probabilities tie, the prediction decides. Unset if it is another class."""
        assert self.probabilities is not None
        predicted = predictions.among(self.classes)
        own = self.probabilities[rows := np.arange(len(predicted)), predicted]
        if (predicted < 0).any() or (own < self.probabilities.max(axis=1)).any():
            return None
        probabilities = self.probabilities.copy()
        probabilities[rows, predicted] *= 1 + 1e-9
        return replace(self, predicted=predicted, probabilities=probabilities)

    def without(self, unwanted: Collection[str]) -> Self:
        """Less these classes, unless the classifier gives them some probability."""
        if self.probabilities is None:
            return self
        kept = self.probabilities.any(axis=0) | ~np.isin(self.classes, list(unwanted))
        if kept.all():
            return self
        classes = [name for name, keep in zip(self.classes, kept, strict=True) if keep]
        return type(self)(classes, (kept.cumsum() - 1)[self.predicted], self.probabilities[:, kept])


def columns_by_class(columns: Columns, labels: Collection[str]) -> list[dict[str, str]]:
    """Sets of titles that differ only by a class, as `p_cat` and `p_dog` do, each with its class.

    The set with most classes comes first.
    """
    spellings = {bare(name): name for name in labels} | {name: name for name in labels}
    sets: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for title in columns:
        cuts = [0, *(word.end() for word in _WORD.finditer(title[:200]))]
        for start, end in combinations(cuts, 2):
            part = title[start:end]
            loose = part[0].isalnum() and part[-1].isalnum()
            if name := spellings.get(part) or (loose and spellings.get(bare(part))):
                sets[title[:start], title[end:]][title] = name
    found: list[dict[str, str]] = []
    taken: set[str] = set()
    for prefix, suffix in sorted(sets, key=lambda ends: (-len(sets[ends]), len("".join(ends)))):
        if taken.isdisjoint(known := sets[prefix, suffix]):
            found.append(_completed(known, prefix, suffix, columns))
            taken |= found[-1].keys() if len(found[-1]) > 1 else set()
    return found


def _completed(known: dict[str, str], prefix: str, suffix: str, columns: Columns) -> dict[str, str]:
    """With the classes that label no row, if they bring each row's sum to 1."""
    alike = (title for title in columns if title.startswith(prefix) and title.endswith(suffix))
    whole = {
        title: known.get(title) or title.removeprefix(prefix).removesuffix(suffix)
        for title in alike
        if title in known or columns[title].within_unit_interval
    }
    if whole == known:
        return known
    return whole if np.allclose(matrix(columns, whole).sum(axis=1), 1, atol=ROUNDING) else known


def matrix(columns: Columns, titles: Collection[str]) -> np.ndarray:
    """A column that holds anything but numbers is NaN throughout."""
    chosen = (columns[title] for title in titles)
    return np.column_stack(
        [np.full(len(x), np.nan) if x.numbers is None else x.numbers for x in chosen]
    )


def positive_class(classes: Collection[str]) -> str | None:
    """Of two classes such as 0 and 1, the one that a lone probability is by custom for."""
    names = {name.casefold(): name for name in classes}
    return next((names[pair[1]] for pair in _PAIRS if names.keys() == set(pair)), None)
