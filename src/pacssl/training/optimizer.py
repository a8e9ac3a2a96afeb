"""Fused AdamW and SGD on flat vectors, with a state of plain tensors that is easy to store."""

import math

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from pacssl.settings.recipe import FitSettings


def learning_rate(settings: FitSettings, step: int, steps: int) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    warm_up = min(1.0, 20 * (step + 1) / steps)
    return settings.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


class Optimizer:
    def __init__(self, vector: Tensor, settings: FitSettings, weight_decay: float = 0.0) -> None:
        self._settings, self._weight_decay = settings, weight_decay
        self.state = {"vector": vector, "momentum": torch.zeros_like(vector)}
        if settings.optimizer == "adamw":
            self.state |= {"square": torch.zeros_like(vector), "steps": vector.new_zeros(())}

    def update(self, gradient: Tensor, rate: float) -> None:
        state, momentum = self.state, self._settings.momentum
        if self._settings.optimizer == "adamw":
            adamw(
                [state["vector"]],
                [gradient],
                [state["momentum"]],
                [state["square"]],
                [],
                [state["steps"]],
                fused=True,
                amsgrad=False,
                beta1=momentum,
                beta2=0.999,
                lr=rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
        else:
            sgd(
                [state["vector"]],
                [gradient],
                [state["momentum"] if momentum else None],
                fused=True,
                weight_decay=self._weight_decay,
                momentum=momentum,
                lr=rate,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
