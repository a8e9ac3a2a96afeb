"""Certify anyone's classifier from what it said. Nothing is fitted."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pacssl.bounds.answer_table import Answers, class_name, read_answers
from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import certify_classifier
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.reading import by_quantity
from pacssl.bounds.scores import Predictions, Scores, labels_among
from pacssl.data.groups import group_names
from pacssl.data.rows import GIVEN, TRAIN, Rows, digests_of, first_equal
from pacssl.data.source import SPLIT_WORDS, some
from pacssl.data.units import FEW_COPIES, FEW_COPIES_SHARE, divide
from pacssl.errors import InputError
from pacssl.schema import validated
from pacssl.settings.data import DataSettings
from pacssl.settings.evaluation import CertificateSettings
from pacssl.storage import Record, file_digest

_TRIAL_SHARE = 0.2
_PREDICTOR = (
    "The fixed classifier that made these predictions, its chances rounded as they are given and "
    "scaled to sum to 1."
)


@dataclass(frozen=True)
class Given:
    predictions: Predictions
    classes: list[str]
    about: Circumstances
    provenance: Record
    names: list[str]
    """Of the certifying rows."""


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
    name = None if negative is None else class_name(negative)
    shares = {"delta": delta, "candidates": candidates}
    asked = validated(CertificateSettings, limits | shares | {"negative": name})
    names, said = _names("labels", labels), _array("predictions", predictions)
    if said.ndim not in (1, 2) or len(said) != len(names) or not len(names):
        raise InputError(f"There are {len(names):,} labels, and predictions of shape {said.shape}.")
    if said.ndim == 1 and (max_error or coverage):
        raise InputError("max_error and coverage need each class's chances as the predictions.")
    if said.ndim == 1:
        answers = Answers.of_predictions(names, _names("predictions", said))
    else:
        titles = _names("classes", range(said.shape[1]) if classes is None else classes)
        if len(titles) != said.shape[1] or said.dtype.kind not in "biuf":
            raise InputError(f"The chances must be numbers in {len(titles)} columns, one a class.")
        answers = Answers.of_chances(names, titles, said.astype(float))
    data: Record = {"name": "predictions", "independent": independent, "split_seed": seed}
    if groups is not None:
        if len(members := _names("groups", groups)) != len(names):
            raise InputError(f"There are {len(names):,} labels, and {len(members):,} groups.")
        answers, data["group"] = replace(answers, columns={"groups": members}), "groups"
    given = _split(answers, asked, validated(DataSettings, data), "the array `labels`")
    return by_quantity(
        certify_classifier(given.predictions, given.classes, given.about, asked, given.provenance)
    )


def read_predictions(path: Path, asked: CertificateSettings, data: DataSettings) -> Given:
    """From a table. `data` says how its rows are grouped, and which labels are left out."""
    title = data.label_column or "label"
    answers = read_answers(path, title, bool(asked.max_error or asked.coverage))
    given = _split(answers, asked, data, f"the column {title} of {path.name}")
    source = {"predictions": {"file": path.name, "sha256": file_digest(path)}}
    return replace(given, provenance=given.provenance | source)


def _array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array: {error}") from error


def _names(name: str, values: Any) -> list[str]:
    if (array := _array(name, values)).ndim != 1:
        raise InputError(f"{name} has shape {array.shape}; it must be a list of names or numbers.")
    return ["" if v is None or v != v else class_name(v) for v in array.tolist()]


def _split(answers: Answers, asked: CertificateSettings, data: DataSettings, source: str) -> Given:
    if absent := sorted(set(data.exclude_labels) - set(answers.labels)):
        raise InputError(f"`exclude_labels` names {some(absent)}, and no row has that label.")
    excluded = {"": "unlabelled"} | {label: f"labelled {label}" for label in data.exclude_labels}
    kept = np.flatnonzero([label not in excluded for label in answers.labels])
    if not len(kept):
        raise InputError("No labelled row is left.")
    # A label that is left out is no class, unless the classifier gives it a chance.
    real = answers.chances[kept].any(axis=0) | ~np.isin(answers.classes, list(excluded))
    classes = list(compress(answers.classes, real))
    answers = replace(answers, classes=classes, chances=answers.chances[:, real])
    asked.check_classes(classes)
    labels = labels_among(answers.labels, answers.classes)[kept]
    chances = answers.chances[kept]
    share = _TRIAL_SHARE if asked.max_error else 0.0
    cutting: Record = {"prior_fraction": share, "test_fraction": 0.0, "purpose": "frozen"}
    rows = _rows(answers, kept, labels, data)
    if not data.unseen and (own_splits := _own_splits(answers)):
        rows, cutting["own_weights"] = replace(rows, given=np.array(own_splits)[kept]), True
    data = data.model_copy(update=cutting)
    if not (data.independent or data.grouped_by or data.copies == "keep"):
        _refuse_repeats(chances[~rows.is_copy])
    (division := divide(rows, data)).check(data)
    cut, grouped = division.cut, rows.groups is not None
    # Of an image's copies, one at random counts.
    shuffled = np.random.default_rng(data.split_seed).permutation(len(cut.order))
    counted = np.full(len(cut.order), grouped)
    counted[shuffled[np.unique(cut.groups[shuffled], return_index=True)[1]]] = True

    faults = cut.faults
    if asked.negative is not None and np.isin(chances, (0, 1)).all():
        # A word that is no label, such as `failed`, must not pass for a positive that was caught.
        faults = faults | ~np.isin(chances.argmax(axis=1), labels)[cut.order]

    def scores(part: slice) -> Scores:
        with np.errstate(divide="ignore"):
            logits = np.log(chances[cut.order[part]])
        own = labels[cut.order[part]]
        return Scores(logits, own, cut.groups[part], counted[part], faults[part])

    trial, held_out = slice(len(cut.prior)), slice(len(cut.prior), None)
    left_out = Counter(excluded[label] for label in answers.labels if label in excluded)
    origin = {"labels_from": source, "left_out": dict(left_out)}
    population = division.population.model_copy(update=origin)
    return Given(
        Predictions(scores(held_out), scores(trial)),
        answers.classes,
        Circumstances(population=population, frozen=_PREDICTOR, external=True),
        {"seed": data.split_seed, "versions": {"pacssl": version("pacssl")}},
        [rows.names[row] for row in cut.order[held_out]],
    )


def _rows(answers: Answers, kept: np.ndarray, labels: np.ndarray, data: DataSettings) -> Rows:
    """Groups show in shared labels, and in shared errors."""
    names = [answers.files[row] if answers.files else f"row {row + 1}" for row in kept]
    columns = {title: [cells[row] for row in kept] for title, cells in answers.columns.items()}
    said, digests = answers.chances[kept].argmax(axis=1), digests_of(names)
    pairs = len(set(zip(labels, said, strict=True)))
    return Rows(
        names=names,
        digests=digests,
        originals=np.arange(len(kept)) if data.copies == "keep" else first_equal(digests),
        groups=group_names(names, columns, data),
        labels=np.where(labels < 0, len(answers.classes), labels),
        given=np.full(len(kept), TRAIN),
        # A column that follows from the label and the prediction only restates them.
        columns={
            t: c for t, c in columns.items() if len({*zip(labels, said, c, strict=True)}) > pairs
        },
        looks=(said != labels)[:, None].astype(float),
        look_is="errors",
        are_files=bool(answers.files),
    )


def _own_splits(answers: Answers) -> list[int]:
    """The splits that a column or the paths state, if any row trained or tuned the classifier."""
    classes = {name.casefold() for name in answers.classes}  # which may hold trains
    named = {word: split for word, split in SPLIT_WORDS.items() if word not in classes}
    for cells in answers.columns.values():
        words = (re.split(r"[/\\]", cell.casefold()) for cell in cells)
        splits = [next(filter(None, map(named.get, parts[::-1])), None) for parts in words]
        if {"train", "val"} & set(splits) and splits.count(None) < len(splits) / 2:
            return [GIVEN[split or "train"] for split in splits]
    return []


def _refuse_repeats(chances: np.ndarray) -> None:
    """Rounded or saturated chances repeat by themselves."""
    precise = (abs(chances - chances.round(5)) > 1e-7).any(axis=1)
    telling = chances[precise & (chances.max(axis=1) < 0.999)]
    repeats = len(telling) - len(np.unique(telling, axis=0))
    if repeats > max(FEW_COPIES, FEW_COPIES_SHARE * len(chances)):
        raise InputError(
            f"{repeats:,} of the {len(chances):,} rows repeat another's chances to the last digit. "
            "If they are copies of one image, name each row's image or group with `group`. If they "
            "are different images, set `independent: true`."
        )
