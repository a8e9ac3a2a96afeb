"""Fit the probe that gets certified: the best of logistic regression and LDA in validation.

Each validation unit of the prior split is scored by a probe that was fitted without it. The
certificate split has no part in the choice, so the choice costs no δ.

A probe is a matrix (width + 1, classes) whose last row is the bias. This module needs no torch.
scikit-learn has both models, but importing it would add about a second to each job, and its solver
would give slightly different probes and hence other certificates.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from threadpoolctl import ThreadpoolController

from pacssl.evaluation.pilot import Pilot, check_finite, probe_logits, reference_features
from pacssl.evaluation.sample import FOLDS, Sample, Units, fitting_rows, last_fold
from pacssl.evaluation.scores import Candidate

Item = TypeVar("Item")
RegularisationPath = Callable[[float], np.ndarray]
"""Maps a strength of regularisation to a probe, always fitted on the same rows."""

_MANY_IMAGES = 10_000  # above this, regularisation hardly matters
_MANY_UNITS = 2_000  # from here on, one fold is validation enough
_IMPOSSIBLE = 1e4  # a logit this much lower is a probability of 0, which is in no prediction set
_WEAK_PENALTY = 0.05  # a weak Gaussian prior on the weights, so separable data has an optimum
_CURVATURE = 0.01  # of the loss along a logit, once most images are classified well
_PRECONDITIONER_ROWS = 1024
_PRECONDITIONER_AXES = 256
_THREAD_POOLS = ThreadpoolController()


def fit_classifier(prior: Sample, classes: list[str]) -> Pilot:
    """Fit the pilot of a classifier that is certified without a loss, on `prior.features`."""
    assert prior.features
    rows = fitting_rows(prior)
    pilot, _ = select_probe(prior, rows, prior.features(rows), classes)
    return pilot


def select_probe(
    prior: Sample, rows: np.ndarray, features: np.ndarray, classes: list[str]
) -> tuple[Pilot, np.ndarray]:
    """Compare kinds of probe and strengths of regularisation, and fit the best on all rows.

    `rows` must be `fitting_rows(prior)`, and `features` has one row for each of them. Returns the
    pilot with that probe, and the probe as fitted without the last fold. Both are calibrated.
    """
    check_finite(features)
    labels, validation = prior.labels[rows], _CrossValidation(prior, rows, features, len(classes))
    paths = {"logistic regression": logistic_path, "shrinkage LDA": discriminant_path}
    strengths = {  # from the strongest to the weakest
        "logistic regression": [1, 0.3, 0.1, 0.03],
        "shrinkage LDA": [0.8, 0.6, 0.4, 0.2, 0.05],
    }
    if len(rows) > _MANY_IMAGES:
        strengths = {"logistic regression": [_WEAK_PENALTY]}
    with _limit_threads(features.size * len(classes)):
        results = {
            name: first_minimum(validation.run(paths[name], strengths[name]), lambda r: r.brier)
            for name in strengths
        }
        chosen, best = min(results.items(), key=lambda item: item[1].brier)
        probe = paths[chosen](features, labels, len(classes), best.last_probe)(best.strength)
    probe *= best.scale
    probe[-1, np.setdiff1d(np.arange(len(classes)), labels)] -= _IMPOSSIBLE
    validation_rows = rows[-len(best.logits) :]
    pilot = Pilot(
        classes=classes,
        probes={"top1_error": probe},
        validation=replace(prior, for_pilot=True).scores(validation_rows, best.logits),
        validation_rows=validation_rows,
        candidates=[Candidate(name, each.error, name == chosen) for name, each in results.items()],
        reference_features=reference_features(features),
    )
    return pilot, best.scale * best.last_probe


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
    """How one kind of probe did in validation, at one strength of regularisation."""

    strength: float
    last_probe: np.ndarray  # fitted without the last fold, and not calibrated
    scale: float  # the factor that calibrates the logits
    logits: np.ndarray
    error: float
    brier: float  # it ranks probes: it is less noisy than the error, and rewards calibration too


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
        self._weights = unit_weights(units, rows[edges[0] :])
        self._class_was_fitted = np.concatenate(
            [np.isin(labels[fold], _without(labels, fold)) for fold in self._folds]
        )

    def run(
        self, path: Callable[..., RegularisationPath], strengths: list[float]
    ) -> Iterator[_Result]:
        """Yield the result at each strength, fitting only when the next is asked for."""
        features, labels, folds = self._features, self._labels, self._folds
        fits = [path(_without(features, f), _without(labels, f), self._classes) for f in folds]
        for strength in strengths:
            probes = [fit(strength) for fit in fits]
            by_fold = zip(probes, folds, strict=True)
            logits = np.concatenate([probe_logits(probe, features[f]) for probe, f in by_fold])
            scale = calibration_scale(logits, self._truth, self._weights * self._class_was_fitted)
            residuals = softmax(scale * logits, axis=1)
            residuals[np.arange(len(logits)), self._truth] -= 1
            error = float(self._weights @ (logits.argmax(1) != self._truth))
            brier = float(self._weights @ np.square(residuals).sum(1))
            yield _Result(strength, probes[-1], scale, scale * logits, error, brier)


def unit_weights(units: Units, rows: np.ndarray) -> np.ndarray:
    """Return weights for these rows by which each unit counts once, as in the certificate."""
    _, unit_of_row, sizes = np.unique(
        units.containing(rows), return_inverse=True, return_counts=True
    )
    return 1 / sizes[unit_of_row] / len(sizes)


def calibration_scale(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Find the inverse temperature by temperature scaling. Label smoothing keeps it finite."""
    smoothing = 1 / (len(logits) + 2)  # as in Platt scaling

    def cross_entropy(log_scale: float) -> float:
        logs = log_softmax(math.exp(log_scale) * logits, axis=1)
        of_truth = logs[np.arange(len(logs)), labels]
        return -float(weights @ ((1 - smoothing) * of_truth + smoothing * logs.mean(1)))

    unit_deviation = -math.log(max(float(logits.std(1).mean()), 0.01))
    bounds = unit_deviation - 3, unit_deviation + 4
    return math.exp(minimize_scalar(cross_entropy, bounds=bounds, options={"xatol": 0.02}).x)


