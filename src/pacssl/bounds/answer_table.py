"""What somebody's classifier said of labelled images, as a table or as arrays."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pacssl.bounds.scores import labels_among
from pacssl.data.readers.grid import read_rows
from pacssl.data.source import some
from pacssl.errors import InputError

_FILE_TITLES = re.compile(r"(image|img|file)([ _-]?(name|path|id))?|path")
_SHAPE = "It needs the columns `label` and `prediction`, or `label` and each class's chances."
_ROUNDING, _MOST_CELLS = 0.05, 3 * 10**8


@dataclass(frozen=True)
class Answers:
    labels: list[str]
    """Empty where a row has none."""
    classes: list[str]
    chances: np.ndarray
    files: list[str] | None = None
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    """All others, any of which may name groups."""

    @classmethod
    def of_predictions(cls, labels: list[str], predictions: list[str]) -> Self:
        if "" in predictions:
            raise InputError(
                f"Row {predictions.index('') + 1:,} has no prediction. Leaving it out would "
                "flatter the classifier: write any word there, which then counts as an error."
            )
        classes = sorted({*labels, *predictions} - {""})
        if set(labels).isdisjoint(predictions) or len(classes) * len(labels) > _MOST_CELLS:
            raise InputError(
                f"The labels ({some(sorted({*labels}))}) and the predictions "
                f"({some(sorted({*predictions}))}) must name the same classes."
            )
        chances = labels_among(predictions, classes)[:, None] == np.arange(len(classes))
        return cls(labels, classes, chances.astype(np.float32))

    @classmethod
    def of_chances(cls, labels: list[str], classes: list[str], chances: np.ndarray) -> Self:
        if len(set(classes)) < len(classes) or set(labels).isdisjoint(classes):
            raise InputError(
                f"The chances are those of {some(classes)}, and the labels are "
                f"{some(sorted({*labels}))}. Name each column after its own class."
            )
        good = (chances >= 0).all(axis=1) & (abs(chances.sum(axis=1) - 1) <= _ROUNDING)
        if not good.all():
            raise InputError(
                f"The chances of {some(classes)} in row {good.argmin() + 1:,} are no shares that "
                "sum to 1. Give a column for every class, and take the softmax of logits."
            )
        return cls(labels, classes, chances)


def class_name(value: object) -> str:
    """A table that has passed through floats writes 3 as 3.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(value).strip())


def read_answers(path: Path, label_column: str, needs_chances: bool) -> Answers:
    columns = _columns(path)
    titles = {title.casefold(): title for title in columns}
    if label_column.casefold() not in titles:
        raise InputError(f"{path} has the columns {some(list(columns), 20)}. {_SHAPE}")
    labels = [*map(class_name, columns.pop(titles[label_column.casefold()]))]
    said = [*map(class_name, columns.pop(titles.get("prediction", ""), []))]
    chosen = _chance_titles(columns, {*labels, *said})
    chances = np.array([_numbers(columns.pop(title)) for title in chosen]).T
    try:
        if not chosen:
            raise InputError(f"{path} has no column of chances for each class, named after it.")
        found = _agreeing(Answers.of_chances(labels, [*chosen.values()], chances), said)
    except InputError as error:
        if not said:
            raise InputError(f"{error} {_SHAPE}") from None
        if needs_chances:
            raise InputError(f"{error} `max_error` and `coverage` need those chances.") from None
        found = Answers.of_predictions(labels, said)
    files = next((columns[t] for t in columns if _FILE_TITLES.fullmatch(t.casefold())), None)
    named = files if files and all(files) else None
    return Answers(labels, found.classes, found.chances, named, columns)


def _columns(path: Path) -> dict[str, list[str]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if len(rows := read_rows(path)) < 2:
        raise InputError(f"{path} has no rows below its titles. {_SHAPE}")
    titles = rows.pop(min(rows))
    title, count = Counter(title.casefold() for title in titles).most_common(1)[0]
    if title and count > 1:
        raise InputError(f"{path} has {count} columns called {title}.")
    for line, row in rows.items():
        if any(row[len(titles) :]):
            raise InputError(f"Line {line} of {path} has more cells than there are titles.")
    padded = (row + [""] * len(titles) for row in rows.values())
    cells = zip(titles, zip(*padded, strict=False), strict=False)
    return {title: list(column) for title, column in cells if title}


def _chance_titles(columns: Mapping[str, list[str]], names: set[str]) -> dict[str, str]:
    """Each with its class. They may share a prefix, as `p_cat` and `p_dog` do."""
    cuts = ((title, cut) for title in columns for cut in range(len(title)))
    prefixes = Counter(
        title[:cut] for title, cut in cuts if title[cut:] in names and _parts(title, cut)
    )
    if not prefixes:
        return {}
    prefix = max(prefixes, key=lambda start: (prefixes[start], -len(start)))
    classes = {title: title.removeprefix(prefix) for title in columns if title.startswith(prefix)}
    numbers = {title: _numbers(columns[title]) for title in classes}
    known = {title: name for title, name in classes.items() if name in names}
    shares = {t: name for t, name in classes.items() if (abs(numbers[t] - 0.5) <= 0.5).all()}
    # A class may have no label here, and a column of numbers may be no class.
    whole = np.allclose(sum(numbers[title] for title in known | shares), 1, atol=_ROUNDING)
    return {t: name for t, name in classes.items() if t in known or (whole and t in shares)}


def _parts(title: str, cut: int) -> bool:
    """Whether one word ends there and another begins."""
    before, after = title[cut - 1 : cut], title[cut]
    return not (before.isalpha() and after.isalpha()) and not (before.isdigit() and after.isdigit())


def _numbers(cells: Sequence[str]) -> np.ndarray:
    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return np.nan

    return np.array([*map(number, cells)])


def _agreeing(answers: Answers, said: list[str]) -> Answers:
    """Where rounded chances tie, the prediction decides."""
    if not said:
        return answers
    columns, rows = labels_among(said, answers.classes), np.arange(len(said))
    agrees = (columns >= 0) & (answers.chances[rows, columns] == answers.chances.max(axis=1))
    if not agrees.all():
        raise InputError(
            f"The prediction in row {agrees.argmin() + 1:,} is not the likeliest class."
        )
    answers.chances[rows, columns] *= 1 + 1e-9
    return answers
