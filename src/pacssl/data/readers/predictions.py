"""Which columns of a table hold the truth and a classifier's outputs, or why that is in doubt.

Titles only propose a column. Its cells must bear the title out, and no other column may fit too.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pacssl.data.readers.column import Categories, Column
from pacssl.data.readers.formats import read_grids
from pacssl.data.readers.grid import DELIMITERS, SAMPLE, Lines
from pacssl.data.readers.label_column import FEW, are_numbers, blanks
from pacssl.data.readers.listing import IMAGE_SUFFIXES, WORKBOOK_SUFFIXES
from pacssl.data.readers.probabilities import (
    ROUNDING,
    ModelOutputs,
    columns_by_class,
    matrix,
    positive_class,
)
from pacssl.data.readers.titles import (
    LABEL_TITLE,
    PREDICTION_WORD,
    SCORE_WORD,
    TRUTH_WORD,
    called,
    has_word,
    titled,
    words,
)
from pacssl.data.source import SPLIT_WORDS, some
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

Columns = Mapping[str, Column]

_FILE_TITLE = re.compile(r"(image|img|file|photo)s?([ _-]?(name|path|id)s?)?|paths?")
_IMAGE_FILE = f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})($|\\?)"
_SHAPE = (
    "It needs the columns `label` and `prediction`, or `label` and each class's probability. Name "
    "other columns with `--label-column` and `--prediction-column`."
)
_ASSOCIATION = 0.2
"""From this Cramér's V on, a column that sorts the rows like the classes could be the classes."""


@dataclass(frozen=True)
class PredictionTable:
    """The labelled rows."""

    rows: np.ndarray
    """Their numbers among all rows, from 0."""
    left_out: dict[str, int]
    labels: Categories
    outputs: ModelOutputs
    labels_from: str
    columns: Columns
    """All that are no label, prediction or score. Any of them may name groups or splits."""
    files: str | None = None
    """The title of the one that names the rows."""
    notes: tuple[str, ...] = ()
    """Which columns were used, in sentences."""
    unusable: str = ""
    """What is wrong with columns that are titled like probabilities."""


@dataclass(frozen=True)
class _Reading:
    outputs: ModelOutputs
    titles: list[str]
    """Of the columns that it comes from. A column of predicted classes is the first."""
    words: str
    """What the summary calls them."""
    has_classes: bool = False
    """Whether one of them holds the predicted classes."""
    unusable: str = ""


def read_prediction_table(
    path: Path, data: DataSettings, prediction_column: str | None = None
) -> PredictionTable:
    columns, lists = _load(path, [data.label_column, prediction_column])
    named = _named("--prediction-column", prediction_column, columns, path)
    title = _named("--label-column", data.label_column, columns, path)
    if title and title == named:
        raise InputError(f"The column {title} cannot be both the labels and the predictions.")
    proposed = [title] if title else _label_titles(columns, but=(named, data.group))
    errors = [] if proposed else [InputError(f"{_listing(path, columns)} {_SHAPE}")]
    for title in proposed:  # a table may have the classes both by name and by number
        labels = columns[title].categories
        if labels.names == [""]:
            errors.append(InputError(f"The column {title} of {path} is empty. {_SHAPE}"))
            continue
        blank = blanks(Counter(labels.counts()), path.name, data.keep_labels, data.exclude_labels)
        rows, left_out = labelled_rows(labels, blank, data.exclude_labels)
        rest = {other: column.take(rows) for other, column in columns.items() if other != title}
        try:
            reading = _outputs(labels.take(rows), labels.names, rest, rows, named)
            break
        except InputError as error:
            errors.append(error)
    else:
        raise errors[0]

    labels, outputs = labels.take(rows), reading.outputs.without(data.exclude_labels)
    unused = {other: column for other, column in rest.items() if other not in reading.titles}
    group = called(data.group, columns)
    kinds = {t: _kind(t, unused[t], labels, outputs) for t in unused if t != group}
    _refuse_doubt(path, title, reading, kinds, bool(data.label_column), bool(named))
    if not data.label_column and _follow_the_outputs(labels, outputs):
        raise InputError(
            f"In {path.name}, the column {title} follows from {reading.words} in every row, so it "
            "may be the model's own answer. Name the column of true labels with `--label-column`, "
            "even if it is this one."
        )
    others = {t: column for t, column in unused.items() if kinds.get(t) in (None, _OTHER, _ALIKE)}
    files = _file_column(others)
    used = {"Labels": f"the column {title}", "Predictions": reading.words, "Names of rows": files}
    used["Searched for groups and splits"] = some([t for t in others if t != files], 10)
    used["Not used"] = some([*(t for t in unused if t not in others), *lists], 10)
    if group == title or group in reading.titles:
        others[group] = columns[group].take(rows)
    notes = tuple(f"{role}: {text}." for role, text in used.items() if text)
    source = f"the column {title} of {path.name}"
    return PredictionTable(
        rows, left_out, labels, outputs, source, others, files, notes, reading.unusable
    )


