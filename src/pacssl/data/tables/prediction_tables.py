"""Read true labels and a classifier's outputs, from a file or from arrays.

In a file, a title only proposes a column. Its cells must bear the title out, and no other column
may fit as well. Otherwise the user is asked to name the columns.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pacssl.config.data_settings import DataSettings
from pacssl.data.tables.model_outputs import (
    NEEDED_COLUMNS,
    ModelOutputs,
    check_no_gaps,
    find_model_outputs,
)
from pacssl.data.tables.other_columns import (
    Role,
    find_stated_splits,
    labels_follow_outputs,
    possible_roles,
)
from pacssl.data.tables.table import Categories, Column, Columns, RowsByLine, Table
from pacssl.data.tables.table_files import load_tables
from pacssl.data.tables.vocabulary import (
    IMAGE_SUFFIXES,
    PREDICTION_WORD,
    SCORE_WORD,
    TRUTH_WORD,
    WORKBOOK_SUFFIXES,
    find_no_label_marks,
    find_title,
    has_word,
    is_label_title,
    tidy_cell,
    title_matches,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

_NAME_TITLE = re.compile(r"(image|img|file|photo)s?([ _-]?(name|path|id)s?)?|paths?")
_IMAGE_FILE = f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})($|\\?)"


@dataclass(frozen=True, kw_only=True)
class PredictionTable(ModelOutputs):
    """A classifier's outputs for the labelled rows of a table, with their true classes."""

    rows: np.ndarray
    """The place of each row among all rows of the table, from 0."""
    labels: np.ndarray
    """Each row's true class as an index into `classes`, or −1 if the classifier lacks it."""
    columns: Columns
    """The columns that are no label, prediction or score. Any of them may name groups or splits."""
    name_column: str | None = None
    """The title of the column that names the rows, usually by their files."""
    left_out: dict[str, int]
    """The number of rows left out for each reason, such as `unlabelled`."""
    labels_from: str
    """Where the labels come from, in words."""
    notes: tuple[str, ...] = ()
    """Sentences that say which column was used for what."""

    @property
    def ids_rise(self) -> bool:
        """Whether the rows are named by increasing numbers, which may merely count them."""
        if not self.name_column:
            return False
        return bool((np.diff(self.columns[self.name_column].numbers, prepend=-np.inf) > 0).all())

    def column_texts(self) -> dict[str, list[str]]:
        """Return `columns` as Python strings."""
        return {title: column.texts() for title, column in self.columns.items()}

    def stated_splits(self, unseen: bool) -> np.ndarray | None:
        """Return each row's split, if the columns give splits: see `find_stated_splits`."""
        return find_stated_splits(self.columns, self.classes, unseen)


def read_prediction_table(
    path: Path, data: DataSettings, prediction_column: str | None = None
) -> PredictionTable:
    """Read a file of labels and predictions, or raise an error if its columns are in doubt.

    `data` may name the columns of labels and of groups, and labels to exclude or keep.
    """
    columns, list_titles = _load_columns(path, [data.label_column, prediction_column])
    named_outputs = _find_named("--prediction-column", prediction_column, columns, path)
    named_labels = _find_named("--label-column", data.label_column, columns, path)
    if named_labels and named_labels == named_outputs:
        raise InputError(
            f"The column {named_labels} cannot be both the labels and the predictions."
        )
    group = find_title(data.group, columns)
    proposed = [named_labels] if named_labels else _propose_labels(columns, {named_outputs, group})
    if not proposed:
        raise InputError(
            f"{path} has the columns {format_list(list(columns), 20)}. {NEEDED_COLUMNS}"
        )

    # A table may have the classes both by name and by number, so try each column of labels.
    errors = []
    for label_title in proposed:
        every_label = columns[label_title].categories
        if every_label.names == [""]:
            errors.append(f"The column {label_title} of {path} is empty. {NEEDED_COLUMNS}")
            continue
        no_label = find_no_label_marks(every_label.counts(), path.name, data)
        rows, left_out = _find_labelled_rows(every_label, no_label, data.exclude_labels)
        labels = every_label.take(rows)
        rest = {title: columns[title].take(rows) for title in columns if title != label_title}
        try:
            outputs = find_model_outputs(labels, every_label.names, rest, rows, named_outputs)
            break
        except InputError as error:
            errors.append(str(error))
    else:
        raise InputError(errors[0])
    outputs = outputs.without_classes(data.exclude_labels)

    roles = {
        title: Role.GROUPS if title == group else possible_roles(title, column, labels, outputs)
        for title, column in rest.items()
        if title not in outputs.titles
    }
    unsettled = Role.NONE if named_outputs else Role.PREDICTIONS
    # Beside probabilities alone, a column such as `Label` may be the model's prediction.
    if not named_labels or not (named_outputs or outputs.has_class_column):
        unsettled |= Role.LABELS
    if doubtful := [title for title in roles if roles[title] & unsettled]:
        hint = " For probabilities, name any one of their columns."
        raise InputError(
            f"In {path.name}, the labels would be the column {label_title}, and the predictions "
            f"{outputs.description}. But {format_list(doubtful)} could be the true labels or the "
            "predictions too. Name the two with `--label-column` and `--prediction-column`."
            + ("" if outputs.has_class_column else hint)
        )
    others = {title: rest[title] for title in roles if Role.GROUPS in roles[title]}
    if "abstain" in columns:  # in pacssl's own tables, `set` lists classes and is not a split
        others.pop("set", None)
    name_column = _find_name_column(others)
    if not named_labels and labels_follow_outputs(labels, outputs, others.get(name_column or "")):
        raise InputError(
            f"In {path.name}, the column {label_title} follows from {outputs.description} in every "
            "row, so it may be the model's own prediction. Name the column of true labels with "
            "`--label-column`, even if it is this one."
        )

    uses = {
        "Labels": f"the column {label_title}",
        "Predictions": outputs.description,
        "Names of rows": name_column,
        "Searched for groups and splits": format_list([t for t in others if t != name_column], 10),
        "Not used": format_list([t for t in (*roles, *list_titles) if t not in others], 10),
    }
    if group and group not in others:  # the labels or the predictions may be the groups
        others[group] = columns[group].take(rows)
    return PredictionTable(
        **vars(outputs),
        rows=rows,
        labels=labels.index_in(outputs.classes),
        columns=others,
        name_column=name_column,
        left_out=left_out,
        labels_from=f"the column {label_title} of {path.name}",
        notes=tuple(f"{use}: {titles}." for use, titles in uses.items() if titles),
    )