def _without(rows: np.ndarray, fold: slice) -> np.ndarray:
    """Leave a fold out. For the last fold, which may be the only one, this copies nothing."""
    return rows[: fold.start] if fold.stop == len(rows) else np.delete(rows, fold, axis=0)


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    penalty: float = _WEAK_PENALTY,
    bias: bool = True,
    start: np.ndarray | None = None,
    iterations: int = 60,
    tolerance: float = 3e-4,
) -> np.ndarray:
    """Fit multinomial logistic regression with an L2 penalty, by preconditioned L-BFGS.

    `start` is a probe to warm-start from. The fit stops after `iterations` steps, or after a step
    that lowers the loss by less than the share `tolerance`. A class that has no row in `labels`
    is never predicted.
    """
    count, width = features.shape
    present, labels = np.unique(labels, return_inverse=True)
    mean = features.mean(0) * bias
    standard = features - mean
    scale = max(math.sqrt(np.einsum("ij,ij->i", standard, standard).mean() / width), 1e-12)
    standard /= scale

    # Parameters have a row for each class: a softmax is much faster along the outer axis.
    shape = len(present), width + 1
    initial = np.zeros(shape, features.dtype) if start is None else start.T[present]
    initial_weights = initial[:, :-1] * scale
    initial_offsets = initial[:, -1] + initial[:, :-1] @ mean
    ridge = penalty * width / count
    precondition, offset_step = _preconditioner(standard, ridge), _CURVATURE**-0.5
    true_class = labels, np.arange(count)

    def parameters(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the optimiser's vector, a preconditioned move from the start, into the model."""
        move = vector.astype(features.dtype).reshape(shape)
        offsets = (initial_offsets + offset_step * move[:, -1]) * bias
        return initial_weights + precondition(move[:, :-1]), offsets

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = parameters(vector)
        log_probabilities = log_softmax(weights @ standard.T + offsets[:, None], axis=0)
        residual = np.exp(log_probabilities.clip(min=-60))  # subnormal numbers make products slow
        residual[true_class] -= 1
        by_weights = precondition(residual @ standard / count + ridge * weights)
        gradient = np.column_stack([by_weights, residual.mean(1) * offset_step * bias])
        regulariser = ridge / 2 * float(np.square(weights).sum(dtype=float))
        value = regulariser - log_probabilities[true_class].mean(dtype=float)
        # As a sum over images, since SciPy's tolerance is relative only for values above 1.
        return count * value, count * gradient.ravel().astype(float)

    options = {"maxiter": iterations, "ftol": tolerance}
    with _limit_threads(features.size * classes):
        result = minimize(
            objective, np.zeros(initial.size), jac=True, method="L-BFGS-B", options=options
        )
    weights, offsets = parameters(result.x)
    probe = np.column_stack([weights / scale, offsets - weights @ mean / scale]).T
    return _add_absent_classes(probe, present, classes, math.log(count + 1) * bias)


def logistic_path(
    features: np.ndarray, labels: np.ndarray, classes: int, start: np.ndarray | None = None
) -> RegularisationPath:
    """Return logistic regression as a function of its penalty. Each fit starts from the last."""

    def fit(penalty: float) -> np.ndarray:
        nonlocal start
        start = fit_logistic(features, labels, classes, penalty=penalty, start=start)
        return start

    return fit


def discriminant_path(
    features: np.ndarray, labels: np.ndarray, classes: int, start: np.ndarray | None = None
) -> RegularisationPath:
    """Return linear discriminant analysis (LDA) as a function of its shrinkage s.

    The classes are Gaussians with the shared covariance (1 − s)·Σ + s·(tr Σ / width)·I. The
    solution is in closed form, so `start` is not used.
    """
    present, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    overall_mean = features.mean(0)
    means = np.stack([features[labels == label].mean(0) for label in range(len(present))])
    variances, axes = _principal_axes(features - means[labels])
    means -= overall_mean
    # The floors are for classes that have no variance at all.
    trace = max(float(variances.sum()), 1e-3 * float(features.var(0).sum()), 1e-12)
    mean_variance = trace / len(overall_mean)

    def fit(shrinkage: float) -> np.ndarray:
        precision_elsewhere = 1 / (shrinkage * mean_variance)
        precision_on_axes = 1 / ((1 - shrinkage) * variances + shrinkage * mean_variance)
        correction = (means @ axes.T * (precision_on_axes - precision_elsewhere)) @ axes
        weights = precision_elsewhere * means + correction
        offsets = np.log(counts / len(labels)) - (weights * (means / 2 + overall_mean)).sum(1)
        probe = np.column_stack([weights, offsets]).T.astype(features.dtype)
        return _add_absent_classes(probe, present, classes, math.log(len(labels) + 1))

    return fit


def _limit_threads(operations: int) -> AbstractContextManager[object]:
    """On small matrices, the threads of NumPy's and SciPy's BLAS spin and slow each other down."""
    return _THREAD_POOLS.limit(limits=1 if operations < 10**9 else None, user_api="blas")


def _add_absent_classes(
    probe: np.ndarray, present: np.ndarray, classes: int, margin: float
) -> np.ndarray:
    """Give each class without an image the others' mean logit less `margin`, so it never wins."""
    complete = probe.mean(1, keepdims=True).repeat(classes, axis=1)
    complete[-1] -= margin
    complete[:, present] = probe
    return complete


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean squares along the principal axes, largest first, and those axes as rows."""
    tall = len(rows) >= rows.shape[1]
    with _limit_threads(min(rows.shape) ** 3 // 2):
        squares, vectors = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    nonzero = np.flatnonzero(squares > 1e-6 * squares[-1])[::-1]
    squares, vectors = squares[nonzero], vectors.T[nonzero]
    axes = vectors if tall else vectors @ rows / np.sqrt(squares)[:, None]
    return squares / len(rows), axes


def _preconditioner(standard: np.ndarray, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
    """Approximate the Hessian's inverse square root from a subsample. The optimum is unchanged."""
    squares, axes = _principal_axes(standard[:: math.ceil(len(standard) / _PRECONDITIONER_ROWS)])
    axes = axes[:_PRECONDITIONER_AXES]
    steps = (_CURVATURE * squares[:_PRECONDITIONER_AXES] + ridge).clip(1e-6) ** -0.5
    step_elsewhere = float(steps.max(initial=1))  # for all weaker directions
    return lambda rows: step_elsewhere * rows + (rows @ axes.T * (steps - step_elsewhere)) @ axes
