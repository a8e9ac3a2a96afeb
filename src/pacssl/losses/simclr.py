"""The loss of SimCLR (Chen et al., 2020), as in paper B, Section 2; see docs/papers.md.

In a batch of m images, a view a has its partner b and some views n of other images as negatives.
With unit embeddings and a temperature τ, its loss is

    −a · b/τ + log D,    D = exp(a · b/τ) + Σ_n exp(a · n/τ).

This is not a mean of terms, but lies below one: log D ≤ log g + D/g − 1 for any g > 0. That is
tightest where the pivot g is the mean of D, which is therefore estimated on the prior split.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from pacssl.losses.loss import Loss, Pairs, Range, over_views

if TYPE_CHECKING:
    from torch import Tensor


class SimCLR(Loss):
    """SimCLR's contrastive loss.

    In a config, and in Python:

        loss: {name: simclr, tau: 0.5, variant: simplified}
        SimCLR(tau=0.5, dim=128, batch_size=250).value(pairs)
    """

    tau: float = Field(default=0.5, ge=0.03)
    """The temperature. Below 0.03, float32 cannot hold its exponentials."""
    variant: Literal["simplified", "original"] = "simplified"
    """The negatives are the same view of the m − 1 other images, or both of their views."""

    @property
    def original(self) -> bool:
        """Whether both views of the other images are negatives."""
        return self.variant == "original"

    @property
    def negatives(self) -> int:
        """The number of negatives of each view, in a batch of `batch_size` images."""
        return (self.batch_size - 1) * (2 if self.original else 1)

    def value(self, pairs: Pairs) -> Tensor:
        return self.modified(pairs, [0.0])[0]

    def modified(self, pairs: Pairs, epsilons: list[float]) -> list[Tensor]:
        """Return the ε-modified loss of paper B's Theorem 4 for each ε. It adds 2ε to D.

        On a batch of another size than m, the negatives are rescaled, and this is an estimate.
        """
        # Shifting by the largest similarity, 1, keeps every exponential in (0, 1].
        weights = ((pairs.gram - 1) / self.tau).exp()
        weights = weights * (1 - weights.new_ones(pairs.size).diag())[:, None]
        by_view = weights.sum(3) * ((self.batch_size - 1) / (pairs.size - 1))
        negative = by_view.sum(2) if self.original else by_view.diagonal(dim1=0, dim2=2).T
        positive = (pairs.positive - 1) / self.tau
        total, shift = positive.exp() + negative, math.exp(-1 / self.tau)
        return [((total + 2 * epsilon * shift).log() - positive).mean() for epsilon in epsilons]

    @property
    def part_names(self) -> tuple[str, ...]:
        return "alignment", "denominator"

    def parts(self, pairs: Pairs, value: Tensor) -> dict[str, Tensor]:
        alignment = pairs.positive.mean() / -self.tau
        return {"alignment": alignment, "denominator": value - alignment}

    def pivot_term(self, pairs: Pairs) -> Tensor:
        """Return a kernel whose mean is that of D."""
        positive = (pairs.positive / self.tau).exp()
        negative = over_views((pairs.gram / self.tau).exp())
        return (positive + positive[:, None]) / 2 + self.negatives * negative

    @property
    def pivot_range(self) -> Range:
        summands, largest = self.negatives + 1, math.exp(1 / self.tau)
        return summands / largest, summands * largest

    def pivoted(self, pivot: Tensor) -> Loss:
        """Keep the pivot a tensor: reading it would make the host wait for a GPU at every step."""
        return self.model_copy(update={"pivot": pivot.detach()})

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        alignment = pairs.positive / (2 * self.tau)
        return {"loss_kernel": self.pivot_term(pairs) / self._g - alignment - alignment[:, None]}

    def ranges(self) -> dict[str, Range]:
        """With x = a · b/τ, an image adds e^x/g − x, which is convex and least at x = log g."""
        g, top = self._g, 1 / self.tau
        pair = [math.exp(x) / g - x for x in (-top, min(max(math.log(g), -top), top), top)]
        least, most = (self.negatives * math.exp(x) / g for x in (-top, top))
        return {"loss_kernel": (min(pair) + least, max(pair) + most)}

    def constant(self) -> float:
        g: Any = self._g
        return (g.log() if hasattr(g, "log") else math.log(g)) - 1

    @property
    def _g(self) -> float:
        """The pivot. Until it is estimated, D for orthogonal embeddings stands in."""
        return self.negatives + 1.0 if self.pivot is None else self.pivot

    @property
    def range(self) -> Range:
        return 0.0, 2 / self.tau + math.log(self.negatives + 1)

    @property
    def sensitivity(self) -> float:
        """By Lemma 1 of paper B, and by its Remark 2 for the original variant."""
        growth = math.log1p(math.expm1(2 / self.tau) / (self.negatives + 1))
        return 4 / self.tau + self.negatives * growth
