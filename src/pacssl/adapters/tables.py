"""Certify anyone's classifier from its predictions, given as a table or as arrays.

Nothing is fitted, so all rows certify. Only `max_error` sets some aside, to list its thresholds.
"""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.data.groups import assign_groups
from pacssl.data.image_table import GIVEN_TEST, ImageTable, first_equal
from pacssl.data.pipeline import are_many_copies, split_table
from pacssl.data.splits import population_of
from pacssl.data.tables.prediction_tables import (
    PredictionTable,
    class_name,
    predictions_from_arrays,
    read_prediction_table,
)
from pacssl.evaluation.scores import Predictions, Scores, TopScores
from pacssl.store.row_matching import ROWS, EvaluationSet, file_name_keys, identify_rows
from pacssl.utils.arrays import checksum, digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record, file_digest

_VALIDATION_SHARE = 0.2
_PREDICTOR = (
    "The fixed classifier that made these predictions, its probabilities rounded as they are given "
    "and scaled to sum to 1."
)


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

    `predictions` holds a class for each of the `labels`, or a row of probabilities whose columns
    are the `classes` (by default 0, 1, …). The classifier must never have seen these images. They
    must be independent, or else `groups` must name each row's group. All rows certify, except that
    `max_error` sets aside a fifth, picked by `seed`, to list its thresholds.

    Nothing is remembered between calls: to choose among K classifiers or requests on the same
    rows, give each `candidates=K`. The result holds the claims that passed, by their quantity.
    """
    request = {
        "delta": delta,
        "candidates": candidates,
        "max_error": max_error,
        "coverage": coverage,
        "sensitivity": sensitivity,
        "negative": None if negative is None else class_name(negative),
    }
    settings = validate_as(CertificateSettings, request)
    table = predictions_from_arrays(labels, predictions, classes, groups)
    if table.probabilities is None and (max_error or coverage):
        raise InputError("max_error and coverage need each class's probability as the predictions.")
    data: Record = {"name": "predictions", "independent": independent, "split_seed": seed}
    if groups is not None:
        data["group"] = "groups"
    split = SplitPredictions(table, settings, validate_as(DataSettings, data))
    return certify(split.model(), settings)


class SplitPredictions:
    """A table of predictions whose rows are grouped into units, and split."""

    def __init__(
        self,
        table: PredictionTable,
        settings: CertificateSettings,
        data: DataSettings,
        file: Path | None = None,
    ) -> None:
        """Split the rows, or raise InputError if no certificate on them would hold."""
        settings.check_classes(table.classes)
        self.table, self._settings = table, settings
        self._file = file and {"file": file.name, "sha256": file_digest(file)}
        rows = assign_groups(_as_image_table(table, data), data)
        share = _VALIDATION_SHARE if settings.max_error else 0.0
        changes: Record = {"prior_fraction": share, "test_fraction": 0.0, "purpose": "frozen"}
        self._stated_splits = table.stated_splits(data.unseen)
        if self._stated_splits is not None and not data.unseen:
            # The classifier may have seen the rows marked `train` or `val`, so only `test` certify.
            if GIVEN_TEST not in self._stated_splits:
                raise InputError(
                    "The table's columns or file names say `train` or `val`, and none says `test`, "
                    "so every image may have trained or tuned the classifier. Give it test images; "
                    "or, if it has seen none of these, not even to choose an epoch, set "
                    "`unseen: true`."
                )
            rows, changes["own_weights"] = replace(rows, given_splits=self._stated_splits), True
        stated_independent = data.independent or data.grouped_by or data.copies == "keep"
        if table.probabilities is not None and not stated_independent:
            _check_no_repeats(table.probabilities[~rows.is_copy])
        self._data = data.model_copy(update=changes)
        self._rows = split_table(rows, self._data)
        # In the order of the splits, the validation rows come first.
        self._certifying = slice(self._rows.sizes["prior"], None)

    @classmethod
    def read(
        cls,
        path: Path,
        settings: CertificateSettings,
        data: DataSettings,
        prediction_column: str | None = None,
    ) -> "SplitPredictions":
        """Read and split a file. `data` says how its rows are grouped, and which are left out."""
        table = read_prediction_table(path, data, prediction_column)
        needs_probabilities = settings.coverage or (settings.max_error and table.confidence is None)
        if needs_probabilities and table.probabilities is None:
            raise InputError(
                f"{path} has no probabilities whose likeliest class is the prediction in every "
                "row. `coverage` needs a column for each class, named after it, and `max_error` "
                f"needs those or a confidence. {table.unusable or ' '.join(table.notes)}"
            )
        return cls(table, settings, data, path)

    def certifying_names(self) -> list[str]:
        """Return the name of each certifying row."""
        names = self._rows.names
        return [names[row] for row in self._rows.order[self._certifying].tolist()]

    def model(self) -> EvaluatedModel:
        """Return the classifier's scores, ready for `certify`."""
        versions = {"pacssl": version("pacssl")}
        provenance: Record = {"seed": self._data.split_seed, "versions": versions}
        if self._file:
            provenance["predictions"] = self._file
        splits = None
        if self._stated_splits is not None and self._data.unseen:  # then the splits are pooled
            splits = self._stated_splits[self._rows.order[self._certifying]]
        population = population_of(self._rows, self._data)
        counted, forced_errors = self._counted_rows(), self._forced_errors()
        held_out, validation = (
            self._scores(part, counted[part], forced_errors[part])
            for part in (self._certifying, slice(self._certifying.start))
        )
        return EvaluatedModel(
            context=ClaimContext(population=population, frozen=_PREDICTOR, external=True),
            predictions=Predictions(held_out, validation),
            classes=self.table.classes,
            splits=splits,
            provenance={"holdout": provenance},
        )

    def _counted_rows(self) -> np.ndarray:
        """Return whether each row of `order` is counted. Of an image's copies, a random one is."""
        rows, count = self._rows, len(self._rows.order)
        if rows.has_groups or not rows.is_copy.any():
            return np.ones(count, bool)
        shuffled = np.random.default_rng(self._data.split_seed).permutation(count)
        counted = np.zeros(count, bool)
        counted[shuffled[np.unique(rows.ordered_units[shuffled], return_index=True)[1]]] = True
        return counted

    def _forced_errors(self) -> np.ndarray:
        """Return whether each row of `order` counts against every claim."""
        table, errors = self.table, self._rows.leaked
        if self._settings.negative is not None and (
            table.probabilities is None or np.isin(table.probabilities, (0, 1)).all()
        ):
            # A word that is no label, such as `failed`, must not pass for a detected positive.
            errors = errors | ~np.isin(table.predicted, table.labels)
        return np.asarray(errors[self._rows.order])

    def _scores(self, part: slice, counted: np.ndarray, forced_errors: np.ndarray) -> Scores:
        table, rows = self.table, self._rows.order[part]
        truth = table.labels[rows], self._rows.ordered_units[part], counted, forced_errors
        if table.probabilities is None:
            confidence = np.ones(len(rows)) if table.confidence is None else table.confidence[rows]
            return TopScores(
                np.zeros((len(rows), 0)),
                *truth,
                top_class=table.predicted[rows],
                confidence=confidence,
            )
        logits = table.probabilities.take(rows, axis=0)
        with np.errstate(divide="ignore"):
            return Scores(np.log(logits, out=logits), *truth)

    def identify_rows(self, model: EvaluatedModel) -> EvaluationSet:
        """Identify the rows of a file by the classifier's outputs and by their names."""
        assert model.predictions and self._file
        table, rows, order = self.table, self._rows, self._rows.order
        validation = _output_keys(model.predictions.validation, table.classes)
        held_out = _output_keys(model.predictions.held_out, table.classes)
        by_class, by_output = np.concatenate([validation, held_out], axis=1)
        if rows.has_groups:
            groups = rows.unit_keys[order]
            by_class, by_output = by_class + groups, by_output + groups
        by_name = rows.digests[order] if table.name_column else None
        # Rising numbers may merely count the rows, and then change when one is deleted.
        by_stable_name = None if table.ids_rise else by_name
        by_file_name = file_name_keys(rows.names)
        outputs_vary = len(np.unique(by_output[:1000])) > 2 * len(table.classes)
        # One classifier's probabilities are more reliable than names, which may be renumbered.
        keys = {
            "probabilities": by_output if outputs_vary else None,
            "file names": None if by_file_name is None else by_file_name[order],
            "predictions": by_class if by_stable_name is None else None,
            "names": by_name,
        }
        label_names = [*table.classes, ""]  # the last stands for any label outside the classes
        labels = table.labels[order] % len(label_names)
        # Another classifier's table of the same rows has the same labels in the same order.
        contents = digests_of(label_names)[labels]
        if by_stable_name is not None:
            contents += by_stable_name
        contents += rows.given_splits[order].astype(np.uint64)  # to move a row is an edit too
        labels_checksum = checksum({"labels": contents[np.argsort(table.rows[order])]})
        return identify_rows(
            model,
            dataset=ROWS,
            checksums=[self._file["sha256"], labels_checksum],
            keys={kind: digests for kind, digests in keys.items() if digests is not None},
            names=(),  # only needed to find the mistakes that a card shows
            labels=labels,
            label_names=label_names,
            certifying=self._certifying,
        )


