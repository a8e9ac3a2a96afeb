"""VICReg, Barlow Twins and the spectral contrastive loss, in the form of paper A, Proposition 4.

On the unit embeddings a_i and b_i of two views of image i, each of them is

    −2β · mean_i(a_i · b_i) + λ · mean_{i≠j}(t_ij) + c

with its own kernel t and constant c. Paper A is Wasserer, Fleissner and Ghoshdastidar; see
docs/papers.md. In a config, and in Python:

    loss: {name: vicreg, beta: 1, lambda: 10}
    VICReg(beta=1, lam=10, dim=256, batch_size=250).value(pairs)
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from pacssl.losses.loss import Loss, Pairs, Range, symmetric

if TYPE_CHECKING:
    from torch import Tensor


class JointEmbedding(Loss):
    """The form that the three losses share. A subclass defines the kernel t in `contrast`."""

    free_weight = "lambda"
    lowest_contrast: ClassVar[float] = 0.0
    """The lowest value that the kernel t can take."""

    beta: float = Field(default=1.0, gt=0, le=1e6)
    """Weight of the invariance term."""
    lam: float = Field(default=1.0, alias="lambda", gt=0, le=1e9)
    """Weight of the contrastive term."""

    @abstractmethod
    def contrast(self, pairs: Pairs) -> Tensor:
        """Return the symmetric kernel t, with values from `lowest_contrast` to 1."""

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        # With both parts in one kernel, a bound adds their variances and not their deviations.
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
        if type(self).terms is not JointEmbedding.terms:  # the formula is for these terms alone
            return super().sensitivity
        return 4 * self.beta + 2 * self.lam * (1 - self.lowest_contrast)

    @property
    def supje_weights(self) -> tuple[float, float]:
        return self.beta, self.lam

    @property
    def supje_constant(self) -> float:
        return self.constant()


class VICReg(JointEmbedding):
    """VICReg (Bardes, Ponce and LeCun, 2022) on unit embeddings: β·E‖a − b‖² + λ·‖E ffᵀ − I/d‖².

    Here f is the embedding of any one view.
    """

    lam: float = Field(default=10.0, alias="lambda", gt=0, le=1e9)

    def contrast(self, pairs: Pairs) -> Tensor:
        return pairs.squared_cosine


class SpectralContrastive(JointEmbedding):
    """The spectral contrastive loss (HaoChen et al., 2021): E‖a − b‖² + λ·(E(a · b′)² − 1/d).

    Here b′ is a view of another image. Its expectation is VICReg's at β = 1, but it compares only
    first views with second views.
    """

    title = "spectral contrastive"
    short = "SCL"
    fixed: ClassVar = {"beta": 1}

    def contrast(self, pairs: Pairs) -> Tensor:
        return symmetric(pairs.gram[0, :, 1].square())


class BarlowTwins(JointEmbedding):
    """Barlow Twins (Zbontar et al., 2021) on unit embeddings: ‖E abᵀ − βI‖².

    The estimate assumes that the two views are exchangeable.
    """

    title = "Barlow Twins"
    short = "BT"
    free_weight = "beta"
    lowest_contrast = -1.0
    fixed: ClassVar = {"lambda": 1}

    def contrast(self, pairs: Pairs) -> Tensor:
        gram = pairs.gram
        return (gram[0, :, 0] * gram[1, :, 1] + gram[0, :, 1] * gram[1, :, 0]) / 2

    def constant(self) -> float:
        return self.beta**2 * self.dim
