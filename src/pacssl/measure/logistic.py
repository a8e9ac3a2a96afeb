"""The probe that gets certified: multinomial logistic regression."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

_PENALTY = 0.05  # a weak Gaussian prior on the weights, so that separable data has an optimum
_CURVATURE = 0.01  # of the loss along a logit, once most images are classified well
_SAMPLE_ROWS, _DIRECTIONS = 1024, 256


def fit_logistic(
    features: Tensor,
    labels: Tensor,
    classes: int,
    *,
    penalty: float = _PENALTY,
    bias: bool = True,
    start: Tensor | None = None,
    iterations: int = 60,
    tolerance: float = 3e-4,
) -> Tensor:
    """Weights (width + 1, classes). The last row is the bias, or zero without one.

    `start` is such a probe, to go on from. The fit ends once a step gains less than `tolerance` of
    the loss. A class without an image takes no part in it. It gets the others' mean logit, and
    with a bias so much less that it is never predicted.
    """
    count, width = features.shape
    present, labels = labels.unique(return_inverse=True)
    mean = features.mean(0) * bias
    standard = features - mean
    scale = standard.norm().clamp(min=1e-12) / standard.numel() ** 0.5
    standard /= scale
    # A row for each class: a softmax over few classes is much faster along the outer axis.
    first = features.new_zeros(len(present), width + 1) if start is None else start.T[present]
    first_weights, first_offsets = first[:, :-1] * scale, first[:, -1] + first[:, :-1] @ mean
    ridge, offset_step = penalty * width / count, _CURVATURE**-0.5
    precondition = _preconditioner(standard, ridge)

    def unpacked(vector: np.ndarray) -> tuple[Tensor, Tensor]:
        move = torch.from_numpy(vector).to(features).view(first.shape)
        offsets = (first_offsets + offset_step * move[:, -1]) * bias
        return first_weights + precondition(move[:, :-1]), offsets[:, None]

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = unpacked(vector)
        log_chances = torch.addmm(offsets, weights, standard.T).log_softmax(0)
        misfit = -log_chances.gather(0, labels[None]).double().mean()
        residual = log_chances.exp_()
        residual[labels, torch.arange(count, device=labels.device)] -= 1
        by_weights = precondition(residual @ standard / count + ridge * weights)
        slope = torch.column_stack([by_weights, residual.mean(1) * offset_step * bias])
        value = misfit + ridge / 2 * weights.square().sum()
        # As a sum over images, since SciPy's tolerance is relative only for values above 1.
        return count * float(value), count * slope.flatten().double().cpu().numpy()

    still, options = np.zeros(first.numel()), {"maxiter": iterations, "ftol": tolerance}
    weights, offsets = unpacked(
        minimize(objective, still, jac=True, method="L-BFGS-B", options=options).x
    )
    fitted = torch.column_stack([weights / scale, offsets[:, 0] - weights @ mean / scale]).T
    probe = fitted.mean(1, keepdim=True).repeat(1, classes)
    probe[-1] -= math.log(count + 1) * bias
    return probe.index_copy_(1, present, fitted)


def _preconditioner(standard: Tensor, ridge: float) -> Callable[[Tensor], Tensor]:
    """About the inverse root of the Hessian, from a sample. It leaves the optimum alone."""
    sample = standard[:: math.ceil(len(standard) / _SAMPLE_ROWS)]
    _, spreads, directions = torch.linalg.svd(sample, full_matrices=False)
    curvatures = _CURVATURE * spreads[:_DIRECTIONS].square() / len(sample) + ridge
    steps, directions = curvatures.clamp(min=1e-6).rsqrt(), directions[:_DIRECTIONS]
    rest = steps[-1]  # for all weaker directions
    return lambda rows: rest * rows + (rows @ directions.T * (steps - rest)) @ directions
