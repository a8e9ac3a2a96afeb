"""VICReg, Barlow Twins and the spectral contrastive loss, in the form of paper A, Proposition 4.

On unit embeddings each is −2β·mean(a_i·b_i) + λ·mean(t_ij, i ≠ j) + c, with its own t and c.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pacssl.losses.base import Loss, Range
from pacssl.losses.pairs import Pairs, average, symmetric

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class JointEmbedding(Loss):
    beta: float
    lam: float
    dim: int

    lowest_contrast: ClassVar[float] = 0.0

    @abstractmethod
    def contrast(self, pairs: Pairs) -> Tensor:
        """The symmetric kernel t, with values from `lowest_contrast` to 1."""

    @property
    def constant(self) -> float:
        return 2 * self.beta - self.lam / self.dim

    def value(self, pairs: Pairs) -> Tensor:
        # In float32, Barlow Twins' large constant would swallow the last digits.
        return average(self.terms(pairs)["loss_kernel"]).double() + self.constant

    @property
    def range(self) -> Range:
        low, high = self.term_ranges["loss_kernel"]
        return low + self.constant, high + self.constant

    @property
    def sensitivity(self) -> float:
        return 4 * self.beta + 2 * self.lam * (1 - self.lowest_contrast)

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        # One kernel for both parts: their variances add, rather than their deviations.
        invariance = self.beta * pairs.positive
        return {"loss_kernel": self.lam * self.contrast(pairs) - invariance - invariance[:, None]}

    @property
    def term_ranges(self) -> dict[str, Range]:
        low = self.lam * self.lowest_contrast - 2 * self.beta
        return {"loss_kernel": (low, self.lam + 2 * self.beta)}

    def combine(self, means: Mapping[str, Any]) -> Any:
        return means["loss_kernel"] + self.constant


class VICReg(JointEmbedding):
    """β·E‖a − b‖² + λ·‖E ffᵀ − I/d‖²."""

    def contrast(self, pairs: Pairs) -> Tensor:
        return pairs.squared_cosine


class SpectralContrastive(JointEmbedding):
    """The same population loss as VICReg at β = 1, estimated across the views only."""

    def contrast(self, pairs: Pairs) -> Tensor:
        return symmetric(pairs.gram[0, :, 1].square())


class BarlowTwins(JointEmbedding):
    """‖E abᵀ − βI‖², for exchangeable views; λ = 1."""

    lowest_contrast = -1.0

    def contrast(self, pairs: Pairs) -> Tensor:
        gram = pairs.gram
        return (gram[0, :, 0] * gram[1, :, 1] + gram[0, :, 1] * gram[1, :, 0]) / 2

    @property
    def constant(self) -> float:
        return self.beta**2 * self.dim
