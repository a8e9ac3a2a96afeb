"""SimCLR's loss on batches of m pairs of unit embeddings (paper B, Section 2)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pacssl.losses.base import Loss, Range
from pacssl.losses.pairs import Pairs, over_views

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class SimCLR(Loss):
    tau: float
    batch_size: int
    original: bool = False
    """Negatives from both views of the other pairs; the simplified loss takes the anchor's view."""

    @property
    def negatives(self) -> int:
        return (self.batch_size - 1) * (2 if self.original else 1)

    def value(self, pairs: Pairs) -> Tensor:
        return self.modified(pairs, [0.0])[0]

    def modified(self, pairs: Pairs, epsilons: list[float]) -> list[Tensor]:
        """The ε-modified loss of Theorem 4, which adds 2ε to each denominator."""
        # Shifting by the largest similarity, 1, keeps every exponential in (0, 1].
        weights = ((pairs.gram - 1) / self.tau).exp()
        weights = weights * (1 - weights.new_ones(pairs.size).diag())[:, None]
        by_view = weights.sum(3)
        negative = by_view.sum(2) if self.original else by_view.diagonal(dim1=0, dim2=2).T
        positive = (pairs.positive - 1) / self.tau
        total, shift = positive.exp() + negative, math.exp(-1 / self.tau)
        return [((total + 2 * epsilon * shift).log() - positive).mean() for epsilon in epsilons]

    @property
    def range(self) -> Range:
        return 0.0, 2 / self.tau + math.log(self.negatives + 1)

    @property
    def sensitivity(self) -> float:
        """Lemma 1, and Remark 2 for the original loss."""
        growth = math.log1p(math.expm1(2 / self.tau) / (self.negatives + 1))
        return 4 / self.tau + self.negatives * growth

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        positive = (pairs.positive / self.tau).exp()
        negative = over_views((pairs.gram / self.tau).exp())
        return {
            "misalignment": -pairs.positive,
            "partition": (positive + positive[:, None]) / 2 + self.negatives * negative,
        }

    @property
    def term_ranges(self) -> dict[str, Range]:
        count, largest = self.negatives + 1, math.exp(1 / self.tau)
        return {"misalignment": (-1.0, 1.0), "partition": (count / largest, count * largest)}

    def combine(self, means: Mapping[str, Any]) -> Any:
        """Jensen's inequality: E log(denominator) ≤ log E(denominator)."""
        partition = means["partition"]
        logarithm = math.log(partition) if isinstance(partition, float) else partition.log()
        return means["misalignment"] / self.tau + logarithm
