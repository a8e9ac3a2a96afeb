"""Certify anyone's classifier from what it said. Nothing is fitted."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import certify_classifier
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.matching import file_digests
from pacssl.certificates.reading import by_quantity
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.data.checks import FEW_COPIES, FEW_COPIES_SHARE
from pacssl.data.image_table import GIVEN_TEST, TRAIN, first_equal
from pacssl.data.readers.column import Categories, Column
from pacssl.data.readers.output_columns import refuse_gaps
from pacssl.data.readers.predictions import (
    PredictionTable,
    labelled_rows,
    read_prediction_table,
)
from pacssl.data.readers.probabilities import ModelOutputs
from pacssl.data.readers.stated_splits import refuse_unclear_splits, stated_splits
from pacssl.data.tables.vocabulary import tidy_cell
from pacssl.data.transition import Rows, divide, group_names
from pacssl.evaluation.scores import Predictions, Scores, TopScores
from pacssl.utils.digests import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, file_digest

_TRIAL_SHARE = 0.2
_PREDICTOR = (
    "The fixed classifier that made these predictions, its chances rounded as they are given and "
    "scaled to sum to 1."
)


@dataclass(frozen=True)
class Given:
    predictions: Predictions
    classes: list[str]
    about: ClaimContext
    provenance: Record
    names: list[str]
    """Of the certifying rows."""
    positions: np.ndarray
    """Where each row of the trial, and then each certifying row, stands in the table, from 0."""
    digests: np.ndarray | None
    """uint64: of those rows' own names, if they have any."""
    ids_rise: bool
    """The names are numbers that only rise. They may count the rows, and change with a deletion."""
    file_digests: np.ndarray | None
    """Likewise of paths without their folders, if these still tell the rows apart."""
    group_digests: np.ndarray | None
    """Likewise of their groups' names."""
    splits: np.ndarray | None
    """The split that the table states for each certifying row, if it states several."""
    notes: tuple[str, ...]
    """Which columns were used, in sentences."""


def certify_predictions(
    labels: ArrayLike,
    predictions: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    independent: bool = False,
    delta: float = 0.04,
    candidates: int = 1,
    max_error: float | None = None,
    coverage: float | None = None,
    negative: str | int | None = None,
    sensitivity: float | None = None,
    seed: int = 0,
) -> dict[str, Certificate]:
    """Bound a fixed classifier's errors, each with probability at least 1 − `delta`.

    `predictions` holds a class for each of the `labels`, or a row of chances whose columns are the
    `classes` (by default 0, 1, …). The classifier must never have seen these images, and they must
    be independent, or else `groups` must name each row's group. All rows certify, but for a fifth,
    picked by `seed`, that lists the thresholds for `max_error`.

    Nothing is remembered between calls: to choose among K classifiers or requests on the same
    rows, give each `candidates=K`. The result has the claims that passed, by their quantity.
    """
    limits = {"max_error": max_error, "coverage": coverage, "sensitivity": sensitivity}
    name = None if negative is None else tidy_cell(str(negative))
    shares = {"delta": delta, "candidates": candidates}
    asked = validate_as(CertificateSettings, limits | shares | {"negative": name})
    truth, said = _categories("labels", labels), _array("predictions", predictions)
    if said.ndim not in (1, 2) or len(said) != (count := len(truth.codes)) or not count:
        raise InputError(
            f"There are {len(truth.codes):,} labels, and predictions of shape {said.shape}."
        )
    if said.ndim == 1 and (max_error or coverage):
        raise InputError("max_error and coverage need each class's chances as the predictions.")
    rows, left_out = labelled_rows(truth, {""}, [])
    truth, said = truth.take(rows), said[rows]
    if said.ndim == 1:
        refuse_gaps(predicted := _categories("predictions", said), rows)
        outputs = ModelOutputs.of_classes(truth, predicted)
    else:
        titles = _texts("classes", range(said.shape[1]) if classes is None else classes)
        if len(titles) != said.shape[1] or said.dtype.kind not in "biuf":
            raise InputError(f"The chances must be numbers in {len(titles)} columns, one a class.")
        outputs = ModelOutputs.of_probabilities(truth.names, titles, said.astype(float), rows)
    data: Record = {"name": "predictions", "independent": independent, "split_seed": seed}
    columns = {}
    if groups is not None:
        if len(members := _texts("groups", groups)) != count:
            raise InputError(f"There are {count:,} labels, and {len(members):,} groups.")
        columns["groups"], data["group"] = Column.of(members).take(rows), "groups"
    table = PredictionTable(rows, left_out, truth, outputs, "the array `labels`", columns)
    given = _split(table, asked, validate_as(DataSettings, data))
    return by_quantity(
        certify_classifier(given.predictions, given.classes, given.about, asked, given.provenance)
    )


def read_predictions(
    path: Path, asked: CertificateSettings, data: DataSettings, prediction_column: str | None = None
) -> Given:
    """From a table. `data` says how its rows are grouped, and which labels are left out."""
    table = read_prediction_table(path, data, prediction_column)
    has_all, has_top = (
        x is not None for x in (table.outputs.probabilities, table.outputs.confidence)
    )
    if not has_all and (asked.coverage or (asked.max_error and not has_top)):
        raise InputError(
            f"{path} has no probabilities whose likeliest class is the prediction in every row. "
            "`coverage` needs a column for each class, named after it, and `max_error` needs those "
            f"or a confidence. {table.unusable or ' '.join(table.notes)}"
        )
    given = _split(table, asked, data)
    source = {"predictions": {"file": path.name, "sha256": file_digest(path)}}
    return replace(given, provenance=given.provenance | source)


