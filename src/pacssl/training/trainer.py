"""`train`, which fits a `GaussianModule` to pairs of views by PAC-Bayes with Backprop.

A prior and then its posterior are trained like this:

    prior = GaussianModule(module, sigma=0.01)
    loss = VICReg(dim=64, batch_size=250)
    settings = FitSettings(epochs=10, learning_rate=1e-3, eta=1e-6)
    train(prior, prior_images, views, loss, classic, settings)

    posterior = prior.posterior()
    train(posterior, images, views, loss, classic, FitSettings(epochs=1, learning_rate=1e-4))
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pacssl.losses.loss import Loss, Pairs
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.tensors import Feeder, unit_length
from pacssl.training.curve_recorder import CurveRecorder
from pacssl.training.curves import Curve
from pacssl.training.fit_settings import FitSettings
from pacssl.training.loop import BaseTrainer, Views, run_epochs
from pacssl.training.objectives import Objective
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import requested_keywords

OBJECTIVE_KEYWORDS = ("eta", "n_bound", "loss", "pairs")
"""What an objective may ask for, besides the risk, the KL divergence and n."""


def train(
    model: GaussianModule,
    images: np.ndarray | Tensor,
    views: Views,
    loss: Loss,
    objective: Objective,
    settings: FitSettings,
    *,
    seed: int = 0,
    n: int | None = None,
    n_bound: int | None = None,
    deterministic: bool = False,
    labels: np.ndarray | None = None,
    **options: Any,
) -> Curve:
    """Train a model's means and deviations in place, and return the training curve.

    Args:
        model: Maps a batch of views to `loss.dim` numbers each, which are scaled to unit length.
        images: The training images, one a row. A batch has `loss.batch_size` of them.
        views: Makes the views, two of each image.
        loss: The self-supervised loss.
        objective: What to minimise; see `pacssl.training.objectives`.
        settings: The epochs, the optimiser and the weight of the KL divergence.
        seed: Decides the order of the images, the views and the weights' noise.
        n: The objective's number of training images, if `images` are just a part of those.
        n_bound: The number of images that will certify, if not all. An objective may ask for it.
        deterministic: Train the means alone, without noise and without the KL divergence.
        labels: The classes of the first `len(labels)` images, for the curve's accuracy alone.
        options: Those of `run_epochs`, such as a `checkpoint`.

    Raises:
        InputError: If the loss, the KL divergence or the weights stop being finite.
    """
    device, batch_size = model.mean.device, loss.batch_size
    feeder = Feeder(images, device)
    if len(feeder) < batch_size:
        raise InputError(f"{len(feeder)} images are too few for a batch of {batch_size}.")
    steps = settings.epochs * (len(feeder) // batch_size)
    labels = np.full(len(feeder), -1) if labels is None else labels
    n = n or len(feeder)
    trainer = Trainer(model, loss, objective, settings, n, seed, deterministic, n_bound)
    recorder = CurveRecorder(loss, labels, len(feeder), steps, device)
    return run_epochs(trainer, recorder, [feeder], batch_size, views, **options)


class Trainer(BaseTrainer):
    """Takes single steps of `train`, whose arguments these are. Step inside `attached()`."""

    def __init__(
        self,
        model: GaussianModule,
        loss: Loss,
        objective: Objective,
        settings: FitSettings,
        n: int,
        seed: int = 0,
        deterministic: bool = False,
        n_bound: int | None = None,
    ) -> None:
        super().__init__(model, settings, seed, deterministic)
        self._loss, self._objective, self._n = loss, objective, n
        self._range = loss.range if settings.normalise_loss else (0, 1)
        self._offered = {"eta": settings.eta, "n_bound": n_bound or n, "loss": loss}
        self._keywords = requested_keywords(objective, OBJECTIVE_KEYWORDS, after=3)

    def step(
        self, number: int, images: Tensor, views: Views, learning_rate: float
    ) -> tuple[Pairs, Tensor, Tensor]:
        """Train on a batch, with one draw of the weights for both views of every image.

        Returns the embeddings, the loss and the KL divergence, all from before the update.
        """
        outputs, kl = self.forward(number, torch.cat([images, images]), views)
        pairs = Pairs(unit_length(outputs))
        value = self._loss.value(pairs)
        low, high = self._range
        offered = self._offered | {"pairs": pairs}
        keywords = {key: offered[key] for key in self._keywords}
        objective = self._objective((value - low) / (high - low), kl, self._n, **keywords)
        self.descend(objective, kl, learning_rate)
        return pairs, value.detach(), kl.detach()