def _as_image_table(table: PredictionTable, data: DataSettings) -> ImageTable:
    """Describe the rows as images, whose hidden groups show in shared labels and shared errors."""
    columns, count = table.column_texts(), len(table.labels)
    cells = columns[table.name_column] if table.name_column else [""] * count
    names = [cell or f"row {row + 1}" for cell, row in zip(cells, table.rows.tolist(), strict=True)]
    digests = digests_of(names)
    same_name_is_copy = table.name_column and data.copies != "keep"
    return ImageTable(
        names=names,
        names_are_paths=bool(table.name_column),
        name_column=table.name_column,
        digests=digests,
        originals=first_equal(digests) if same_name_is_copy else np.arange(count),
        labels=np.where(table.labels < 0, len(table.classes), table.labels),
        columns=columns,
        looks=(table.predicted != table.labels)[:, None].astype(float),
        look_kind="errors",
        predicted=table.predicted,
        labels_from=table.labels_from,
        left_out=table.left_out,
    )


def _check_no_repeats(probabilities: np.ndarray) -> None:
    """Raise InputError if many rows have the very same probabilities, as copies of an image do."""
    # Rounded probabilities, and those close to 1, repeat among different images too.
    unrounded = np.any([abs(column - column.round(5)) > 1e-7 for column in probabilities.T], axis=0)
    distinctive = probabilities[unrounded & (probabilities.max(axis=1) < 0.999)]
    repeats = len(distinctive) - len({row.tobytes() for row in distinctive})
    if are_many_copies(repeats, len(probabilities)):
        raise InputError(
            f"{repeats:,} of the {len(probabilities):,} rows repeat another's probabilities to the "
            "last digit. If they are copies of one image, name each row's image or group with "
            "`group`. If they are different images, set `independent: true`."
        )


def _output_keys(scores: Scores, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return two digests of each row: of its predicted class, and of its probabilities too."""
    by_class = digests_of(classes)[scores.predicted]
    outputs = scores.logits if scores.logits.shape[1] else scores.probabilities
    # In single precision, since a spreadsheet drops the last digits.
    bits = outputs.astype(np.float32).view(np.uint32)
    multipliers = digests_of(map(str, range(bits.shape[1])))
    return by_class, np.einsum("ij,j->i", bits, multipliers) + by_class
