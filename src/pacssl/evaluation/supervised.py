"""Downstream losses of a linear map without bias, and their closed-form minimisers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pacssl.losses.loss import Loss


@dataclass(frozen=True)
class Supervised:
    pretext: Loss
    counts: Tensor
    """Training images of each class."""

    @property
    def names(self) -> list[str]:
        supje = ["supje"] if self.pretext.supje_weights else []
        return [*supje, "squared", "balanced_squared", "cross_entropy"]

    @property
    def balance(self) -> Tensor:
        """Paper A, Appendix I: b_y, proportional to 1/N_y and summing to 1."""
        inverse = (self.counts > 0) / self.counts.clamp(min=1)
        return inverse / inverse.sum()

    def value(self, name: str, logits: Tensor, labels: Tensor) -> Tensor:
        if name == "cross_entropy":
            return torch.nn.functional.cross_entropy(logits, labels)
        right, length = logits.gather(1, labels[:, None])[:, 0], logits.square().sum(1)
        if name == "supje" and (weights := self.pretext.supje_weights):  # paper A, Eq. 4
            beta, lam = weights
            contrast = lam / len(self.counts) * length
            return (contrast - 2 * beta * right).mean() + self.pretext.constant()
        squared = length - 2 * right + 1
        return (squared if name == "squared" else squared * self.balance[labels]).mean()

    def closed_forms(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        plain = normal_equations(features, labels, torch.ones_like(self.balance))
        balanced = normal_equations(features, labels, self.balance)
        return self.minimisers(plain) | {"balanced_squared": solve(balanced)}

    def minimisers(self, equations: Tensor) -> dict[str, Tensor]:
        """The best maps for the squared loss and for SupJE, which differ by a factor."""
        maps = {"squared": solve(equations)}
        if weights := self.pretext.supje_weights:
            beta, lam = weights
            maps["supje"] = maps["squared"] * beta * len(self.counts) / lam
        return maps


def normal_equations(features: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """[Σ w·ffᵀ | Σ w·f·e_yᵀ] in float64; those of several samples add."""
    width, classes = features.shape[1], len(class_weights)
    total = features.new_zeros(width, width + classes, dtype=torch.float64)
    for rows, targets in zip(features.split(4096), labels.split(4096), strict=True):
        both = torch.cat([rows, torch.nn.functional.one_hot(targets, classes)], dim=1).double()
        total += (both[:, :width] * class_weights[targets, None]).T @ both
    return total


def solve(equations: Tensor, ridge: float = 1e-6) -> Tensor:
    gram, cross = equations.tensor_split([len(equations)], dim=1)
    # Without a ridge, dead or dependent features make the matrix singular.
    penalty = ridge * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve(gram + penalty, cross).float()
