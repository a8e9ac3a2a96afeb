"""SimCLR's loss on batches of m pairs of unit embeddings (paper B, Section 2).

It is no mean of terms, but lies below one: log D ≤ log g + D/g − 1 for the denominator D and any
g > 0. The pivot g is the pilot's mean of D, where this is tightest.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from pacssl.losses.base import Loss, Range
from pacssl.losses.pairs import Pairs, over_views

if TYPE_CHECKING:
    from torch import Tensor


class SimCLR(Loss):
    tau: float = Field(default=0.5, ge=0.03)
    """The temperature. Below 0.03, float32 cannot hold its exponentials."""
    variant: Literal["simplified", "original"] = "simplified"
    """The negatives: m − 1 of the anchor's view, or 2(m − 1) of both."""

    @property
    def original(self) -> bool:
        return self.variant == "original"

    @property
    def negatives(self) -> int:
        return (self.batch_size - 1) * (2 if self.original else 1)

    def value(self, pairs: Pairs) -> Tensor:
        return self.modified(pairs, [0.0])[0]

    def modified(self, pairs: Pairs, epsilons: list[float]) -> list[Tensor]:
        """The ε-modified loss of Theorem 4, which adds 2ε to each denominator.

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
        """A kernel whose mean is that of D."""
        positive = (pairs.positive / self.tau).exp()
        negative = over_views((pairs.gram / self.tau).exp())
        return (positive + positive[:, None]) / 2 + self.negatives * negative

    def pivoted(self, pivot: Tensor) -> Loss:
        """It stays a tensor, since reading it would make the host wait for a GPU at every step."""
        return self.model_copy(update={"pivot": pivot.detach()})

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        alignment = pairs.positive / (2 * self.tau)
        return {"loss_kernel": self.pivot_term(pairs) / self._g - alignment - alignment[:, None]}

    def ranges(self) -> dict[str, Range]:
        """With x = cosine/τ, a pair adds e^x/g − x, which is convex and least at x = log g."""
        g, top = self._g, 1 / self.tau
        pair = [math.exp(x) / g - x for x in (-top, min(max(math.log(g), -top), top), top)]
        least, most = (self.negatives * math.exp(x) / g for x in (-top, top))
        return {"loss_kernel": (min(pair) + least, max(pair) + most)}

    def constant(self) -> float:
        g: Any = self._g
        return (g.log() if hasattr(g, "log") else math.log(g)) - 1

    @property
    def _g(self) -> float:
        return self.negatives + 1.0 if self.pivot is None else self.pivot

    @property
    def range(self) -> Range:
        return 0.0, 2 / self.tau + math.log(self.negatives + 1)

    @property
    def sensitivity(self) -> float:
        """Lemma 1, and Remark 2 for the original loss."""
        growth = math.log1p(math.expm1(2 / self.tau) / (self.negatives + 1))
        return 4 / self.tau + self.negatives * growth
