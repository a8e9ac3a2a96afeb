"""One step of PAC-Bayes with Backprop."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import FitSettings
from pacssl.losses.base import Loss
from pacssl.losses.pairs import Pairs
from pacssl.models.network import Network
from pacssl.runtime.seeds import stream
from pacssl.training.objectives import Objective
from pacssl.training.optimizer import learning_rate
from pacssl.training.variational import GaussianWeights, PointWeights


@dataclass
class Trainer:
    """A step's randomness depends on the seed and its number alone, so a resumed run repeats it."""

    network: Network
    weights: GaussianWeights | PointWeights
    augmenter: Augmenter
    loss: Loss
    objective: Objective
    settings: FitSettings
    seed: int
    steps: int
    done: int = 0
    early: tuple[int, Augmenter] | None = None
    """So many first steps take their views from another augmenter."""
    prior_labels: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """For the curve alone: those of the prior split, with which the training images begin."""

    def step(
        self, images: Tensor, observe: Callable[[Pairs, Tensor], None] | None = None
    ) -> Tensor:
        """Train on uint8 images, with one draw for both views. Returns the loss and the KL."""
        network = self.network
        kl = self.weights.draw(self.done, out=network.weights).requires_grad_()
        generator = stream(network.device, self.seed, "views", self.done)
        augmenter = self.early[1] if self.early and self.done < self.early[0] else self.augmenter
        pairs = Pairs(network(augmenter(torch.cat([images, images]), generator))[1])
        value = self.loss.value(pairs)
        network.gradient.zero_()
        self.objective(pairs, value, kl).backward()
        assert kl.grad is not None
        rate = learning_rate(self.settings, self.done, self.steps)
        self.weights.update(network.gradient, kl.grad, rate)
        self.done += 1
        if observe:
            observe(pairs, value)
        return torch.stack([value.detach().float(), kl.detach()])
