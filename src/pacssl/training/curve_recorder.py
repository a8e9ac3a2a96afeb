"""Records a training curve from what the steps compute anyway. It never affects the weights."""

import math

import numpy as np
import torch
from torch import Tensor

from pacssl.losses.loss import Loss, Pairs
from pacssl.training.curves import TERM
from pacssl.utils.storage import Record

_SAMPLE = 1_000  # images, which gives the accuracy a standard error of at most 0.016
_FEWEST_LABELS = 10
_RIDGE = 0.01  # times the mean eigenvalue


class CurveRecorder:
    """Collects the loss, its parts, the KL and the embeddings' quality, on the device.

    `labels` are those of the first `len(labels)` of the training images, with −1 for an image that
    has none. Only these images are used to judge the embeddings.

    `history` has each step's loss and KL. It goes into checkpoints, and so does `details`. Older
    checkpoints lack the details, so NaN in them stands for "not recorded".
    """

    def __init__(
        self, loss: Loss, labels: np.ndarray, image_count: int, steps: int, device: torch.device
    ) -> None:
        self._loss, self._labels = loss, labels
        self._steps_per_epoch = image_count // loss.batch_size
        batches_for_sample = _SAMPLE * image_count / max(len(labels), 1) / loss.batch_size
        kept_batches = min(math.ceil(batches_for_sample), self._steps_per_epoch)
        shapes = {
            "embeddings": (kept_batches, loss.batch_size, loss.dim),
            "quality": (steps // self._steps_per_epoch, 2),
            **{TERM + name: (steps,) for name in loss.part_names},
        }
        self.history = torch.zeros(steps, 2, device=device)
        self.details = {
            name: torch.full(shape, math.nan, device=device) for name, shape in shapes.items()
        }

    @torch.no_grad()
    def record_step(self, step: int, pairs: Pairs, value: Tensor, kl: Tensor) -> None:
        """Record a step whose loss was `value`, without making the host wait for a GPU."""
        self.history[step] = torch.stack([value.float(), kl.float()])
        for name, part in self._loss.parts(pairs, value).items():
            self.details[TERM + name][step] = part
        steps_left = self._steps_per_epoch - step % self._steps_per_epoch
        if steps_left <= len(self.details["embeddings"]):  # keep an epoch's last embeddings
            self.details["embeddings"][-steps_left] = pairs.a

    def finish_epoch(self, epoch: int, order: np.ndarray) -> None:
        """Judge the kept embeddings. `order` has the epoch's rows as (batches, batch size)."""
        kept = self.details["embeddings"].cpu()
        rows = order[-len(kept) :].ravel()
        chosen = np.flatnonzero(rows < len(self._labels))[-_SAMPLE:]
        embeddings = kept.flatten(0, 1)[chosen]
        if len(chosen) > 1 and embeddings.isfinite().all():
            quality = rank_and_accuracy(embeddings, self._labels[rows[chosen]])
            self.details["quality"][epoch] = torch.tensor(quality)

    def row(self, epoch: int) -> Record:
        """Return the curve's row for a finished epoch, counted from 0."""
        steps = slice(epoch * self._steps_per_epoch, (epoch + 1) * self._steps_per_epoch)
        losses, kls = self.history[steps].unbind(1)
        row = {"loss": float(losses.mean()), "kl": float(kls[-1])}
        for name in self._loss.part_names:
            row[TERM + name] = float(self.details[TERM + name][steps].mean())
        row["effective_rank"], row["accuracy"] = self.details["quality"][epoch].tolist()
        return {"epoch": epoch + 1} | {k: v for k, v in row.items() if math.isfinite(v)}


def rank_and_accuracy(embeddings: Tensor, labels: np.ndarray) -> tuple[float, float]:
    """Return the effective rank of the embeddings, and the accuracy of a linear probe on them.

    The effective rank is exp(entropy of the normalised singular values) (Roy and Vetterli, 2007).
    The accuracy is that of ridge regression on the labelled rows, leaving one out at a time. It is
    NaN if there are too few of them.
    """
    eigenvalues, components = _principal_components(embeddings)
    singular = eigenvalues.sqrt()
    rank = float(torch.special.entr(singular / singular.sum()).sum().exp())
    if not (labelled := labels >= 0).all():
        if labelled.sum() < _FEWEST_LABELS:
            return rank, math.nan
        eigenvalues, components = _principal_components(embeddings[torch.from_numpy(labelled)])
        labels = labels[labelled]
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    targets = torch.nn.functional.one_hot(classes).double()
    whitened = components / (eigenvalues + _RIDGE * eigenvalues.mean()).sqrt()
    leverage = whitened.square().sum(1, keepdim=True)
    # Removing an image's own share of its fit leaves the others' fit, up to a positive factor.
    fits = whitened @ (whitened.T @ targets) - leverage * targets
    return rank, float((fits.argmax(1) == classes).double().mean())


def _principal_components(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squared singular values of the embeddings, and their uncentred components."""
    z = embeddings.double()
    if len(z) < z.shape[1]:  # decompose the smaller of the two products
        eigenvalues, basis = torch.linalg.eigh(z @ z.T)
        return eigenvalues.clamp_(min=0), basis * eigenvalues.sqrt()
    eigenvalues, basis = torch.linalg.eigh(z.T @ z)
    return eigenvalues.clamp_(min=0), z @ basis
