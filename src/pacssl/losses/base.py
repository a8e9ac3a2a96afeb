"""What a loss provides, so that it can be trained, measured and certified."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pacssl.losses.pairs import Pairs

if TYPE_CHECKING:
    from torch import Tensor

Range = tuple[float, float]


class Loss(ABC):
    @abstractmethod
    def value(self, pairs: Pairs) -> Tensor:
        """The loss of one batch."""

    @property
    @abstractmethod
    def range(self) -> Range:
        """An interval that holds `value` for every batch."""

    @property
    @abstractmethod
    def sensitivity(self) -> float:
        """n times the most that one of n pairs can change the mean of `value` over batches."""

    @abstractmethod
    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        """Values (r,) of single pairs, or kernels (r, r) of two pairs, that `combine` takes."""

    @property
    @abstractmethod
    def term_ranges(self) -> dict[str, Range]:
        """An interval that holds each entry of each term."""

    @abstractmethod
    def combine(self, means: Mapping[str, Any]) -> Any:
        """An upper bound on the expected loss from the terms' means, as floats or tensors.

        It must be increasing and concave, so that it also holds for upper bounds on the means,
        averaged over a posterior.
        """
