"""A user's loss with the logarithm of a mean, as uniformity and DCL have.

Like SimCLR's, it lies below a mean of terms: log K ≤ log g + K/g − 1 for any g > 0. The pivot g is
the pilot's mean of the kernel, where this is tightest.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pacssl.losses.base import Loss, Range
from pacssl.losses.pairs import Pairs, average

if TYPE_CHECKING:
    from torch import Tensor

_TANGENT = "log_mean"


class LogMeanLoss(Loss):
    """`offset` + the means of `other_terms` + `log_weight` · log(the mean of `kernel`)."""

    per_anchor: ClassVar[bool] = False
    """Take the logarithm of each row's mean, and average these."""

    @abstractmethod
    def kernel(self, pairs: Pairs) -> Tensor:
        """(r, r): entry i, j uses pairs i and j alone."""

    @abstractmethod
    def kernel_range(self) -> Range:
        """An interval above 0 that holds its entries, the diagonal aside."""

    def other_terms(self, pairs: Pairs) -> dict[str, Tensor]:
        return {}

    def other_ranges(self) -> dict[str, Range]:
        return {}

    def log_weight(self) -> float:
        return 1.0

    def offset(self) -> float:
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
        """One of m pairs is in a share 2/m of the entries: a whole row, and one of each other."""
        (low, high), m = self.kernel_range(), self.batch_size
        if self.per_anchor:
            change = math.log(high / low) + (m - 1) * math.log1p((high / low - 1) / (m - 1))
        else:
            change = m * math.log1p(2 * (high / low - 1) / m)
        others = sum(top - bottom for bottom, top in self.other_ranges().values())
        return self.log_weight() * change + 2 * others
