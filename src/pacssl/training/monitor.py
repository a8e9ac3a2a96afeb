"""Draws the curve from what training computes anyway. Nothing here reaches the weights."""

import math

import numpy as np
import torch
from torch import Tensor

from pacssl.losses.base import Loss
from pacssl.losses.pairs import Pairs
from pacssl.training.curves import TERM
from pacssl.utils.storage import Record

_SAMPLE = 1_000  # images, which gives the accuracy a standard error of at most 0.016
_RIDGE = 0.01  # times the mean eigenvalue


class Monitor:
    """`order` has an epoch's rows, a batch a line. The first `len(labels)` are the prior split's.

    `state` goes into checkpoints. NaN marks what was not seen, as before a checkpoint without it.
    """

    def __init__(
        self, loss: Loss, labels: np.ndarray, images: int, steps: int, device: torch.device
    ) -> None:
        self._loss, self._labels, size = loss, labels, loss.batch_size
        self._per_epoch = images // size
        kept = min(math.ceil(_SAMPLE * images / max(len(labels), 1) / size), self._per_epoch)
        shapes = {
            "embeddings": (kept, size, loss.dim),
            "quality": (steps // self._per_epoch, 2),
            **{TERM + name: (steps,) for name in loss.part_names},
        }
        self.state = {
            key: torch.full(shape, math.nan, device=device) for key, shape in shapes.items()
        }

    @torch.no_grad()
    def observe(self, step: int, pairs: Pairs, value: Tensor) -> None:
        """Keep the loss's parts, and one view of an epoch's last images, all on the device."""
        for name, part in self._loss.parts(pairs, value).items():
            self.state[TERM + name][step] = part
        from_end = step % self._per_epoch - self._per_epoch
        if -from_end <= len(self.state["embeddings"]):
            self.state["embeddings"][from_end] = pairs.a

    def close_epoch(self, epoch: int, order: np.ndarray) -> None:
        kept = self.state["embeddings"].cpu()
        rows = order[-len(kept) :].ravel()
        chosen = np.flatnonzero(rows < len(self._labels))[-_SAMPLE:]
        embeddings = kept.flatten(0, 1)[chosen]
        if len(chosen) > 1 and embeddings.isfinite().all():
            found = rank_and_accuracy(embeddings, self._labels[rows[chosen]])
            self.state["quality"][epoch] = torch.tensor(found)

    def row(self, epoch: int, history: Tensor) -> Record:
        steps = slice(epoch * self._per_epoch, (epoch + 1) * self._per_epoch)
        row = {"loss": float(history[steps, 0].mean()), "kl": float(history[steps][-1, 1])}
        row |= {k: float(v[steps].mean()) for k, v in self.state.items() if k.startswith(TERM)}
        row["effective_rank"], row["accuracy"] = self.state["quality"][epoch].tolist()
        return {"epoch": epoch + 1} | {k: v for k, v in row.items() if math.isfinite(v)}


def rank_and_accuracy(embeddings: Tensor, labels: np.ndarray) -> tuple[float, float]:
    """exp(entropy of the singular values), and the leave-one-out accuracy of ridge regression."""
    z = embeddings.double()
    if len(z) < z.shape[1]:  # decompose the smaller of the two products
        energy, basis = torch.linalg.eigh(z @ z.T)
        scores = basis * energy.clamp_(min=0).sqrt()
    else:
        energy, basis = torch.linalg.eigh(z.T @ z)
        scores = z @ basis
    singular = energy.clamp_(min=0).sqrt()
    rank = float(torch.special.entr(singular / singular.sum()).sum().exp())
    if labels.min() < 0:
        return rank, math.nan
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    targets = torch.nn.functional.one_hot(classes).double()
    white = scores / (energy + _RIDGE * energy.mean()).sqrt()
    # Taking out an image's pull on its own fit leaves the others' fit, up to a positive factor.
    fits = white @ (white.T @ targets) - white.square().sum(1, keepdim=True) * targets
    return rank, float((fits.argmax(1) == classes).double().mean())