def labelled_rows(
    labels: Categories, blank: set[str], excluded: list[str]
) -> tuple[np.ndarray, dict[str, int]]:
    """With the counts of the rest, by the reason why they are left out."""
    if absent := sorted(set(excluded) - set(labels.names)):
        raise InputError(f"`exclude_labels` names {some(absent)}, and no row has that label.")
    reasons = dict.fromkeys(blank, "unlabelled") | {name: f"labelled {name}" for name in excluded}
    if not len(rows := np.flatnonzero(labels.among(reasons) < 0)):
        raise InputError("No labelled row is left.")
    left_out, counts = Counter[str](), labels.counts()
    for name in sorted(reasons.keys() & counts.keys()):
        left_out[reasons[name]] += counts[name]
    return rows, dict(left_out)


def refuse_gaps(predictions: Categories, rows: np.ndarray) -> None:
    if "" in predictions.names:
        raise InputError(
            f"Row {rows[predictions.among(['']).argmax()] + 1:,} has no prediction. Leaving it out "
            "would flatter the classifier: write any word there, which then counts as an error."
        )


def _load(path: Path, named: list[str | None]) -> tuple[dict[str, Column], tuple[str, ...]]:
    """The filled columns by their titles, and the titles of those that hold lists."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")

    def fit(rows: Lines) -> tuple[int, int]:
        widths = Counter(len(row) for row in rows.values() if len(row) > 1)
        return _header(rows, named)[1], max(widths.values(), default=0)

    grids = [grid for grid in read_grids(path, fit, DELIMITERS.strip(" ")) if len(grid.lines)]
    grids = [grid for grid in grids if _header(grid.rows(SAMPLE), named)[1] > 1] or grids
    if len(grids) > 1:
        parts = some([grid.part for grid in grids])
        raise InputError(f"{path} has several tables ({parts}). Save the one you mean by itself.")
    if not grids:
        raise InputError(f"{path} has no rows. {_SHAPE}")
    head = grids[0].rows(SAMPLE)
    line = 0 if grids[0].titles else _header(head, named)[0]
    header = grids[0].titles or head.get(line, [])
    filled = [at for at, title in enumerate(header) if title]
    for title, count in Counter(header[at].casefold() for at in filled).most_common(1):
        if count > 1:
            raise InputError(f"{path} has {count} columns called {title}.")
    body = grids[0].below(line, header, keys=filled)
    if not len(body.lines):
        raise InputError(f"{path} has no rows below its titles. {_SHAPE}")
    if line and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        for overlong in body.lines[body.filled(filled[-1] + 1)][:1]:
            raise InputError(f"Line {overlong} of {path} has more cells than there are titles.")
    columns = zip(body.titles or [], map(Column, body.columns), strict=True)
    own = set(header)
    return {t: x for t, x in columns if t in own or x.share_matching(".")}, body.lists


def _header(rows: Lines, named: list[str | None]) -> tuple[int, int]:
    """The line of the titles, or 0, and how many of them are known. Other lines may stand above."""
    counts = Counter(cell for row in rows.values() for cell in row)
    wanted = [name for name in named if name and not name.isdecimal()]

    def known(cell: str) -> bool:
        meant = _is_label_title(cell) or has_word(PREDICTION_WORD, cell)
        return meant or has_word(SCORE_WORD, cell) or any(called(x, [cell]) for x in wanted)

    wide = {line: row for line, row in rows.items() if sum(map(bool, row)) > 1}
    widths = Counter(sum(map(bool, row)) for row in wide.values())
    # A class may be called `true` or `target`, and is then on many rows.
    rare = {cell for cell, count in counts.items() if cell and count <= 2 + len(rows) / 10}
    found = {}
    for line, row in list(wide.items())[: 2 * FEW]:
        full = sum(map(bool, row)) >= widths.most_common(1)[0][0] - 1
        found[line] = sum(known(cell) for cell in row if cell in rare), full
    if not found:
        return next(iter(rows), 0), 0
    line = max(found, key=lambda line: (found[line][0] > 0, found[line][1], found[line][0]))
    by_number = any(named) and not wanted  # `--label-column 2` is for a table without titles
    return (0 if by_number and not found[line][0] else line), found[line][0]


def _listing(path: Path, columns: Columns) -> str:
    return f"{path} has the columns {some(list(columns), 20)}."


def _named(flag: str, wanted: str | None, columns: Columns, path: Path) -> str | None:
    if (title := called(wanted, columns)) is None and wanted is not None:
        raise InputError(f"`{flag}` is {wanted}, and {_listing(path, columns)} Choose one of them.")
    return title


def _is_label_title(title: str) -> bool:
    meant = titled(LABEL_TITLE, [title]) or has_word(TRUTH_WORD, title)
    return bool(meant) and not has_word(PREDICTION_WORD, title) and not has_word(SCORE_WORD, title)


def _label_titles(columns: Columns, but: tuple[str | None, ...]) -> list[str]:
    """The likeliest first: `true_label` says more than `label`, and a name more than a number."""
    taken = {called(title, columns) for title in but}
    titles = [title for title in columns if _is_label_title(title) and title not in taken]
    return sorted(
        titles,
        key=lambda title: (
            columns[title].fractional,
            not has_word(TRUTH_WORD, title),
            title.casefold() != "label",
            columns[title].numbers is not None,
        ),
    )


def _outputs(
    labels: Categories, names: list[str], columns: Columns, rows: np.ndarray, named: str | None
) -> _Reading:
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
    scores = [t for t in rest if t == named or t in own_class or _is_score_title(t)]
    scores = [t for t in scores if rest[t].fractional and rest[t].within_unit_interval]

    titles = [named] if named else [title for title in rest if has_word(PREDICTION_WORD, title)]
    fractions = any("." in name for name in labels.names)
    for title in sorted((t for t in titles if fractions or not rest[t].fractional), key=len):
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
    raise InputError(f"{errors[0] if errors else _no_predictions(columns)} {_SHAPE}")


def _no_predictions(columns: Columns) -> str:
    return f"No predictions were found beside the labels, among: {some(list(columns), 20)}."


def _is_score_title(title: str) -> bool:
    meant = has_word(SCORE_WORD, title) or has_word(PREDICTION_WORD, title)
    return meant and not has_word(TRUTH_WORD, title)


def _of_each_class(
    labels: Categories, columns: Columns, titles: dict[str, str], rows: np.ndarray
) -> _Reading:
    classes = list(titles.values())
    outputs = ModelOutputs.of_probabilities(labels.names, classes, matrix(columns, titles), rows)
    whole = not any(columns[title].fractional for title in titles)
    if whole and are_numbers(classes) and has_word(PREDICTION_WORD, next(iter(titles))):
        raise InputError(f"The columns {some(list(titles))} may be classes in the order of rank.")
    return _Reading(outputs, list(titles), f"the most probable class of {some(list(titles), 3)}")


def _one_to_one(one: Categories, other: Categories) -> bool:
    return len(one.names) == len(other.names) == len(np.unique(_pairs(one, other)))


def _pairs(one: Categories, other: Categories) -> np.ndarray:
    return one.codes * len(other.names) + other.codes


def _of_classes(labels: Categories, title: str, predictions: Categories, named: bool) -> _Reading:
    outputs = ModelOutputs.of_classes(labels, predictions)
    foreign = (predictions.among(labels.names) < 0).mean()
    if not named and foreign > 0.5 and len(predictions.names) > 2 * len(labels.names):
        raise InputError(
            f"Most cells of the column {title} ({some(sorted(predictions.names))}) are none of the "
            f"labels ({some(sorted(labels.names))}), so they may be scores."
        )
    return _Reading(outputs, [title], f"the column {title}", has_classes=True)


def _of_one_class(
    labels: Categories, title: str, column: Column, name: str | None, named: str | None
) -> _Reading:
    assert column.numbers is not None
    classes = sorted(labels.names)
    if not named and not name and (column.numbers >= 0.5).all():
        raise InputError(
            f"The column {title} is never below 0.5, so it may be the confidence in a prediction "
            f"that the table lacks. {_SHAPE}"
        )
    if (name := name or positive_class(classes)) not in classes:
        raise InputError(
            f"The column {title} could be the probability of {classes[0]} or of {classes[1]}. "
            f"Name it after its class, as in p_{classes[1]}."
        )
    outputs = ModelOutputs.of_one_probability(classes, str(name), column.numbers)
    return _Reading(outputs, [title], f"{name} where the probability in {title} is over 0.5")


def _only(readings: list[_Reading]) -> _Reading:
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
            f"The values of {some(first.titles, 3)} fall in every row, so they may be in the order "
            "of rank. Name the predicted classes with `--prediction-column`, or name one of these "
            "columns if each is for its own class."
        )
    return first


def _with_scores(
    reading: _Reading, labels: Categories, readings: list[_Reading], scores: Columns
) -> _Reading:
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

    def joined(outputs: ModelOutputs, titles: list[str], what: str) -> _Reading:
        text = f"{reading.words}, with the {what} in {some(titles, 3)}"
        return _Reading(outputs, [*reading.titles, *titles], text, has_classes=True)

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


_SCORE, _RESTATED, _TRUTH, _PREDICTION, _CLASSES, _ALIKE, _OTHER = range(7)
"""What an unused column is: a score; the labels or predictions again; other classes, whose title
says truth, prediction or nothing; values that sort the rows much as the classes do; or the rest."""


def _kind(title: str, column: Column, labels: Categories, outputs: ModelOutputs) -> int:
    predictions = outputs.predictions
    if column.fractional and not any("." in name for name in labels.names):
        return _SCORE if has_word(SCORE_WORD, title) or _is_score_title(title) else _OTHER
    if column.distinct > 2 * len(outputs.classes) + FEW:
        return _OTHER
    own = column.categories
    filled = own.among([""]) < 0
    if not filled.any() or set(own.names) <= {"", *SPLIT_WORDS} - {*outputs.classes}:
        return _OTHER
    same_classes = (own.among({*labels.names, *outputs.classes})[filled] >= 0).mean() > 0.5
    if same_classes and any(own.equals(x)[filled].all() for x in (labels, predictions)):
        return _RESTATED
    by_title = _TRUTH if _is_label_title(title) else None
    by_title = _PREDICTION if has_word(PREDICTION_WORD, title) else by_title
    if same_classes and by_title:
        return by_title
    if same_classes and not own.equals(predictions).any():  # the second most probable class
        return _RESTATED if len(own.names) > 1 else _OTHER
    if same_classes and not are_numbers(set(own.names) - {""}) and not positive_class(labels.names):
        return _CLASSES
    pairs = _pairs(labels, predictions)
    if len(np.unique(pairs * len(own.names) + own.codes)) == len(np.unique(pairs)):
        return _RESTATED if by_title else _OTHER  # such as `correct`, or a class's number
    if by_title:
        return by_title
    flawless, values = labels.equals(predictions).all(), len(set(own.names) - {""})
    for known in (labels, predictions):
        fits = same_classes or 0.75 * len(known.names) <= values <= 1.25 * len(known.names) + 1
        if fits and (flawless or _associated(own.take(filled), known.take(filled))):
            return _ALIKE
    return _OTHER


def _associated(one: Categories, other: Categories) -> bool:
    """By Pearson's χ² test at six standard deviations, and Cramér's V less its value by chance."""
    count, shape = len(one.codes), (len(one.names), len(other.names))
    pairs, joint = np.unique(_pairs(one, other), return_counts=True)
    first, second = np.divmod(pairs, shape[1])
    margins = np.bincount(one.codes)[first] * np.bincount(other.codes)[second]
    freedom = (shape[0] - 1) * (shape[1] - 1)
    excess = count * ((joint**2 / margins).sum() - 1) - freedom
    least = max(6 * math.sqrt(2 * freedom), _ASSOCIATION**2 * count * (min(shape) - 1))
    return bool(freedom and excess > least)


def _refuse_doubt(
    path: Path,
    title: str,
    reading: _Reading,
    kinds: Mapping[str, int],
    labels_named: bool,
    predictions_named: bool,
) -> None:
    settled = {
        _PREDICTION: predictions_named,
        # Some tools call the model's answer `Label`.
        _TRUTH: labels_named and (predictions_named or reading.has_classes),
        **dict.fromkeys((_CLASSES, _ALIKE), labels_named and predictions_named),
    }
    if doubtful := [other for other, kind in kinds.items() if not settled.get(kind, True)]:
        how = "" if reading.has_classes else " For probabilities, name any one of their columns."
        raise InputError(
            f"In {path.name}, the labels would be the column {title}, and the predictions "
            f"{reading.words}. But {some(doubtful)} could be the true labels or the predictions "
            f"too. Name the two with `--label-column` and `--prediction-column`.{how}"
        )


def _follow_the_outputs(labels: Categories, outputs: ModelOutputs) -> bool:
    """Whether no row is wrong, at some threshold, although the probabilities expect many errors."""
    if (top := outputs.top_probability) is None:
        return False
    flawless = bool(labels.equals(outputs.predictions).all())
    if (top == 1).all():  # they may be the labels, in one-hot form
        return flawless
    if outputs.probabilities is not None and len(labels.names) == len(outputs.classes) == 2:
        sides = [outputs.probabilities[labels.codes == code, 0] for code in (0, 1)]
        low, high = sorted(sides, key=np.mean)
        flawless |= min(len(low), len(high)) >= FEW and low.max() <= high.min()
    return flawless and (1 - top).sum() >= FEW


def _file_column(columns: Columns) -> str | None:
    """The one whose cells are file names; else that whose title says so, or any unique text."""
    ranks = {}
    for title, column in columns.items():
        if column.fractional or column.share_matching(".") <= 0.5:
            continue
        text = column.numbers is None or bool(np.isnan(column.numbers).any())
        signs = (
            text and column.share_matching(_IMAGE_FILE) > 0.5,
            bool(titled(_FILE_TITLE, [title])),
        )
        if any(signs) or (text and column.distinct == len(column)):
            ranks[title] = signs[0], signs[0] or signs[1], column.distinct, column.cells.nbytes
    return max(ranks, key=ranks.__getitem__, default=None)
