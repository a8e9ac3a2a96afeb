"""VICReg, Barlow Twins and the spectral contrastive loss, in the form of paper A, Proposition 4.

On unit embeddings each is −2β·mean(a_i·b_i) + λ·mean(t_ij, i ≠ j) + c, with its own t and c.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from pacssl.losses.base import Loss, Range
from pacssl.losses.pairs import Pairs, symmetric

if TYPE_CHECKING:
    from torch import Tensor


class JointEmbedding(Loss):
    free_weight = "lambda"
    lowest_contrast: ClassVar[float] = 0.0

    beta: float = Field(default=1.0, gt=0, le=1e6)
    """Weight of the invariance term."""
    lam: float = Field(default=1.0, alias="lambda", gt=0, le=1e9)
    """Weight of the contrastive term."""

    @abstractmethod
    def contrast(self, pairs: Pairs) -> Tensor:
        """The symmetric kernel t, with values from `lowest_contrast` to 1."""

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        # One kernel for both parts: their variances add, rather than their deviations.
        invariance = self.beta * pairs.positive
        return {"loss_kernel": self.lam * self.contrast(pairs) - invariance - invariance[:, None]}

    @property
    def part_names(self) -> tuple[str, ...]:
        return "invariance", "contrast"

    def parts(self, pairs: Pairs, value: Tensor) -> dict[str, Tensor]:
        invariance = 2 * self.beta * (1 - pairs.positive.mean())
        return {"invariance": invariance, "contrast": value - invariance}

    def ranges(self) -> dict[str, Range]:
        low = self.lam * self.lowest_contrast - 2 * self.beta
        return {"loss_kernel": (low, self.lam + 2 * self.beta)}

    def constant(self) -> float:
        return 2 * self.beta - self.lam / self.dim

    @property
    def sensitivity(self) -> float:
        return 4 * self.beta + 2 * self.lam * (1 - self.lowest_contrast)

    @property
    def supje_weights(self) -> tuple[float, float]:
        return self.beta, self.lam


class VICReg(JointEmbedding):
    """β·E‖a − b‖² + λ·‖E ffᵀ − I/d‖²."""

    lam: float = Field(default=10.0, alias="lambda", gt=0, le=1e9)

    def contrast(self, pairs: Pairs) -> Tensor:
        return pairs.squared_cosine


class SpectralContrastive(JointEmbedding):
    """The same population loss as VICReg at β = 1, estimated across the views only."""

    title, short = "spectral contrastive", "SCL"
    fixed: ClassVar = {"beta": 1}

    def contrast(self, pairs: Pairs) -> Tensor:
        return symmetric(pairs.gram[0, :, 1].square())


class BarlowTwins(JointEmbedding):
    """‖E abᵀ − βI‖², for exchangeable views."""

    title, short, free_weight, lowest_contrast = "Barlow Twins", "BT", "beta", -1.0
    fixed: ClassVar = {"lambda": 1}

    def contrast(self, pairs: Pairs) -> Tensor:
        gram = pairs.gram
        return (gram[0, :, 0] * gram[1, :, 1] + gram[0, :, 1] * gram[1, :, 0]) / 2

    def constant(self) -> float:
        return self.beta**2 * self.dim
