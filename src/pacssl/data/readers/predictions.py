# ruff: noqa: E501
"""Which columns of a table hold the truth and a classifier's outputs, or why that is in doubt.

Titles only propose a column. Its cells must bear the title out, and no other column may fit too.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.column import Categories, Columns
from pacssl.data.readers.header import titled_columns
from pacssl.data.readers.output_columns import OutputColumns, output_columns
from pacssl.data.readers.probabilities import (
    ModelOutputs,
)
from pacssl.data.readers.titles import (
    TRUTH_WORD,
    called,
    has_word,
    is_label_title,
    titled,
)
from pacssl.data.readers.unused_columns import Unused, examined, follow_the_outputs
from pacssl.data.tables.model_outputs import NEEDED_COLUMNS as NEEDED
from pacssl.data.tables.vocabulary import IMAGE_SUFFIXES
from pacssl.data.tables.vocabulary import find_no_label_marks as blanks
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

_FILE_TITLE = re.compile(r"(image|img|file|photo)s?([ _-]?(name|path|id)s?)?|paths?")
_IMAGE_FILE = f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})($|\\?)"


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


def read_prediction_table(
    path: Path, data: DataSettings, prediction_column: str | None = None
) -> PredictionTable:
    columns, lists = titled_columns(path, [data.label_column, prediction_column])
    named = _named("--prediction-column", prediction_column, columns, path)
    title = _named("--label-column", data.label_column, columns, path)
    if title and title == named:
        raise InputError(f"The column {title} cannot be both the labels and the predictions.")
    proposed = [title] if title else _label_titles(columns, but=(named, data.group))
    errors = [] if proposed else [InputError(f"{_listing(path, columns)} {NEEDED}")]
    for title in proposed:  # a table may have the classes both by name and by number
        labels = columns[title].categories
        if labels.names == [""]:
            errors.append(InputError(f"The column {title} of {path} is empty. {NEEDED}"))
            continue
        blank = blanks(Counter(labels.counts()), path.name, data.keep_labels, data.exclude_labels)
        rows, left_out = labelled_rows(labels, blank, data.exclude_labels)
        rest = {other: column.take(rows) for other, column in columns.items() if other != title}
        try:
            reading = output_columns(labels.take(rows), labels.names, rest, rows, named)
            break
        except InputError as error:
            errors.append(error)
    else:
        raise errors[0]

    labels, outputs = labels.take(rows), reading.outputs.without(data.exclude_labels)
    unused = {other: column for other, column in rest.items() if other not in reading.titles}
    group = called(data.group, columns)
    found = {t: examined(t, unused[t], labels, outputs) for t in unused if t != group}
    _refuse_doubt(path, title, reading, found, bool(data.label_column), bool(named))
    others = {t: column for t, column in unused.items() if t == group or found[t].may_group}
    if "abstain" in columns:  # pacssl's own tables, whose `set` lists classes and is no split
        others.pop("set", None)
    files = _file_column(others)
    if not data.label_column and follow_the_outputs(labels, outputs, others.get(files or "")):
        raise InputError(
            f"In {path.name}, the column {title} follows from {reading.words} in every row, so it "
            "may be the model's own answer. Name the column of true labels with `--label-column`, "
            "even if it is this one."
        )
    used = {"Labels": f"the column {title}", "Predictions": reading.words, "Names of rows": files}
    used["Searched for groups and splits"] = format_list([t for t in others if t != files], 10)
    used["Not used"] = format_list([*(t for t in unused if t not in others), *lists], 10)
    if group and group not in others:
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
        raise InputError(
            f"`exclude_labels` names {format_list(absent)}, and no row has that label."
        )
    reasons = dict.fromkeys(blank, "unlabelled") | {name: f"labelled {name}" for name in excluded}
    if not len(rows := np.flatnonzero(labels.among(reasons) < 0)):
        raise InputError("No labelled row is left.")
    left_out, counts = Counter[str](), labels.counts()
    for name in sorted(reasons.keys() & counts.keys()):
        left_out[reasons[name]] += counts[name]
    return rows, dict(left_out)


def _listing(path: Path, columns: Columns) -> str:
    return f"{path} has the columns {format_list(list(columns), 20)}."


def _named(flag: str, wanted: str | None, columns: Columns, path: Path) -> str | None:
    if (title := called(wanted, columns)) is None and wanted is not None:
        raise InputError(f"`{flag}` is {wanted}, and {_listing(path, columns)} Choose one of them.")
    return title


def _label_titles(columns: Columns, but: tuple[str | None, ...]) -> list[str]:
    """The likeliest first: `true_label` says more than `label`, and a name more than a number."""
    taken = {called(title, columns) for title in but}
    titles = [title for title in columns if is_label_title(title) and title not in taken]
    return sorted(
        titles,
        key=lambda title: (
            columns[title].fractional,
            not has_word(TRUTH_WORD, title),
            title.casefold() != "label",
            columns[title].numbers is not None,
        ),
    )


def _refuse_doubt(
    path: Path,
    title: str,
    reading: OutputColumns,
    found: Mapping[str, Unused],
    labels_named: bool,
    predictions_named: bool,
) -> None:
    both = labels_named and predictions_named
    settled = {None: True, "predictions": predictions_named, "either": both}
    # Beside probabilities, a column such as `Label` may be the model's answer.
    settled["labels"] = both or (labels_named and reading.has_classes)
    if doubtful := [other for other, unused in found.items() if not settled[unused.could_be]]:
        how = "" if reading.has_classes else " For probabilities, name any one of their columns."
        raise InputError(
            f"In {path.name}, the labels would be the column {title}, and the predictions "
            f"{reading.words}. But {format_list(doubtful)} could be the true labels or the predictions "
            f"too. Name the two with `--label-column` and `--prediction-column`.{how}"
        )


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
