"""`train_classifier`, which fits a network to labelled images by their cross-entropy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.tensors import Feeder
from pacssl.training.curves import Curve
from pacssl.training.finetune_settings import FinetuneSettings
from pacssl.training.loop import BaseTrainer, Views, run_epochs
from pacssl.utils.storage import Record


def train_classifier(
    model: GaussianModule,
    images: np.ndarray,
    labels: np.ndarray,
    views: Views,
    settings: FinetuneSettings,
    seed: int = 0,
    **options: Any,
) -> Curve:
    """Train the means of a model that maps views to logits, and return the training curve.

    Each step takes one view of each image of its batch. `options` are those of `run_epochs`.
    """
    device, batch_size = model.mean.device, min(settings.batch_size, len(images))
    trainer = ClassifierTrainer(model, settings, seed)
    recorder = _LossAndAccuracy(settings.epochs, len(images) // batch_size, device)
    feeders = Feeder(images, device), Feeder(labels, device)
    return run_epochs(trainer, recorder, feeders, batch_size, views, **options)


class ClassifierTrainer(BaseTrainer):
    """Takes single steps of `train_classifier`. Step inside `attached()`."""

    def __init__(self, model: GaussianModule, settings: FinetuneSettings, seed: int = 0) -> None:
        super().__init__(model, settings, seed, deterministic=True)
        self._smoothing = settings.label_smoothing

    def step(
        self, number: int, images: Tensor, labels: Tensor, views: Views, learning_rate: float
    ) -> tuple[Tensor, Tensor]:
        """Train on a batch. Return its loss and its accuracy, both from before the update."""
        logits, kl = self.forward(number, images, views)
        loss = cross_entropy(logits, labels, label_smoothing=self._smoothing)
        self.descend(loss, kl, learning_rate)
        return loss.detach(), (logits.argmax(1) == labels).float().mean()


class _LossAndAccuracy:
    """Keeps each step's loss and accuracy on the device, and averages them over each epoch."""

    def __init__(self, epochs: int, steps_per_epoch: int, device: torch.device) -> None:
        self.history = torch.zeros(epochs * steps_per_epoch, 2, device=device)
        self.details: dict[str, Tensor] = {}
        self._by_epoch = self.history.view(epochs, steps_per_epoch, 2)

    def record_step(self, step: int, loss: Tensor, accuracy: Tensor) -> None:
        self.history[step] = torch.stack([loss, accuracy])

    def finish_epoch(self, epoch: int, order: np.ndarray) -> None:
        """The steps have recorded all that an epoch's row needs."""

    def row(self, epoch: int) -> Record:
        loss, accuracy = self._by_epoch[epoch].mean(0).tolist()
        return {"epoch": epoch + 1, "loss": loss, "accuracy": accuracy}
