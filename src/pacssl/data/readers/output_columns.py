# ruff: noqa: E501
"""Which columns of a table hold a classifier's predictions, probabilities or confidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pacssl.data.readers.column import Categories, Column, Columns
from pacssl.data.readers.probabilities import (
    ROUNDING,
    ModelOutputs,
    columns_by_class,
    matrix,
    positive_class,
)
from pacssl.data.readers.titles import (
    PREDICTION_WORD,
    has_word,
    is_score_title,
    words,
)
from pacssl.data.tables.model_outputs import NEEDED_COLUMNS as NEEDED
from pacssl.data.tables.vocabulary import FEW, are_numbers
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list


@dataclass(frozen=True)
class OutputColumns:
    outputs: ModelOutputs
    titles: list[str]
    """Of the columns that it comes from. A column of predicted classes is the first."""
    words: str
    """What the summary calls them."""
    has_classes: bool = False
    """Whether one of them holds the predicted classes."""
    unusable: str = ""


def output_columns(
    labels: Categories, names: list[str], columns: Columns, rows: np.ndarray, named: str | None
) -> OutputColumns:
    """`names` are all labels of the table, also those that are left out."""
    sets = columns_by_class(columns, [name for name in names if name])
    readings, errors = [], []
    for titles in (titles for titles in sets if len(titles) > 1):
        try:
            readings.append(_of_each_class(labels, columns, titles, rows))
        except InputError as error:
            errors.append(error)
    unusable = str(errors[0]) if errors else ""
    if chosen := [reading for reading in readings if named in reading.titles]:
        return chosen[0]
    taken = {title for reading in readings for title in reading.titles}
    rest = {title: column for title, column in columns.items() if title not in taken}
    own_class = {title: name for titles in sets for title, name in titles.items()}
    scores = [t for t in rest if t == named or t in own_class or is_score_title(t)]
    scores = [t for t in scores if rest[t].fractional and rest[t].within_unit_interval]

    proposed = [named] if named else [title for title in rest if has_word(PREDICTION_WORD, title)]
    fractions = any("." in name for name in labels.names)
    for title in sorted((t for t in proposed if fractions or not rest[t].fractional), key=len):
        predictions, plain = rest[title].categories, len(words(title)) == 1
        if named or plain or not set(predictions.names).isdisjoint(labels.names):
            refuse_gaps(predictions, rows)
        try:
            reading = _of_classes(labels, title, predictions, bool(named))
        except InputError as error:  # it may give the same classes by other names
            errors.insert(0, error)
            if plain and readings and not _one_to_one(predictions, readings[0].outputs.predictions):
                readings = []
            continue
        if len(reading.outputs.classes) > 2:  # where one class's probability is no confidence
            scores = [t for t in scores if t not in own_class]
        reading = replace(reading, unusable=unusable)
        return _with_scores(reading, labels, readings, {t: rest[t] for t in scores if t != title})
    if readings and not named:
        return _only(readings)
    if len(labels.names) == 2 and (lone := [t for t in scores if named in (None, t)]):
        return _only([_of_one_class(labels, t, rest[t], own_class.get(t), named) for t in lone])
    if named and not errors:
        raise InputError(
            f"The column {named} holds neither classes nor the probability of one of two classes. "
            "Name the predicted classes with `--prediction-column`."
        )
    raise InputError(f"{errors[0] if errors else _no_predictions(columns)} {NEEDED}")


def refuse_gaps(predictions: Categories, rows: np.ndarray) -> None:
    if "" in predictions.names:
        raise InputError(
            f"Row {rows[predictions.among(['']).argmax()] + 1:,} has no prediction. Leaving it out "
            "would flatter the classifier: write any word there, which then counts as an error."
        )


def _no_predictions(columns: Columns) -> str:
    return f"No predictions were found beside the labels, among: {format_list(list(columns), 20)}."


def _of_each_class(
    labels: Categories, columns: Columns, titles: dict[str, str], rows: np.ndarray
) -> OutputColumns:
    classes = list(titles.values())
    outputs = ModelOutputs.of_probabilities(labels.names, classes, matrix(columns, titles), rows)
    whole = not any(columns[title].fractional for title in titles)
    if whole and are_numbers(classes) and has_word(PREDICTION_WORD, next(iter(titles))):
        raise InputError(
            f"The columns {format_list(list(titles))} may be classes in the order of rank."
        )
    return OutputColumns(
        outputs, list(titles), f"the most probable class of {format_list(list(titles), 3)}"
    )


def _one_to_one(one: Categories, other: Categories) -> bool:
    return len(one.names) == len(other.names) == len(np.unique(one.paired(other)))


def _of_classes(
    labels: Categories, title: str, predictions: Categories, named: bool
) -> OutputColumns:
    outputs = ModelOutputs.of_classes(labels, predictions)
    foreign = (predictions.among(labels.names) < 0).mean()
    if not named and foreign > 0.5 and len(predictions.names) > 2 * len(labels.names):
        raise InputError(
            f"Most cells of the column {title} ({format_list(sorted(predictions.names))}) are none of the "
            f"labels ({format_list(sorted(labels.names))}), so they may be scores."
        )
    return OutputColumns(outputs, [title], f"the column {title}", has_classes=True)


def _of_one_class(
    labels: Categories, title: str, column: Column, name: str | None, named: str | None
) -> OutputColumns:
    assert column.numbers is not None
    classes = sorted(labels.names)
    if not named and not name and (column.numbers >= 0.5).all():
        raise InputError(
            f"The column {title} is never below 0.5, so it may be the confidence in a prediction "
            f"that the table lacks. {NEEDED}"
        )
    if (name := name or positive_class(classes)) not in classes:
        raise InputError(
            f"The column {title} could be the probability of {classes[0]} or of {classes[1]}. "
            f"Name it after its class, as in p_{classes[1]}."
        )
    outputs = ModelOutputs.of_one_probability(classes, str(name), column.numbers)
    return OutputColumns(outputs, [title], f"{name} where the probability in {title} is over 0.5")


def _only(readings: list[OutputColumns]) -> OutputColumns:
    """Probabilities, where no column of predicted classes confirms them."""
    first, outputs = readings[0], readings[0].outputs
    assert outputs.probabilities is not None
    for other in readings[1:]:
        if not other.outputs.agreeing(outputs.predictions):
            raise InputError(
                f"The predictions could be {first.words}, or {other.words}. Name a column of the "
                "ones that you mean with `--prediction-column`."
            )
    ranks = np.argsort([len(title) for title in first.titles], kind="stable")
    falling = len(ranks) > 1 and are_numbers(outputs.classes) and len(outputs.predicted) >= FEW
    if falling and (np.diff(outputs.probabilities[:, ranks], axis=1) <= 0).all():
        raise InputError(
            f"The values of {format_list(first.titles, 3)} fall in every row, so they may be in the order "
            "of rank. Name the predicted classes with `--prediction-column`, or name one of these "
            "columns if each is for its own class."
        )
    return first


def _with_scores(
    reading: OutputColumns, labels: Categories, readings: list[OutputColumns], scores: Columns
) -> OutputColumns:
    """Predicted classes, with the first probabilities or else confidence that agree with them."""
    outputs, predictions = reading.outputs, reading.outputs.predictions

    def candidates() -> Iterator[tuple[ModelOutputs, list[str]]]:
        yield from ((other.outputs, other.titles) for other in readings)
        for title, column in scores.items() if len(outputs.classes) == 2 else ():
            assert column.numbers is not None
            second = np.where(outputs.predicted, column.numbers, 1 - column.numbers)
            for values in (column.numbers, 1 - column.numbers, second):  # the last: a confidence
                yield (
                    ModelOutputs.of_one_probability(outputs.classes, outputs.classes[1], values),
                    [title],
                )

    def joined(outputs: ModelOutputs, titles: list[str], what: str) -> OutputColumns:
        text = f"{reading.words}, with the {what} in {format_list(titles, 3)}"
        return OutputColumns(outputs, [*reading.titles, *titles], text, has_classes=True)

    for candidate, titles in candidates():
        if agreeing := candidate.agreeing(predictions):
            return joined(agreeing, titles, "probabilities")
    wrong, count = ~predictions.equals(labels), len(outputs.classes)
    for title, column in scores.items() if count > 2 and not readings else ():
        assert column.numbers is not None
        # Abstaining by the true class's probability would cheat. It is low wherever a row is wrong.
        if column.numbers.min() >= 1 / count - ROUNDING or (column.numbers[wrong] > 0.5).any():
            return joined(replace(outputs, confidence=column.numbers), [title], "confidence")
    return reading
