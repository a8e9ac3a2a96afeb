"""A classifier's outputs for each row of a table, and the search for the columns that hold them.

The outputs take one of four forms: predicted classes, those with a confidence, a probability for
each class, or the probability of one of two classes.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations, compress
from typing import Self

import numpy as np

from pacssl.data.tables.table import Categories, Columns
from pacssl.data.tables.vocabulary import (
    FEW,
    PREDICTION_WORD,
    are_numbers,
    has_word,
    is_output_title,
    loose_spelling,
    split_words,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

NEEDED_COLUMNS = (
    "It needs the columns `label` and `prediction`, or `label` and each class's probability. Name "
    "other columns with `--label-column` and `--prediction-column`."
)
"""The end of each message about a table that lacks its labels or its predictions."""

_ROUNDING = 0.05
"""How far rounding may have moved a probability, or the sum of a row's probabilities."""
_NEGATIVE_TO_POSITIVE = {"0": "1", "-1": "1", "false": "true", "no": "yes", "negative": "positive"}
_TITLE_PIECE = re.compile(r"[A-Z]?[a-z]+|[^\W\d_]+|\d+|.")

_Scores = dict[str, np.ndarray]
"""Columns of numbers from 0 to 1, by title."""
_TitleFamily = dict[str, str]
"""Titles that differ only by a class, as `p_cat` and `p_dog` do, each with its class."""


@dataclass(frozen=True)
class ModelOutputs:
    """What a classifier gave for each row, and which columns that was read from."""

    classes: list[str]
    predicted: np.ndarray
    """Each row's index into `classes`."""
    probabilities: np.ndarray | None = None
    """A matrix with a column for each class."""
    confidence: np.ndarray | None = None
    """The probability of the predicted class, if the table gives no other."""
    titles: tuple[str, ...] = ()
    """The columns that the outputs come from."""
    description: str = ""
    """Those columns in words, for messages."""
    has_class_column: bool = False
    """Whether one of those columns holds the predicted classes."""
    unusable: str = ""
    """Why columns that are titled like probabilities could not be used, if there are any."""

    @classmethod
    def from_classes(cls, labels: Categories, predictions: Categories) -> Self:
        """Make outputs from predicted classes, at least one of which must also be a label."""
        if set(labels.names).isdisjoint(predictions.names):
            raise InputError(
                f"The labels ({format_list(sorted(labels.names))}) and the predictions "
                f"({format_list(sorted(predictions.names))}) must name the same classes."
            )
        classes = sorted({*labels.names, *predictions.names})
        return cls(classes, predictions.index_in(classes))

    @classmethod
    def from_probabilities(
        cls, labels: Categories, classes: list[str], probabilities: np.ndarray, rows: np.ndarray
    ) -> Self:
        """Make outputs from a matrix of probabilities. `rows` are its rows' places in the file."""
        if len(set(classes)) < len(classes) or set(labels.names).isdisjoint(classes):
            raise InputError(
                f"The probabilities are those of {format_list(classes)}, and the labels are "
                f"{format_list(sorted(labels.names))}. Name each column after its own class."
            )
        sum_to_one = abs(probabilities.sum(axis=1) - 1) <= _ROUNDING
        valid = (probabilities >= 0).all(axis=1) & sum_to_one
        if not valid.all():
            raise InputError(
                f"The values for {format_list(classes)} in row {rows[valid.argmin()] + 1:,} are "
                "not probabilities that sum to 1. Give a column for every class, and take the "
                "softmax of logits."
            )
        return cls(classes, probabilities.argmax(axis=1), probabilities)

    @classmethod
    def from_one_probability(cls, classes: list[str], name: str, probability: np.ndarray) -> Self:
        """Make outputs from the probability of the class `name`, which is one of two."""
        columns = [probability if other == name else 1 - probability for other in classes]
        probabilities = np.column_stack(columns)
        return cls(classes, probabilities.argmax(axis=1), probabilities)

    @property
    def predictions(self) -> Categories:
        """The predicted classes by name."""
        return Categories.from_codes(self.classes, self.predicted)

    @property
    def top_probability(self) -> np.ndarray | None:
        """The probability of each row's predicted class, if it is known."""
        return self.confidence if self.probabilities is None else self.probabilities.max(axis=1)

    def with_predictions(self, predictions: Categories) -> Self | None:
        """Return the outputs with these predictions, or None if one is not a most probable class.

        Where rounded probabilities tie, the predicted class gets a tiny lead.
        """
        assert self.probabilities is not None
        predicted = predictions.index_in(self.classes)
        rows = np.arange(len(predicted))
        beaten = self.probabilities[rows, predicted] < self.probabilities.max(axis=1)
        if (predicted < 0).any() or beaten.any():
            return None
        probabilities = self.probabilities.copy()
        probabilities[rows, predicted] *= 1 + 1e-9
        return replace(self, predicted=predicted, probabilities=probabilities)

    def without_classes(self, unwanted: Collection[str]) -> Self:
        """Return the outputs without those unwanted classes whose probability is always 0."""
        if self.probabilities is None:
            return self
        kept = self.probabilities.any(axis=0) | ~np.isin(self.classes, list(unwanted))
        if kept.all():
            return self
        classes, probabilities = list(compress(self.classes, kept)), self.probabilities[:, kept]
        predicted = (kept.cumsum() - 1)[self.predicted]
        return replace(self, classes=classes, predicted=predicted, probabilities=probabilities)


