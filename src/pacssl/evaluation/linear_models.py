"""The two kinds of probe, in NumPy: multinomial logistic regression and shrinkage LDA.

Each gives a matrix of shape (width + 1, classes), whose last row is the bias. scikit-learn has
both, but importing it would add about a second to each job, and its solver would give slightly
different probes and hence other certificates.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import ThreadpoolController

RegularisationPath = Callable[[float], np.ndarray]
"""Maps a strength of regularisation to a probe, always fitted on the same rows."""

_DEFAULT_PENALTY = 0.05  # a weak Gaussian prior on the weights, so separable data has an optimum
_CURVATURE = 0.01  # of the loss along a logit, once most images are classified well
_PRECONDITIONER_ROWS = 1024
_PRECONDITIONER_AXES = 256
_OPERATIONS_WORTH_THREADS = 10**9
_THREAD_POOLS = ThreadpoolController()


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    penalty: float = _DEFAULT_PENALTY,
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
    with limit_threads(features.size * classes):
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


def limit_threads(operations: int) -> AbstractContextManager[object]:
    """Keep BLAS to one thread for a computation of few multiplications.

    On small matrices, the threads of NumPy's and SciPy's BLAS spin and slow each other down.
    """
    small = operations < _OPERATIONS_WORTH_THREADS
    return _THREAD_POOLS.limit(limits=1 if small else None, user_api="blas")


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
    with limit_threads(min(rows.shape) ** 3 // 2):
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
