"""The terms that are read off one batch."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pacssl.losses.base import Loss
from pacssl.losses.pairs import Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.measure.tally import Term, Terms


def pretext_terms(loss: Loss, pairs: Pairs) -> Terms:
    terms = {name: Term(v, loss.term_ranges[name]) for name, v in loss.terms(pairs).items()}
    return terms | {"zero_one": Term(pairs.zero_one)}


def batch_terms(loss: Loss, pairs: Pairs, epsilons: list[float]) -> Terms:
    """Values of whole batches, which the papers' bounds take."""
    if not isinstance(loss, SimCLR):
        return {"batch_loss": Term(loss.value(pairs), loss.range)}
    value, *modified = loss.modified(pairs, [0.0, *epsilons])
    terms = {"batch_loss": Term(value, loss.range)}
    for index, (epsilon, values) in enumerate(zip(epsilons, modified, strict=True)):
        terms[f"modified_{index}"] = Term(values, (0.0, loss.range[1] + math.log1p(2 * epsilon)))
    return terms


def classify(probe: Tensor, features: Tensor) -> Tensor:
    """Classes by a probe (width + 1, classes) whose last row is the bias; −1 if not finite."""
    logits = torch.addmm(probe[-1], features, probe[:-1])
    return logits.argmax(1).where(logits.isfinite().all(1), -1)


def error_term(probe: Tensor, features: Tensor, labels: Tensor) -> Term:
    return Term((classify(probe, features) != labels).float())


@dataclass(frozen=True)
class Downstream:
    """What the prior split says about the labels."""

    class_centres: Tensor
    backbone_probe: Tensor
    projection_probe: Tensor

    @cached_property
    def _largest_distance(self) -> float:
        return (1 + float(self.class_centres.double().norm(dim=1).max())) ** 2

    def terms(self, pairs: Pairs, features: Tensor, embeddings: Tensor, labels: Tensor) -> Terms:
        """`pairs` are the augmented views; `features` and `embeddings` are of the clean images."""
        offsets = pairs.embeddings.view(2, pairs.size, -1) - self.class_centres[labels]
        return {
            "centre_distance": Term(offsets.square().sum(2).mean(0), (0.0, self._largest_distance)),
            "top1_error": error_term(self.backbone_probe, features, labels),
            "top1_error_projection": error_term(self.projection_probe, embeddings, labels),
        }
