"""The probe that gets certified: multinomial logistic regression."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

_PENALTY = 0.05  # a weak Gaussian prior on the weights, so that separable data has an optimum
_ITERATIONS = 150


def fit_logistic(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Weights (width + 1, classes), with the bias in the last row."""
    mean = features.mean(0)
    standard = features - mean
    scale = standard.norm().clamp(min=1e-12) / standard.numel() ** 0.5
    standard /= scale
    targets = torch.nn.functional.one_hot(labels, classes).float()
    penalty = _PENALTY * features.shape[1] / len(features)

    def as_probe(vector: np.ndarray) -> Tensor:
        return torch.tensor(vector, dtype=torch.float32, device=features.device).view(-1, classes)

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        probe = as_probe(vector)
        weights = probe[:-1]
        log_chances = torch.addmm(probe[-1], standard, weights).log_softmax(1)
        residual = (log_chances.exp() - targets) / len(features)
        value = penalty / 2 * weights.square().sum() - (log_chances * targets).sum(1).mean()
        slope = torch.cat([standard.T @ residual + penalty * weights, residual.sum(0)[None]])
        return float(value), slope.flatten().double().cpu().numpy()

    start = np.zeros((features.shape[1] + 1) * classes)
    options = {"maxiter": _ITERATIONS}
    probe = as_probe(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
    weights = probe[:-1] / scale
    return torch.cat([weights, (probe[-1] - mean @ weights)[None]])
