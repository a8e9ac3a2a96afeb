"""Fused AdamW or SGD on a flat vector, with a state of plain tensors that is easy to store."""

import math

import torch
from torch import Tensor

from pacssl.settings.recipe import FitSettings


def learning_rate(settings: FitSettings, step: int, steps: int) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    warm_up = min(1.0, 20 * (step + 1) / steps)
    return settings.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


class Optimizer:
    """`state` exists before the first step, so that a checkpoint can fill it in place."""

    def __init__(self, vector: Tensor, settings: FitSettings, weight_decay: float = 0.0) -> None:
        self.state = state = {"vector": vector, "momentum": torch.zeros_like(vector)}
        self._torch: torch.optim.Optimizer
        if settings.optimizer == "adamw":
            state |= {"square": torch.zeros_like(vector), "steps": vector.new_zeros(())}
            names = {"exp_avg": "momentum", "exp_avg_sq": "square", "step": "steps"}
            self._torch = torch.optim.AdamW(
                [vector], betas=(settings.momentum, 0.999), weight_decay=weight_decay, fused=True
            )
        else:
            names = {"momentum_buffer": "momentum"}
            self._torch = torch.optim.SGD(
                [vector], momentum=settings.momentum, weight_decay=weight_decay, fused=True
            )
        self._torch.state[vector] = {theirs: state[ours] for theirs, ours in names.items()}

    def update(self, gradient: Tensor, rate: float) -> None:
        self.state["vector"].grad, self._torch.param_groups[0]["lr"] = gradient, rate
        self._torch.step()