def _array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array: {error}") from error


def _texts(name: str, values: Any) -> list[str]:
    if (array := _array(name, values)).ndim != 1:
        raise InputError(f"{name} has shape {array.shape}; it must be a list of names or numbers.")
    return ["" if v is None or v != v else tidy_cell(str(v)) for v in array.tolist()]


def _categories(name: str, values: Any) -> Categories:
    return Column.of(_texts(name, values)).categories


def _split(table: PredictionTable, asked: CertificateSettings, data: DataSettings) -> Given:
    outputs = table.outputs
    asked.check_classes(outputs.classes)
    labels = table.labels.among(outputs.classes)
    share = _TRIAL_SHARE if asked.max_error else 0.0
    cutting: Record = {"prior_fraction": share, "test_fraction": 0.0, "purpose": "frozen"}
    rows, splits = _rows(table, labels, data), stated_splits(table.columns, outputs.classes)
    if splits is None and not data.unseen:
        refuse_unclear_splits(table.columns, outputs.classes)
    elif splits is not None and not data.unseen:
        if GIVEN_TEST not in splits:
            raise InputError(
                "The table's columns or file names say `train` or `val`, and none says `test`, so "
                "every image may have trained or tuned the classifier. Give it test images; or, if "
                "it has seen none of these, not even to choose an epoch, set `unseen: true`."
            )
        rows, cutting["own_weights"] = replace(rows, given=splits), True
    data = data.model_copy(update=cutting)
    vouched = data.independent or data.grouped_by or data.copies == "keep"
    if outputs.probabilities is not None and not vouched:
        _refuse_repeats(outputs.probabilities[~rows.is_copy])
    (division := divide(rows, data)).check(data)
    cut, grouped = division.cut, rows.groups is not None
    counted = np.ones(len(cut.order), bool)
    if not grouped and rows.is_copy.any():  # of an image's copies, one at random counts
        shuffled = np.random.default_rng(data.split_seed).permutation(len(cut.order))
        counted[:] = False
        counted[shuffled[np.unique(cut.groups[shuffled], return_index=True)[1]]] = True

    faults, probabilities = cut.faults, outputs.probabilities
    if asked.negative is not None and (
        probabilities is None or np.isin(probabilities, (0, 1)).all()
    ):
        # A word that is no label, such as `failed`, must not pass for a positive that was caught.
        faults = faults | ~np.isin(outputs.predicted, labels)[cut.order]

    def scores(part: slice) -> Scores:
        own = cut.order[part]
        shared = labels[own], cut.groups[part], counted[part], faults[part]
        if probabilities is None:
            stated = np.ones(len(own)) if outputs.confidence is None else outputs.confidence[own]
            top = outputs.predicted[own]
            return TopScores(np.zeros((len(own), 0)), *shared, top_class=top, confidence=stated)
        chosen = probabilities.take(own, axis=0)
        with np.errstate(divide="ignore"):
            return Scores(np.log(chosen, out=chosen), *shared)

    trial, held_out = slice(len(cut.prior)), slice(len(cut.prior), None)
    origin = {"labels_from": table.labels_from, "left_out": table.left_out}
    population = division.population.model_copy(update=origin)
    ids = table.columns[table.files].numbers if table.files else None
    return Given(
        Predictions(scores(held_out), scores(trial)),
        outputs.classes,
        ClaimContext(population=population, frozen=_PREDICTOR, external=True),
        {"seed": data.split_seed, "versions": {"pacssl": version("pacssl")}},
        names=np.array(rows.names, object)[cut.order[held_out]].tolist(),
        positions=table.rows[cut.order],
        digests=rows.digests[cut.order] if table.files else None,
        ids_rise=ids is not None and bool((np.diff(ids) > 0).all()),
        file_digests=None if (files := file_digests(rows.names)) is None else files[cut.order],
        group_digests=rows.keys[cut.order] if grouped else None,
        splits=splits[cut.order[held_out]] if splits is not None and data.unseen else None,
        notes=table.notes,
    )


def _rows(table: PredictionTable, labels: np.ndarray, data: DataSettings) -> Rows:
    """Groups show in shared labels, and in shared errors."""
    columns = {title: column.texts() for title, column in table.columns.items()}
    files = columns[table.files] if table.files else [""] * len(labels)
    names = [file or f"row {row + 1}" for file, row in zip(files, table.rows.tolist(), strict=True)]
    predicted, digests = table.outputs.predicted, digests_of(names)
    distinct = data.copies == "keep" or not table.files
    return Rows(
        names=names,
        digests=digests,
        originals=np.arange(len(names)) if distinct else first_equal(digests),
        groups=group_names(names, columns, data),
        labels=np.where(labels < 0, len(table.outputs.classes), labels),
        given=np.full(len(names), TRAIN),
        columns={title: cells for title, cells in columns.items() if title != table.files},
        looks=(predicted != labels)[:, None].astype(float),
        look_is="errors",
        are_files=bool(table.files),
        predicted=predicted,
    )


def _refuse_repeats(chances: np.ndarray) -> None:
    """Rounded or saturated chances repeat by themselves."""
    precise = np.any([abs(column - column.round(5)) > 1e-7 for column in chances.T], axis=0)
    telling = chances[precise][chances[precise].max(axis=1) < 0.999]
    repeats = len(telling) - len({row.tobytes() for row in telling})
    if repeats > max(FEW_COPIES, FEW_COPIES_SHARE * len(chances)):
        raise InputError(
            f"{repeats:,} of the {len(chances):,} rows repeat another's chances to the last digit. "
            "If they are copies of one image, name each row's image or group with `group`. If they "
            "are different images, set `independent: true`."
        )