def find_model_outputs(
    labels: Categories, all_labels: list[str], columns: Columns, rows: np.ndarray, named: str | None
) -> ModelOutputs:
    """Find the classifier's outputs among `columns`, or raise an error if they are in doubt.

    Predicted classes come first, so that decisions at a tuned threshold are certified as they were
    made. Probabilities beside them are used only if they agree with them in every row.

    `all_labels` includes the labels of rows that were left out, `rows` are the rows' places in the
    file, and `named` is the title that the user gave as `--prediction-column`.
    """
    families = _find_title_families(columns, [name for name in all_labels if name])
    distributions, errors = [], []
    for family in (family for family in families if len(family) > 1):
        try:
            distributions.append(_read_distribution(labels, columns, family, rows))
        except InputError as error:
            errors.append(error)
    unusable = str(errors[0]) if errors else ""
    for outputs in distributions:
        if named in outputs.titles:
            return outputs

    taken = {title for outputs in distributions for title in outputs.titles}
    rest = {title: column for title, column in columns.items() if title not in taken}
    class_of = {title: name for family in families for title, name in family.items()}
    scores = {
        title: column.numbers
        for title, column in rest.items()
        if title == named or title in class_of or is_output_title(title)
        if column.is_fractional and column.is_in_unit_interval
    }

    proposed = [named] if named else [title for title in rest if has_word(PREDICTION_WORD, title)]
    if not any("." in name for name in labels.names):  # classes may be grades such as 1.5
        proposed = [title for title in proposed if not rest[title].is_fractional]
    for title in sorted(proposed, key=len):
        predictions = rest[title].categories
        is_plain = len(split_words(title)) == 1  # `pred`, as against `pred_time`
        if named or is_plain or not set(predictions.names).isdisjoint(labels.names):
            check_no_gaps(predictions, rows)
        try:
            outputs = _read_classes(labels, title, predictions, bool(named))
        except InputError as error:
            errors.insert(0, error)
            # The probabilities may stand in only if the column has their classes by other names.
            if is_plain and distributions and not _are_one_to_one(predictions, distributions[0]):
                distributions = []
            continue
        scores.pop(title, None)
        if len(outputs.classes) > 2:  # then one class's probability is not a confidence
            scores = {other: scores[other] for other in scores if other not in class_of}
        with_scores = _add_scores(outputs, labels, distributions, scores)
        return with_scores or replace(outputs, unusable=unusable)

    if distributions and not named:
        return _choose_probabilities(distributions)
    lone_titles = [title for title in scores if named in (None, title)]
    if len(labels.names) == 2 and lone_titles:
        candidates = [
            _read_one_probability(labels, title, scores[title], class_of.get(title), bool(named))
            for title in lone_titles
        ]
        return _choose_probabilities(candidates)
    if errors:
        raise InputError(f"{errors[0]} {NEEDED_COLUMNS}")
    if named:
        raise InputError(
            f"The column {named} holds neither classes nor the probability of one of two classes. "
            "Name the predicted classes with `--prediction-column`."
        )
    raise InputError(
        f"No predictions were found beside the labels, among: {format_list(list(columns), 20)}. "
        f"{NEEDED_COLUMNS}"
    )


