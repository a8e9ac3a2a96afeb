"""Multinomial logistic regression.

A probe is a matrix (width + 1, classes) whose last row is the bias.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import ThreadpoolController

_PENALTY = 0.05  # a weak Gaussian prior on the weights, so that separable data has an optimum
_CURVATURE = 0.01  # of the loss along a logit, once most images are classified well
_SAMPLE_ROWS, _DIRECTIONS = 1024, 256
_BLAS, _LARGE = ThreadpoolController(), 10**9


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    penalty: float = _PENALTY,
    bias: bool = True,
    start: np.ndarray | None = None,
    iterations: int = 60,
    tolerance: float = 3e-4,
) -> np.ndarray:
    """`start` is a probe to go on from. A step that gains under `tolerance` of the loss is last."""
    (count, width), dtype = features.shape, features.dtype
    present, labels = np.unique(labels, return_inverse=True)
    mean = features.mean(0) * bias
    standard = features - mean
    scale = max(math.sqrt(np.einsum("ij,ij->i", standard, standard).mean() / width), 1e-12)
    standard /= scale
    # A row for each class: a softmax over few classes is much faster along the outer axis.
    first = np.zeros((len(present), width + 1), dtype) if start is None else start.T[present]
    first_weights, first_offsets = first[:, :-1] * scale, first[:, -1] + first[:, :-1] @ mean
    ridge, offset_step = penalty * width / count, _CURVATURE**-0.5
    precondition, own = _preconditioner(standard, ridge), (labels, np.arange(count))

    def unpacked(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        move = vector.astype(dtype).reshape(first.shape)
        offsets = (first_offsets + offset_step * move[:, -1]) * bias
        return first_weights + precondition(move[:, :-1]), offsets

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = unpacked(vector)
        log_chances = log_softmax(weights @ standard.T + offsets[:, None], axis=0)
        residual = np.exp(log_chances.clip(min=-60))  # subnormal numbers make products slow
        residual[own] -= 1
        by_weights = precondition(residual @ standard / count + ridge * weights)
        slope = np.column_stack([by_weights, residual.mean(1) * offset_step * bias])
        value = ridge / 2 * float(np.square(weights).sum(dtype=float)) - log_chances[own].mean(
            dtype=float
        )
        # As a sum over images, since SciPy's tolerance is relative only for values above 1.
        return count * value, count * slope.ravel().astype(float)

    still, options = np.zeros(first.size), {"maxiter": iterations, "ftol": tolerance}
    with threads_for(features.size * classes):
        found = minimize(objective, still, jac=True, method="L-BFGS-B", options=options)
    weights, offsets = unpacked(found.x)
    fitted = np.column_stack([weights / scale, offsets - weights @ mean / scale]).T
    return with_absent(fitted, present, classes, math.log(count + 1) * bias)


def threads_for(products: int) -> AbstractContextManager[object]:
    """On small matrices, the threads of NumPy's and SciPy's BLAS spin and slow each other down."""
    return _BLAS.limit(limits=1 if products < _LARGE else None, user_api="blas")


def with_absent(fitted: np.ndarray, present: np.ndarray, classes: int, drop: float) -> np.ndarray:
    """A class without an image gets the others' mean logit less `drop`, so it is not predicted."""
    probe = fitted.mean(1, keepdims=True).repeat(classes, axis=1)
    probe[-1] -= drop
    probe[:, present] = fitted
    return probe


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean squares along the rows' axes, largest first, and those axes as rows."""
    tall = len(rows) >= rows.shape[1]
    with threads_for(min(rows.shape) ** 3 // 2):
        squares, vectors = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    kept = np.flatnonzero(squares > 1e-6 * squares[-1])[::-1]
    squares, vectors = squares[kept], vectors.T[kept]
    return squares / len(rows), vectors if tall else vectors @ rows / np.sqrt(squares)[:, None]


def _preconditioner(standard: np.ndarray, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
    """About the inverse root of the Hessian, from a sample. It leaves the optimum alone."""
    squares, axes = principal_axes(standard[:: math.ceil(len(standard) / _SAMPLE_ROWS)])
    steps, axes = (
        (_CURVATURE * squares[:_DIRECTIONS] + ridge).clip(1e-6) ** -0.5,
        axes[:_DIRECTIONS],
    )
    rest = float(steps.max(initial=1))  # for all weaker directions
    return lambda rows: rest * rows + (rows @ axes.T * (steps - rest)) @ axes
