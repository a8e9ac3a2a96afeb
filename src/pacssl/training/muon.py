"""Muon (Jordan et al., 2024): Nesterov momentum, with each matrix's step orthogonalised.

torch.optim.Muon always orthogonalises in bfloat16, which a processor without it emulates at
four times the cost of float32. This is the same rule, in the precision that the hardware has,
except that a large matrix is orthogonalised in blocks.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pacssl.runtime.device import pick_precision

_NEWTON_SCHULZ_STEPS = 4
_QUINTIC = 3.4445, -4.7750, 2.0315
# Whole, the CIFAR-10 encoder's largest matrix would take a third of a step on a CPU.
_BLOCK_ROWS = 512


class Muon(torch.optim.Optimizer):
    """Steps are as large as AdamW's (Liu et al., 2025), so that one learning rate serves both."""

    def __init__(self, matrices: Iterable[Tensor], momentum: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rate, beta = group["lr"], group["momentum"]
        for matrix in group["params"]:
            momentum = self.state[matrix]["exp_avg"].lerp_(matrix.grad, 1 - beta)
            direction = _orthogonalised(matrix.grad.lerp(momentum, beta))
            matrix.mul_(1 - rate * group["weight_decay"])
            matrix.sub_(direction, alpha=rate * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Each block of rows with the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    if len(matrix) > _BLOCK_ROWS:
        blocks = matrix.tensor_split(math.ceil(len(matrix) / _BLOCK_ROWS))
        return torch.cat([_orthogonalised(block) for block in blocks])
    precision = getattr(torch, pick_precision("auto", matrix.device))
    matrix = (matrix / matrix.norm().clamp(min=1e-12)).to(precision)
    # Two steps at a time, on the small Gram matrix. More would blow up its rounding errors.
    for _ in range(_NEWTON_SCHULZ_STEPS // 2):
        gram = matrix @ matrix.T
        first = _factor(gram)
        matrix = _factor(first @ gram @ first) @ first @ matrix
    return matrix


def _factor(gram: Tensor) -> Tensor:
    """A Newton–Schulz step multiplies a matrix by this polynomial of its Gram matrix."""
    linear, cubic, quintic = _QUINTIC
    polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
    polynomial.diagonal().add_(linear)
    return polynomial