def check_no_gaps(predictions: Categories, rows: np.ndarray) -> None:
    """Raise an error if a row has no prediction. `rows` are the rows' places in the file."""
    if "" in predictions.names:
        raise InputError(
            f"Row {rows[predictions.is_in(['']).argmax()] + 1:,} has no prediction. Leaving it out "
            "would flatter the classifier: write any word there, which then counts as an error."
        )


def positive_class(classes: Collection[str]) -> str | None:
    """Return the positive one of two classes such as 0 and 1 or no and yes, and else None."""
    spellings = {name.casefold(): name for name in classes}
    for negative, positive in _NEGATIVE_TO_POSITIVE.items():
        if spellings.keys() == {negative, positive}:
            return spellings[positive]
    return None


def _read_classes(
    labels: Categories, title: str, predictions: Categories, is_named: bool
) -> ModelOutputs:
    outputs = ModelOutputs.from_classes(labels, predictions)
    mostly_unknown = (~predictions.is_in(labels.names)).mean() > 0.5
    if not is_named and mostly_unknown and len(predictions.names) > 2 * len(labels.names):
        raise InputError(
            f"Most cells of the column {title} ({format_list(sorted(predictions.names))}) are "
            f"none of the labels ({format_list(sorted(labels.names))}), so they may be scores."
        )
    description = f"the column {title}"
    return replace(outputs, titles=(title,), description=description, has_class_column=True)


def _are_one_to_one(predictions: Categories, distribution: ModelOutputs) -> bool:
    most_probable = distribution.predictions
    pairs = np.unique(predictions.pair_codes(most_probable))
    return len(predictions.names) == len(most_probable.names) == len(pairs)


def _add_scores(
    outputs: ModelOutputs, labels: Categories, distributions: list[ModelOutputs], scores: _Scores
) -> ModelOutputs | None:
    """Add to predicted classes the first probabilities, or else confidence, that fit them."""

    def describe(scored: ModelOutputs, titles: tuple[str, ...], kind: str) -> ModelOutputs:
        return replace(
            scored,
            titles=(*outputs.titles, *titles),
            description=f"{outputs.description}, with the {kind} in {format_list(titles, 3)}",
            has_class_column=True,
        )

    predictions = outputs.predictions
    for candidate in chain(distributions, _binary_distributions(outputs, scores)):
        if agreeing := candidate.with_predictions(predictions):
            return describe(agreeing, candidate.titles, "probabilities")
    if len(outputs.classes) <= 2 or distributions:
        return None
    is_wrong = ~predictions.equals(labels)
    for title, values in scores.items():
        # The column may instead hold the true class's probability, and abstaining by that would
        # use the labels. That probability is at most 0.5 in wrong rows, and may be below 1/classes.
        if values.min() >= 1 / len(outputs.classes) - _ROUNDING or (values[is_wrong] > 0.5).any():
            return describe(replace(outputs, confidence=values), (title,), "confidence")
    return None


def _binary_distributions(outputs: ModelOutputs, scores: _Scores) -> Iterator[ModelOutputs]:
    """Yield each score as the probability of the second, the first and the predicted class."""
    if len(outputs.classes) != 2:
        return
    for title, values in scores.items():
        for second in (values, 1 - values, np.where(outputs.predicted, values, 1 - values)):
            both = ModelOutputs.from_one_probability(outputs.classes, outputs.classes[1], second)
            yield replace(both, titles=(title,))


