"""`LogMeanLoss`, the base class of a user's loss that takes the logarithm of a mean.

Uniformity (Wang and Isola, 2020) and the decoupled contrastive loss (Yeh et al., 2022) are such
losses. Like SimCLR's, they lie below a mean of terms, since log K ≤ log g + K/g − 1 for any g > 0.
That is tightest where the pivot g is the kernel's mean, which is estimated on the prior split.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pacssl.losses.loss import Loss, Pairs, Range, average

if TYPE_CHECKING:
    from torch import Tensor

_TANGENT = "log_mean"  # the name of the term that stands for the logarithm


class LogMeanLoss(Loss):
    """A loss `offset` + the means of `other_terms` + `log_weight` · log(the mean of `kernel`).

    A subclass defines `kernel` and `kernel_range`. The other four methods are optional:

        class Uniformity(pacssl.LogMeanLoss):
            def kernel(self, pairs):
                return (4 * (pairs.gram - 1)).exp().mean((0, 2))

            def kernel_range(self):
                return math.exp(-8), 1
    """

    per_anchor: ClassVar[bool] = False
    """Take the logarithm of the mean of each of the kernel's rows, and average these."""

    @abstractmethod
    def kernel(self, pairs: Pairs) -> Tensor:
        """Return a kernel (r, r) whose entry i, j depends on images i and j alone."""

    @abstractmethod
    def kernel_range(self) -> Range:
        """Return an interval above 0 that holds the kernel's entries, except for its diagonal."""

    def other_terms(self, pairs: Pairs) -> dict[str, Tensor]:
        """Return the terms outside the logarithm, as `Loss.terms` does."""
        return {}

    def other_ranges(self) -> dict[str, Range]:
        """Return the range of each of `other_terms`."""
        return {}

    def log_weight(self) -> float:
        """Return the factor of the logarithm, which must be positive."""
        return 1.0

    def offset(self) -> float:
        """Return a constant that is added to the loss."""
        return 0.0

    def value(self, pairs: Pairs) -> Tensor:
        rows = self.kernel(pairs).clone().fill_diagonal_(0).sum(1).double() / (pairs.size - 1)
        logarithm = rows.log().mean() if self.per_anchor else rows.mean().log()
        others = sum(average(term).double() for term in self.other_terms(pairs).values())
        return self.log_weight() * logarithm + others + self.offset()

    def parts(self, pairs: Pairs, value: Tensor) -> dict[str, Tensor]:
        others = {name: average(term) for name, term in self.other_terms(pairs).items()}
        return others | {_TANGENT: value - sum(others.values()) - self.offset()}

    def pivot_term(self, pairs: Pairs) -> Tensor:
        return self.kernel(pairs)

    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        return self.other_terms(pairs) | {_TANGENT: self._slope * self.kernel(pairs)}

    def ranges(self) -> dict[str, Range]:
        low, high = self.kernel_range()
        if not (low > 0 and self.log_weight() > 0) or _TANGENT in self.other_ranges():
            raise ValueError(
                f"kernel_range() and log_weight() must lie above 0, and no term be {_TANGENT}"
            )
        return self.other_ranges() | {_TANGENT: (self._slope * low, self._slope * high)}

    def constant(self) -> float:
        return self.log_weight() * (math.log(self._g) - 1) + self.offset()

    @property
    def _g(self) -> float:
        """The pivot. Until it is estimated, the geometric middle of the range stands in."""
        return self.pivot or math.sqrt(math.prod(self.kernel_range()))

    @property
    def _slope(self) -> float:
        return self.log_weight() / self._g

    @property
    def range(self) -> Range:
        logarithm = [self.log_weight() * math.log(limit) for limit in self.kernel_range()]
        lows, highs = zip(logarithm, *self.other_ranges().values(), strict=True)
        return sum(lows) + self.offset(), sum(highs) + self.offset()

    @property
    def sensitivity(self) -> float:
        """One of m images is in 2/m of the entries: its whole row, and one in each other row."""
        (low, high), m = self.kernel_range(), self.batch_size
        if self.per_anchor:
            change = math.log(high / low) + (m - 1) * math.log1p((high / low - 1) / (m - 1))
        else:
            change = m * math.log1p(2 * (high / low - 1) / m)
        others = sum(top - bottom for bottom, top in self.other_ranges().values())
        return self.log_weight() * change + 2 * others
