"""AdamW, SGD and Muon on one flat vector of weights, with a state that is easy to checkpoint."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pacssl.runtime.arithmetic import pick_precision
from pacssl.training.fit_settings import FitSettings

_NEWTON_SCHULZ_STEPS = 4
_QUINTIC = 3.4445, -4.7750, 2.0315
# In one piece, the CIFAR-10 encoder's largest matrix would take a third of a step on a CPU.
_BLOCK_ROWS = 512


class FlatOptimizer:
    """Updates a flat vector in place, with the optimiser that `settings` names.

    `state` holds the vector and the optimiser's moments as plain tensors. It exists before the
    first step, so that a checkpoint can fill it in place.

    Muon needs the `shapes` of the parameters in the vector. It updates every matrix and kernel but
    the first, which reads pixels, and leaves the rest to AdamW.
    """

    def __init__(
        self,
        vector: Tensor,
        settings: FitSettings,
        weight_decay: float = 0.0,
        shapes: Sequence[torch.Size] = (),
    ) -> None:
        if not shapes or settings.optimizer != "muon":
            shapes = [vector.shape]
        self._sizes = [shape.numel() for shape in shapes]
        matrix_indices = [index for index, shape in enumerate(shapes) if len(shape) in (2, 4)]
        self._matrix_rows = {index: shapes[index][0] for index in matrix_indices[1:]}
        self._parameters = self._split(vector)
        matrices = [part for part in self._parameters if part.ndim == 2]
        others = [part for part in self._parameters if part.ndim == 1]

        self.state = {"vector": vector, "momentum": torch.zeros_like(vector)}
        momenta, beta = self._split(self.state["momentum"]), settings.momentum
        self._optimizers: list[torch.optim.Optimizer]
        if settings.optimizer == "sgd":
            sgd = torch.optim.SGD(others, momentum=beta, weight_decay=weight_decay, fused=True)
            self._optimizers = [sgd]
            slots = {"momentum_buffer": momenta}
        else:
            betas = beta, 0.999
            adamw = torch.optim.AdamW(others, betas=betas, weight_decay=weight_decay, fused=True)
            self._optimizers = [adamw, Muon(matrices, beta, weight_decay)] if matrices else [adamw]
            self.state["square"] = torch.zeros_like(vector)
            self.state["steps"] = vector.new_zeros(len(shapes)).squeeze()  # a count for each part
            slots = {
                "exp_avg": momenta,
                "exp_avg_sq": self._split(self.state["square"]),
                "step": list(self.state["steps"].view(-1)),
            }
        # PyTorch's optimisers would allocate their own state. Give them views of ours instead.
        for index, parameter in enumerate(self._parameters):
            optimizer = self._optimizers[-1 if index in self._matrix_rows else 0]
            optimizer.state[parameter] = {name: parts[index] for name, parts in slots.items()}

    def update(self, gradient: Tensor, learning_rate: float) -> None:
        """Take one step, given the flat gradient."""
        for parameter, part in zip(self._parameters, self._split(gradient), strict=True):
            parameter.grad = part
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()

    def _split(self, vector: Tensor) -> list[Tensor]:
        """Return views of a vector's parts: matrices for Muon, and the others flat."""
        rows = self._matrix_rows
        parts = enumerate(vector.split(self._sizes))
        return [part.view(rows[index], -1) if index in rows else part for index, part in parts]


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024): Nesterov momentum, with each matrix's step orthogonalised.

    Steps are scaled to the size of AdamW's (Liu et al., 2025), so one learning rate serves both.

    `torch.optim.Muon` always orthogonalises in bfloat16, which a CPU without it emulates at four
    times the cost of float32. This class follows the same rule in the precision that the hardware
    has, except that it orthogonalises a large matrix in blocks.
    """

    def __init__(self, matrices: Iterable[Tensor], momentum: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rate, beta = group["lr"], group["momentum"]
        for matrix in group["params"]:
            momentum = self.state[matrix]["exp_avg"].lerp_(matrix.grad, 1 - beta)
            direction = _orthogonalise(matrix.grad.lerp(momentum, beta))
            matrix.mul_(1 - rate * group["weight_decay"])
            matrix.sub_(direction, alpha=rate * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Move the singular values of each block of rows close to 1, and keep its singular vectors."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    if len(matrix) > _BLOCK_ROWS:
        blocks = matrix.tensor_split(math.ceil(len(matrix) / _BLOCK_ROWS))
        return torch.cat([_orthogonalise(block) for block in blocks])
    dtype = getattr(torch, pick_precision("auto", matrix.device))
    matrix = (matrix / matrix.norm().clamp(min=1e-12)).to(dtype)
    # Two steps at a time, on the small Gram matrix. More would blow up its rounding errors.
    for _ in range(_NEWTON_SCHULZ_STEPS // 2):
        gram = matrix @ matrix.T
        first = _newton_schulz_factor(gram)
        matrix = _newton_schulz_factor(first @ gram @ first) @ first @ matrix
    return matrix


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    """A Newton–Schulz step multiplies a matrix by this polynomial of its Gram matrix."""
    linear, cubic, quintic = _QUINTIC
    polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
    polynomial.diagonal().add_(linear)
    return polynomial
