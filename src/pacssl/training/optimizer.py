"""AdamW, SGD or Muon on a flat vector, with a state of plain tensors that is easy to store."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pacssl.config.recipe import FitSettings
from pacssl.training.muon import Muon


def learning_rate(settings: FitSettings, step: int, steps: int) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    warm = settings.learning_rate * min(1.0, 20 * (step + 1) / steps)
    if settings.schedule == "trapezoid":
        return warm * min(1.0, 1.5 * (1 - step / steps))
    return warm * (1 + math.cos(math.pi * step / steps)) / 2


class Optimizer:
    """`state` exists before the first step, so that a checkpoint can fill it in place.

    `shapes` are those of the parameters in the vector. Muon takes every matrix and kernel among
    them but the first, which reads pixels, and leaves the rest to AdamW.
    """

    def __init__(
        self,
        vector: Tensor,
        settings: FitSettings,
        weight_decay: float = 0.0,
        shapes: Sequence[torch.Size] = (),
    ) -> None:
        self.state = state = {"vector": vector, "momentum": torch.zeros_like(vector)}
        shapes = shapes if shapes and settings.optimizer == "muon" else [vector.shape]
        self._sizes = [shape.numel() for shape in shapes]
        self._rows = dict([(i, s[0]) for i, s in enumerate(shapes) if len(s) in (2, 4)][1:])
        self._parameters = self._parts(vector)
        matrices, rest = ([p for p in self._parameters if p.ndim == ndim] for ndim in (2, 1))
        momenta, beta = self._parts(state["momentum"]), settings.momentum
        self._torch: list[torch.optim.Optimizer]
        if settings.optimizer == "sgd":
            self._torch = [
                torch.optim.SGD(rest, momentum=beta, weight_decay=weight_decay, fused=True)
            ]
            slots = {"momentum_buffer": momenta}
        else:
            self._torch = [
                torch.optim.AdamW(rest, betas=(beta, 0.999), weight_decay=weight_decay, fused=True),
                *([Muon(matrices, beta, weight_decay)] if matrices else []),
            ]
            steps = vector.new_zeros(len(shapes)).squeeze()  # AdamW counts for each part
            state |= {"square": torch.zeros_like(vector), "steps": steps}
            squares = self._parts(state["square"])
            slots = {"exp_avg": momenta, "exp_avg_sq": squares, "step": list(steps.view(-1))}
        for index, parameter in enumerate(self._parameters):
            own = self._torch[index in self._rows].state
            own[parameter] = {name: parts[index] for name, parts in slots.items()}

    def update(self, gradient: Tensor, rate: float) -> None:
        for parameter, part in zip(self._parameters, self._parts(gradient), strict=True):
            parameter.grad = part
        for optimizer in self._torch:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

    def _parts(self, vector: Tensor) -> list[Tensor]:
        """Views of it: matrices for Muon, and otherwise flat."""
        parts = enumerate(vector.split(self._sizes))
        return [part.view(self._rows[i], -1) if i in self._rows else part for i, part in parts]