def predictions_from_arrays(
    labels: ArrayLike,
    predictions: ArrayLike,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> PredictionTable:
    """Make a table from lists, arrays or tensors. Rows whose label is None or NaN are left out.

    `predictions` holds a class for each label, or a row of probabilities whose columns are the
    `classes` (by default 0, 1, …). `groups`, if given, becomes the column `groups`.
    """
    truth = Column.from_texts(_as_names("labels", labels)).categories
    values, count = _as_array("predictions", predictions), len(truth.codes)
    if values.ndim not in (1, 2) or len(values) != count or not count:
        raise InputError(f"There are {count:,} labels, and predictions of shape {values.shape}.")
    rows, left_out = _find_labelled_rows(truth, {""}, [])
    truth, values = truth.take(rows), values[rows]

    if values.ndim == 1:
        predicted = Column.from_texts(_as_names("predictions", values)).categories
        check_no_gaps(predicted, rows)
        outputs = ModelOutputs.from_classes(truth, predicted)
    else:
        names = _as_names("classes", range(values.shape[1]) if classes is None else classes)
        if len(names) != values.shape[1] or values.dtype.kind not in "biuf":
            raise InputError(
                f"The probabilities must be numbers in {len(names)} columns, one for each class."
            )
        outputs = ModelOutputs.from_probabilities(truth, names, values.astype(float), rows)

    columns = {}
    if groups is not None:
        group_names = _as_names("groups", groups)
        if len(group_names) != count:
            raise InputError(f"There are {count:,} labels, and {len(group_names):,} groups.")
        columns["groups"] = Column.from_texts(group_names).take(rows)
    return PredictionTable(
        **vars(outputs),
        rows=rows,
        labels=truth.index_in(outputs.classes),
        columns=columns,
        left_out=left_out,
        labels_from="the array `labels`",
    )


def class_name(value: object) -> str:
    """Return the name under which a table lists a class, so that 3, 3.0 and "3" are the same."""
    return tidy_cell(str(value))


def _as_array(argument: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument} is not an array: {error}") from error


def _as_names(argument: str, values: Any) -> list[str]:
    array = _as_array(argument, values)
    if array.ndim != 1:
        raise InputError(
            f"{argument} has shape {array.shape}; it must be a list of names or numbers."
        )
    # NaN is the one value that differs from itself.
    return [
        "" if value is None or value != value else class_name(value) for value in array.tolist()
    ]


def _load_columns(path: Path, named: list[str | None]) -> tuple[Columns, tuple[str, ...]]:
    """Return the file's columns by their titles, and the titles of the columns that hold lists."""
    table = _load_only_table(path, named)
    head = table.head()
    line = 0 if table.titles else _find_header(head, named)[0]
    header = table.titles or head.get(line, [])
    titled = [index for index, title in enumerate(header) if title]
    for title, count in Counter(header[index].casefold() for index in titled).most_common(1):
        if count > 1:
            raise InputError(f"{path} has {count} columns called {title}.")
    body = table.below_header(line, header, key_columns=titled)
    if not len(body):
        raise InputError(f"{path} has no rows below its titles. {NEEDED_COLUMNS}")
    is_delimited = line and path.suffix.lower() not in WORKBOOK_SUFFIXES
    if is_delimited and len(overlong := body.overlong_lines(header)):
        raise InputError(f"Line {overlong[0]} of {path} has more cells than there are titles.")
    titles = set(header)
    columns = {
        title: column
        for title, column in body.by_title().items()
        if title in titles or column.is_filled().any()
    }
    return columns, body.list_titles


def _load_only_table(path: Path, named: list[str | None]) -> Table:
    """Load the file's one table. Of several sheets, just one must have the usual titles."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")

    def score(rows: RowsByLine) -> tuple[int, int]:
        """Count the known titles, and then the rows that have the most common width."""
        widths = Counter(len(row) for row in rows.values() if len(row) > 1)
        return _find_header(rows, named)[1], max(widths.values(), default=0)

    tables = [table for table in load_tables(path, score, delimiters=",;\t|") if len(table)]
    tables = [table for table in tables if _find_header(table.head(), named)[1] > 1] or tables
    if len(tables) > 1:
        sheets = format_list([table.sheet for table in tables])
        raise InputError(f"{path} has several tables ({sheets}). Save the one you mean by itself.")
    if not tables:
        raise InputError(f"{path} has no rows. {NEEDED_COLUMNS}")
    return tables[0]


def _find_header(rows: RowsByLine, named: list[str | None]) -> tuple[int, int]:
    """Return the header's line, or 0 if there is none, and how many of its titles are known.

    Lines of other text may stand above the header. `named` has the titles that the user gave.
    """
    widths = {line: sum(map(bool, row)) for line, row in rows.items()}
    widths = {line: width for line, width in widths.items() if width > 1}
    if not widths:
        return next(iter(rows), 0), 0
    usual_width = Counter(widths.values()).most_common(1)[0][0]
    named_titles = [name for name in named if name and not name.isdecimal()]
    occurrences = Counter(cell for row in rows.values() for cell in row)

    def is_known_title(cell: str) -> bool:
        # A class may be called `true` or `target`, but it then occurs in many rows.
        if not cell or occurrences[cell] > 2 + len(rows) / 10:
            return False
        if cell.lower().endswith(IMAGE_SUFFIXES):  # such as `output/gt_7.png`
            return False
        return (
            is_label_title(cell)
            or has_word(PREDICTION_WORD, cell)
            or has_word(SCORE_WORD, cell)
            or any(find_title(name, [cell]) for name in named_titles)
        )

    candidates = list(widths)[:20]
    known = {line: sum(map(is_known_title, rows[line])) for line in candidates}
    best = max(
        candidates, key=lambda line: (known[line] > 0, widths[line] >= usual_width - 1, known[line])
    )
    # `--label-column 2` is for a table without a header.
    if any(named) and not named_titles and not known[best]:
        return 0, 0
    return best, known[best]


def _find_named(flag: str, wanted: str | None, columns: Columns, path: Path) -> str | None:
    title = find_title(wanted, columns)
    if wanted is not None and title is None:
        raise InputError(
            f"`{flag}` is {wanted}, and {path} has the columns {format_list(list(columns), 20)}. "
            "Choose one of them."
        )
    return title


def _propose_labels(columns: Columns, taken: set[str | None]) -> list[str]:
    """List the titles that may hold the true labels, the most likely first.

    `true_label` says more than `label`, and a class's name says more than its number.
    """
    return sorted(
        (title for title in columns if is_label_title(title) and title not in taken),
        key=lambda title: (
            columns[title].is_fractional,
            not has_word(TRUTH_WORD, title),
            title.casefold() != "label",
            not np.isnan(columns[title].numbers).all(),
        ),
    )


def _find_labelled_rows(
    labels: Categories, no_label: set[str], excluded: list[str]
) -> tuple[np.ndarray, dict[str, int]]:
    """Return the indices of the rows to use, and the number of other rows for each reason."""
    if unknown := sorted(set(excluded) - set(labels.names)):
        raise InputError(
            f"`exclude_labels` names {format_list(unknown)}, and no row has that label."
        )
    reasons = dict.fromkeys(no_label, "unlabelled")
    reasons |= {name: f"labelled {name}" for name in excluded}
    rows = np.flatnonzero(~labels.is_in(reasons))
    if not len(rows):
        raise InputError("No labelled row is left.")
    left_out, counts = Counter[str](), labels.counts()
    for name in sorted(reasons.keys() & counts.keys()):
        left_out[reasons[name]] += counts[name]
    return rows, dict(left_out)


def _find_name_column(columns: Columns) -> str | None:
    """Find the column that names the rows: file names, else a fitting title, else unique text."""
    ranks = {}
    for title, column in columns.items():
        if column.is_fractional or column.is_filled().mean() <= 0.5:
            continue
        is_text = bool(np.isnan(column.numbers).any())
        holds_files = is_text and column.share_matching(_IMAGE_FILE) > 0.5
        names_files = holds_files or title_matches(_NAME_TITLE, title)
        if names_files or (is_text and column.distinct_count == len(column)):
            ranks[title] = holds_files, names_files, column.distinct_count, column.cells.nbytes
    return max(ranks, key=ranks.__getitem__, default=None)
