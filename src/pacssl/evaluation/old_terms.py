"""The mathematics of each quantity's terms. `quantities` gives their orders and ranges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from pacssl.evaluation.accumulator import Term, Terms
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.quantities import curve_labels, term_kind
from pacssl.losses.loss import Loss
from pacssl.losses.pairs import Pairs

PAIR_TERMS: dict[str, Callable[[Pairs], Tensor]] = {
    "zero_one": lambda pairs: pairs.zero_one,
    "squared_cosine": lambda pairs: pairs.squared_cosine,
}
"""Those that need no labels."""


@dataclass(frozen=True)
class ProbeTerm:
    """A term of one image and its label, by a probe that the pilot stores under the term's name."""

    reads: Literal["views", "features", "embeddings"]
    """Embeddings of augmented views, or the features or embeddings of clean images."""
    value: Callable[[Tensor, Tensor, Tensor], Tensor]
    """From the probe, the rows that it reads and their labels."""
    norm: Callable[[Tensor], Tensor] | None = None
    """What bounds the term on unit embeddings."""


def logits_of(probe: Tensor, features: Tensor) -> Tensor:
    """By a probe (width + 1, classes) whose last row is the bias."""
    return torch.addmm(probe[-1], features, probe[:-1])


def classify(probe: Tensor, features: Tensor) -> Tensor:
    """Each row's class; −1 if its logits are not finite."""
    logits = logits_of(probe, features)
    return logits.argmax(1).where(logits.isfinite().all(1), -1)


def _error(probe: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    return classify(probe, features) != labels


def _distance(centres: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
    return (embeddings - centres[labels]).square().sum(1)


def _squared(weights: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
    return (embeddings @ weights - one_hot(labels, weights.shape[1])).square().sum(1)


def _cross_entropy(weights: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(embeddings @ weights, labels, reduction="none")


def _spectral_norm(weights: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(weights, 2)


def _widest_gap(weights: Tensor) -> Tensor:
    """The most by which two logits of a unit embedding can differ."""
    return torch.cdist(weights.T, weights.T).max()


PROBE_TERMS = {
    "top1_error": ProbeTerm("features", _error),
    "top1_error_projection": ProbeTerm("embeddings", _error),
    "centre_distance": ProbeTerm("views", _distance, lambda centres: centres.norm(dim=1).max()),
    "probe_squared_loss": ProbeTerm("views", _squared, _spectral_norm),
    "probe_squared_loss_clean": ProbeTerm("embeddings", _squared, _spectral_norm),
    "probe_cross_entropy": ProbeTerm("views", _cross_entropy, _widest_gap),
    "probe_cross_entropy_clean": ProbeTerm("embeddings", _cross_entropy, _widest_gap),
}


def probe_term(name: str) -> ProbeTerm:
    return PROBE_TERMS["top1_error" if curve_labels(name) else name]


@dataclass(frozen=True)
class Probes:
    """What the prior split says about the labels."""

    classes: list[str]
    tensors: dict[str, Tensor]
    """By the name of the term that uses each."""

    @classmethod
    def of(cls, pilot: Pilot, device: torch.device) -> "Probes | None":
        tensors = {name: torch.tensor(probe, device=device) for name, probe in pilot.probes.items()}
        return cls(pilot.classes, tensors) if tensors else None

    @cached_property
    def norms(self) -> dict[str, float]:
        norms = {name: probe_term(name).norm for name in self.tensors}
        return {n: float(norm(self.tensors[n].cpu().double())) for n, norm in norms.items() if norm}

    def terms(self, read: Mapping[str, Tensor], labels: Tensor) -> Terms:
        """One value for each row of what was `read`: the worst for a label outside the classes."""
        outside, labels = labels >= len(self.classes), labels.clamp(max=len(self.classes) - 1)
        return {
            name: Term.of(
                term.value(probe, read[term.reads].float(), labels),
                (0.0, term_kind(name).high(self.norms.get(name, 0.0), len(self.classes))),
            ).at_worst(outside)
            for name, probe in self.tensors.items()
            if (term := probe_term(name)).reads in read
        }


def pretext_terms(loss: Loss, pairs: Pairs) -> Terms:
    ranges = loss.ranges()
    terms = {name: Term.of(values, ranges[name]) for name, values in loss.terms(pairs).items()}
    for name, term in PAIR_TERMS.items():
        terms[name] = Term.of(term(pairs), (0.0, term_kind(name).high(0.0, 0)))
    return terms | {"batch_loss": Term.of(loss.value(pairs), loss.range)}