def _find_title_families(columns: Columns, labels: Collection[str]) -> list[_TitleFamily]:
    """Group the titles that differ only by a class. The family with most classes comes first."""
    spellings = {loose_spelling(name): name for name in labels} | {name: name for name in labels}
    by_affixes: dict[tuple[str, str], _TitleFamily] = defaultdict(dict)
    for title in columns:
        cuts = [0, *(piece.end() for piece in _TITLE_PIECE.finditer(title[:200]))]
        for start, end in combinations(cuts, 2):
            middle = title[start:end]
            name = spellings.get(middle)
            if not name and middle[0].isalnum() and middle[-1].isalnum():
                name = spellings.get(loose_spelling(middle))
            if name:
                by_affixes[title[:start], title[end:]][title] = name

    families = []
    taken: set[str] = set()
    ranked = sorted(by_affixes, key=lambda ends: (-len(by_affixes[ends]), len("".join(ends))))
    for prefix, suffix in ranked:
        if taken.isdisjoint(by_affixes[prefix, suffix]):
            family = _complete_family(by_affixes[prefix, suffix], prefix, suffix, columns)
            families.append(family)
            if len(family) > 1:
                taken.update(family)
    return families


def _complete_family(
    family: _TitleFamily, prefix: str, suffix: str, columns: Columns
) -> _TitleFamily:
    """Add the columns of classes that label no row, if they bring each row's sum to 1."""
    complete = {
        title: family.get(title) or title.removeprefix(prefix).removesuffix(suffix)
        for title in columns
        if title.startswith(prefix) and title.endswith(suffix)
        if title in family or columns[title].is_in_unit_interval
    }
    if complete == family:
        return family
    sums = np.column_stack([columns[title].numbers for title in complete]).sum(axis=1)
    return complete if np.allclose(sums, 1, atol=_ROUNDING) else family


def _read_distribution(
    labels: Categories, columns: Columns, family: _TitleFamily, rows: np.ndarray
) -> ModelOutputs:
    titles, classes = tuple(family), list(family.values())
    probabilities = np.column_stack([columns[title].numbers for title in titles])
    outputs = ModelOutputs.from_probabilities(labels, classes, probabilities, rows)
    are_whole = not any(columns[title].is_fractional for title in titles)
    if are_whole and are_numbers(classes) and has_word(PREDICTION_WORD, titles[0]):
        raise InputError(f"The columns {format_list(titles)} may be classes in the order of rank.")
    description = f"the most probable class of {format_list(titles, 3)}"
    return replace(outputs, titles=titles, description=description)


def _read_one_probability(
    labels: Categories, title: str, values: np.ndarray, class_in_title: str | None, is_named: bool
) -> ModelOutputs:
    classes = sorted(labels.names)
    if not is_named and not class_in_title and (values >= 0.5).all():
        raise InputError(
            f"The column {title} is never below 0.5, so it may be the confidence in a prediction "
            f"that the table lacks. {NEEDED_COLUMNS}"
        )
    name = class_in_title or positive_class(classes)
    if name is None or name not in classes:
        raise InputError(
            f"The column {title} could be the probability of {classes[0]} or of {classes[1]}. "
            f"Name it after its class, as in p_{classes[1]}."
        )
    outputs = ModelOutputs.from_one_probability(classes, name, values)
    description = f"{name} where the probability in {title} is over 0.5"
    return replace(outputs, titles=(title,), description=description)


def _choose_probabilities(candidates: list[ModelOutputs]) -> ModelOutputs:
    """Return the first probabilities, or raise an error if others disagree or they look ranked."""
    first = candidates[0]
    assert first.probabilities is not None
    for other in candidates[1:]:
        if not other.with_predictions(first.predictions):
            raise InputError(
                f"The predictions could be {first.description}, or {other.description}. Name a "
                "column of the ones that you mean with `--prediction-column`."
            )
    # `p_1`, `p_2`, … may be the probabilities of the best class, the second best, and so on.
    if len(first.titles) > 1 and are_numbers(first.classes) and len(first.predicted) >= FEW:
        numeric_order = np.argsort([len(title) for title in first.titles], kind="stable")
        if (np.diff(first.probabilities[:, numeric_order], axis=1) <= 0).all():
            raise InputError(
                f"The values of {format_list(first.titles, 3)} fall in every row, so they may be "
                "in the order of rank. Name the predicted classes with `--prediction-column`, or "
                "name one of these columns if each is for its own class."
            )
    return first
