"""A batch of embedded pairs, and the quantities that no single loss owns.

Losses use tensor methods only. They never import torch, so that bounds can be checked without it.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Pairs:
    def __init__(self, embeddings: Tensor) -> None:
        """`embeddings`: (2r, d) of unit length; rows i and r + i are the views a_i and b_i."""
        self.embeddings = embeddings
        self.size = len(embeddings) // 2
        self.a, self.b = embeddings[: self.size], embeddings[self.size :]

    @cached_property
    def gram(self) -> Tensor:
        """(2, r, 2, r): view and image, against view and image."""
        return (self.embeddings @ self.embeddings.T).view(2, self.size, 2, self.size)

    @cached_property
    def positive(self) -> Tensor:
        """(r,): a_i · b_i."""
        return (self.a * self.b).sum(1)

    @cached_property
    def squared_cosine(self) -> Tensor:
        """(r, r): a kernel whose mean is T = E (f(x) · f(x′))²."""
        return over_views(self.gram.square())

    @property
    def zero_one(self) -> Tensor:
        """(r, r): a kernel whose mean is the contrastive 0-1 risk (paper B, Eq. 5).

        Ties and NaN count as errors; otherwise a collapsed encoder would have no risk.
        """
        tie = (self.embeddings.shape[1] + 2) * 2.0**-23  # two float32 inner products err by less
        right = self.gram < (self.positive - tie)[:, None, None]
        return 1 - symmetric(over_views(right.to(self.gram.dtype)))


def over_views(values: Tensor) -> Tensor:
    """Average (2, r, 2, r) over the four choices of views, which are equal in distribution."""
    return (values[0] + values[1]).sum(1) / 4


def symmetric(kernel: Tensor) -> Tensor:
    """The same mean with less variance, hence a tighter certificate."""
    return (kernel + kernel.T) / 2


def average(values: Tensor) -> Tensor:
    """The mean of one value, of a value a pair (r,), or of a kernel (r, r) over i ≠ j."""
    if values.ndim < 2:
        return values.mean()
    # The diagonal can dwarf the rest, so subtracting the trace would lose every digit.
    return values.clone().fill_diagonal_(0).sum() / (len(values) * (len(values) - 1))
