"""The probe that gets certified: of several, the one that does best on the trial.

The trial is units of the prior split, each scored by a probe that was fitted without it. The
certificate split has no part in the choice, so the choice costs no δ.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from pacssl.evaluation.logistic import fit_logistic, principal_axes, threads_for, with_absent
from pacssl.evaluation.pilot_sizes import MAP_IMAGES, PROBE_IMAGES, TRIAL_UNITS
from pacssl.evaluation.units import Units
from pacssl.utils.errors import InputError

# With more images, regularisation hardly matters. With more units, one fold is trial enough.
_FEW_IMAGES, _FEW_UNITS, _FOLDS = 10_000, 2_000, 4
_NEVER = 1e4  # a class that the prior split lacks has the chance 0, and so is in no set

Fit = Callable[[float], np.ndarray]
"""A probe for the same rows, from a strength of regularisation."""


@dataclass(frozen=True)
class Classifier:
    name: str
    probe: np.ndarray
    """Fitted on all rows."""
    tried: np.ndarray
    """Fitted without the last fold."""
    logits: np.ndarray
    """Of the trial, which is the last so many rows."""
    errors: dict[str, float]
    """The trial's top-1 error of each kind of probe."""


def last_fold(units: Units) -> Units:
    room = max(MAP_IMAGES * len(units) // len(units.rows), 2)  # few of very large groups
    return units[-max(min(len(units) // _FOLDS, TRIAL_UNITS, room), 1) :]


def fitted_rows(units: Units, seed: int) -> np.ndarray:
    """The rows of the prior split that probes take: all, unless there are very many."""
    last = last_fold(units).rows
    others = np.random.default_rng([seed, 2]).permutation(units.rows[: -len(last)])
    return np.concatenate([np.sort(others[:PROBE_IMAGES]), last])


def logits_of(probe: np.ndarray, features: np.ndarray) -> np.ndarray:
    refuse_infinite(features)
    return features @ probe[:-1] + probe[-1]


def refuse_infinite(*outputs: np.ndarray) -> None:
    if not all(np.isfinite(part).all() for part in outputs):
        raise InputError(
            "The encoder gave features that are not finite for some images, such as blank ones. "
            "Repair it: a certificate without these images would not cover them."
        )


def fit_classifier(
    features: np.ndarray, labels: np.ndarray, units: Units, rows: np.ndarray, classes: int
) -> Classifier:
    """`features` and `labels` are those of `rows`, which `fitted_rows` gave for `units`."""
    refuse_infinite(features)
    trial = _Trial(features, labels, units, rows, classes)
    families = _FAMILIES if len(rows) <= _FEW_IMAGES else _OF_MANY_IMAGES
    with threads_for(features.size * classes):
        found = {name: trial.best(*family) for name, family in families.items()}
        name, best = min(found.items(), key=lambda item: item[1].brier)
        probe = families[name][0](features, labels, classes, best.tried)(best.strength)
    probe *= best.scale
    probe[-1, np.setdiff1d(np.arange(classes), labels)] -= _NEVER
    errors = {name: tried.error for name, tried in found.items()}
    return Classifier(name, probe, best.scale * best.tried, best.logits, errors)


@dataclass(frozen=True)
class _Tried:
    strength: float
    tried: np.ndarray
    scale: float
    logits: np.ndarray
    error: float
    brier: float
    """It chooses among probes: it is less noisy than the error, and rewards good chances too."""


class _Trial:
    def __init__(
        self, features: np.ndarray, labels: np.ndarray, units: Units, rows: np.ndarray, classes: int
    ) -> None:
        self._features, self._labels, self._classes = features, labels, classes
        cut = len(units) - len(last_fold(units))
        firsts = np.linspace(0, cut, _FOLDS, dtype=int) if len(units) < _FEW_UNITS else [cut]
        edges = np.unique(rows.searchsorted([*units.edges[firsts], units.edges[-1]]))
        self._folds = [slice(*ends) for ends in pairwise(edges)]
        self._truth = labels[edges[0] :]
        # Each unit counts once, as in the certificate.
        _, unit, sizes = np.unique(
            units.edges.searchsorted(rows[edges[0] :], "right"),
            return_inverse=True,
            return_counts=True,
        )
        self._weights = 1 / sizes[unit] / len(sizes)
        self._known = np.concatenate(
            [np.isin(labels[fold], _without(labels, fold)) for fold in self._folds]
        )

    def best(self, family: Callable[..., Fit], strengths: tuple[float, ...]) -> _Tried:
        """From the strongest regularisation on, for as long as it gets better."""
        candidates = self._candidates(family, strengths)
        best = next(candidates)
        for candidate in candidates:
            if candidate.brier >= best.brier:
                break
            best = candidate
        return best

    def _candidates(
        self, family: Callable[..., Fit], strengths: tuple[float, ...]
    ) -> Iterator[_Tried]:
        features, labels, folds = self._features, self._labels, self._folds
        fits = [family(_without(features, f), _without(labels, f), self._classes) for f in folds]
        for strength in strengths:
            probes = [fit(strength) for fit in fits]
            logits = np.concatenate(list(map(logits_of, probes, (features[f] for f in folds))))
            scale = self._temperature(logits)
            misfit = softmax(scale * logits, axis=1)
            misfit[np.arange(len(logits)), self._truth] -= 1
            error = self._weights @ (logits.argmax(1) != self._truth)
            brier = self._weights @ np.square(misfit).sum(1)
            yield _Tried(strength, probes[-1], scale, scale * logits, float(error), float(brier))

    def _temperature(self, logits: np.ndarray) -> float:
        """The factor that calibrates the logits. Platt's smoothing keeps it finite."""
        weights, doubt = self._weights * self._known, 1 / (len(logits) + 2)

        def loss(power: float) -> float:
            logs = log_softmax(math.exp(power) * logits, axis=1)
            own = logs[np.arange(len(logs)), self._truth]
            return -float(weights @ ((1 - doubt) * own + doubt * logs.mean(1)))

        even = -math.log(max(float(logits.std(1).mean()), 0.01))  # gives a deviation of 1
        bounds = even - 3, even + 4
        return math.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02}).x)


def _without(rows: np.ndarray, fold: slice) -> np.ndarray:
    return rows[: fold.start] if fold.stop == len(rows) else np.delete(rows, fold, axis=0)


def _logistic(
    features: np.ndarray, labels: np.ndarray, classes: int, start: np.ndarray | None = None
) -> Fit:
    def fit(penalty: float) -> np.ndarray:
        nonlocal start
        start = fit_logistic(features, labels, classes, penalty=penalty, start=start)
        return start

    return fit


def _discriminant(
    features: np.ndarray, labels: np.ndarray, classes: int, start: np.ndarray | None = None
) -> Fit:
    """Gaussian classes with one covariance, (1 − s)·Σ + s·(tr Σ / width)·I for a strength s."""
    present, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    centre = features.mean(0)
    means = np.stack([features[labels == label].mean(0) for label in range(len(present))])
    variances, axes = principal_axes(features - means[labels])
    means -= centre
    # The classes may have no spread at all.
    level = max(float(variances.sum()), 1e-3 * float(features.var(0).sum()), 1e-12) / len(centre)

    def fit(strength: float) -> np.ndarray:
        rest = 1 / (strength * level)
        along = 1 / ((1 - strength) * variances + strength * level)
        weights = rest * means + (means @ axes.T * (along - rest)) @ axes
        offsets = np.log(counts / len(labels)) - (weights * (means / 2 + centre)).sum(1)
        fitted = np.column_stack([weights, offsets]).T.astype(features.dtype)
        return with_absent(fitted, present, classes, math.log(len(labels) + 1))

    return fit


Families = dict[str, tuple[Callable[..., Fit], tuple[float, ...]]]
"""By name, each kind of probe with its strengths of regularisation, the strongest first."""

_FAMILIES: Families = {
    "logistic regression": (_logistic, (1, 0.3, 0.1, 0.03)),
    "shrinkage LDA": (_discriminant, (0.8, 0.6, 0.4, 0.2, 0.05)),
}
_OF_MANY_IMAGES: Families = {"logistic regression": (_logistic, (0.05,))}
