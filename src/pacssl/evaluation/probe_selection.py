"""Choose the probe that gets certified, by validation on the prior split.

Each validation unit is scored by a probe that was fitted without it. The certificate split has no
part in the choice, so the choice costs no δ. This module needs no torch.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from pacssl.evaluation.linear_models import (
    RegularisationPath,
    discriminant_path,
    limit_threads,
    logistic_path,
)
from pacssl.evaluation.sample import FOLDS, Sample, last_fold
from pacssl.utils.errors import InputError

Item = TypeVar("Item")

_MANY_IMAGES = 10_000  # above this, regularisation hardly matters
_MANY_UNITS = 2_000  # from here on, one fold is validation enough
_IMPOSSIBLE = 1e4  # a logit this much lower is a probability of 0, which is in no prediction set


@dataclass(frozen=True)
class _Method:
    """A kind of probe."""

    name: str
    path: Callable[..., RegularisationPath]
    strengths: tuple[float, ...]
    """The strengths of regularisation to compare, the strongest first."""


_METHODS = (
    _Method("logistic regression", logistic_path, (1, 0.3, 0.1, 0.03)),
    _Method("shrinkage LDA", discriminant_path, (0.8, 0.6, 0.4, 0.2, 0.05)),
)
_METHODS_FOR_MANY_IMAGES = (_Method("logistic regression", logistic_path, (0.05,)),)


@dataclass(frozen=True)
class Selection:
    """The chosen probe, and what validation showed. Logits are calibrated."""

    method: str
    probe: np.ndarray
    """Fitted on all rows."""
    validation_probe: np.ndarray
    """Fitted without the last fold."""
    validation_logits: np.ndarray
    """Of the validation rows, which are the last rows that were given."""
    errors: dict[str, float]
    """The top-1 error in validation, for each method that was compared."""


def select_probe(prior: Sample, rows: np.ndarray, features: np.ndarray, classes: int) -> Selection:
    """Compare methods and strengths of regularisation, and fit the best on all rows.

    `rows` must be `fitting_rows(prior)`, and `features` has one row for each of them.
    """
    check_finite(features)
    labels = prior.labels[rows]
    validation = _CrossValidation(prior, rows, features, classes)
    methods = _METHODS if len(rows) <= _MANY_IMAGES else _METHODS_FOR_MANY_IMAGES
    with limit_threads(features.size * classes):
        results = [first_minimum(validation.run(method), _brier_score) for method in methods]
        best = min(results, key=_brier_score)
        probe = best.method.path(features, labels, classes, best.last_probe)(best.strength)
    probe *= best.scale
    probe[-1, np.setdiff1d(np.arange(classes), labels)] -= _IMPOSSIBLE
    errors = {result.method.name: result.error for result in results}
    return Selection(best.method.name, probe, best.scale * best.last_probe, best.logits, errors)


def probe_logits(probe: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Apply a probe of shape (width + 1, classes), whose last row is the bias."""
    check_finite(features)
    return features @ probe[:-1] + probe[-1]


def check_finite(*outputs: np.ndarray) -> None:
    """Raise an `InputError` if an encoder's outputs hold NaN or infinity."""
    if not all(np.isfinite(part).all() for part in outputs):
        raise InputError(
            "The encoder gave features that are not finite for some images, such as blank ones. "
            "Repair it: a certificate without these images would not cover them."
        )


def first_minimum(candidates: Iterable[Item], cost: Callable[[Item], float]) -> Item:
    """Take candidates for as long as their cost falls, and return the last that lowered it."""
    remaining = iter(candidates)
    best = next(remaining)
    for candidate in remaining:
        if not cost(candidate) < cost(best):
            break
        best = candidate
    return best


@dataclass(frozen=True)
class _Result:
    """How one method did in validation, at one strength of regularisation."""

    method: _Method
    strength: float
    last_probe: np.ndarray
    """Fitted without the last fold, and not calibrated."""
    scale: float
    """The factor that calibrates the logits."""
    logits: np.ndarray
    error: float
    brier_score: float


def _brier_score(result: _Result) -> float:
    """Rank by the Brier score, which is less noisy than the error and rewards calibration too."""
    return result.brier_score


class _CrossValidation:
    """Folds of whole units: `FOLDS` of them for a small sample, and only the last for a large."""

    def __init__(self, prior: Sample, rows: np.ndarray, features: np.ndarray, classes: int) -> None:
        units, labels = prior.units, prior.labels[rows]
        self._features, self._labels, self._classes = features, labels, classes
        last_start = len(units) - len(last_fold(units))
        starts = [last_start]
        if len(units) < _MANY_UNITS:
            starts = np.linspace(0, last_start, FOLDS, dtype=int).tolist()
        edges = np.unique(rows.searchsorted([*units.edges[starts], units.edges[-1]]))
        self._folds = [slice(start, stop) for start, stop in pairwise(edges)]
        self._truth = labels[edges[0] :]
        # Each unit counts once, as in the certificate.
        _, unit_of_row, sizes = np.unique(
            units.containing(rows[edges[0] :]), return_inverse=True, return_counts=True
        )
        self._weights = 1 / sizes[unit_of_row] / len(sizes)
        self._class_was_fitted = np.concatenate(
            [np.isin(labels[fold], _without(labels, fold)) for fold in self._folds]
        )

    def run(self, method: _Method) -> Iterator[_Result]:
        """Yield the method's result at each strength, fitting only when the next is asked for."""
        paths = [
            method.path(_without(self._features, fold), _without(self._labels, fold), self._classes)
            for fold in self._folds
        ]
        for strength in method.strengths:
            probes = [fit(strength) for fit in paths]
            logits = np.concatenate(
                [
                    probe_logits(probe, self._features[fold])
                    for probe, fold in zip(probes, self._folds, strict=True)
                ]
            )
            scale = self._calibration_scale(logits)
            residuals = softmax(scale * logits, axis=1)
            residuals[np.arange(len(logits)), self._truth] -= 1
            error = float(self._weights @ (logits.argmax(1) != self._truth))
            brier_score = float(self._weights @ np.square(residuals).sum(1))
            yield _Result(method, strength, probes[-1], scale, scale * logits, error, brier_score)

    def _calibration_scale(self, logits: np.ndarray) -> float:
        """Find the inverse temperature by temperature scaling. Label smoothing keeps it finite."""
        weights = self._weights * self._class_was_fitted
        smoothing = 1 / (len(logits) + 2)  # as in Platt scaling

        def cross_entropy(log_scale: float) -> float:
            logs = log_softmax(math.exp(log_scale) * logits, axis=1)
            of_truth = logs[np.arange(len(logs)), self._truth]
            return -float(weights @ ((1 - smoothing) * of_truth + smoothing * logs.mean(1)))

        unit_deviation = -math.log(max(float(logits.std(1).mean()), 0.01))
        bounds = unit_deviation - 3, unit_deviation + 4
        return math.exp(minimize_scalar(cross_entropy, bounds=bounds, options={"xatol": 0.02}).x)


def _without(rows: np.ndarray, fold: slice) -> np.ndarray:
    """Leave a fold out. For the last fold, which may be the only one, this copies nothing."""
    return rows[: fold.start] if fold.stop == len(rows) else np.delete(rows, fold, axis=0)
