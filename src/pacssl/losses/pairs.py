"""`Pairs`, the embeddings of two views of each image in a batch, and averages over them.

Like all of `losses`, it uses only the methods of tensors and never imports PyTorch, so that a
certificate can be verified without it.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Pairs:
    """The unit embeddings `a` and `b`, each (r, d), of two views of each of r = `size` images."""

    def __init__(self, embeddings: Tensor) -> None:
        """`embeddings` is (2r, d), with rows of unit length. Rows i and r + i are of image i."""
        self.embeddings = embeddings
        self.size = len(embeddings) // 2
        self.a, self.b = embeddings[: self.size], embeddings[self.size :]

    @cached_property
    def gram(self) -> Tensor:
        """All cosines, as (2, r, 2, r): [u, i, v, j] is view u of image i with view v of j."""
        return (self.embeddings @ self.embeddings.T).view(2, self.size, 2, self.size)

    @cached_property
    def positive(self) -> Tensor:
        """The cosine a_i · b_i between each image's two views, as (r,)."""
        return (self.a * self.b).sum(1)

    @cached_property
    def squared_cosine(self) -> Tensor:
        """A kernel (r, r) whose mean is E (f(x) · f(x′))², for views of different images."""
        return over_views(self.gram.square())

    @property
    def zero_one(self) -> Tensor:
        """A kernel (r, r) whose mean is the contrastive 0-1 risk (paper B, Eq. 5).

        That is the probability that a view is no closer to its partner than to another image's
        view. Ties and NaN count as errors, or a collapsed encoder would have no risk.
        """
        tie = (self.embeddings.shape[1] + 2) * 2.0**-23  # two float32 inner products err by less
        correct = self.gram < (self.positive - tie)[:, None, None]
        return 1 - symmetric(over_views(correct.to(self.gram.dtype)))


def over_views(values: Tensor) -> Tensor:
    """Average (2, r, 2, r) over the four choices of views, which are equal in distribution."""
    return (values[0] + values[1]).sum(1) / 4


def symmetric(kernel: Tensor) -> Tensor:
    """Symmetrise a kernel. It keeps its mean and loses variance, which tightens a certificate."""
    return (kernel + kernel.T) / 2


def average(values: Tensor) -> Tensor:
    """Return the mean of a number, of a term (r,), or of a kernel (r, r) without its diagonal."""
    if values.ndim < 2:
        return values.mean()
    # The diagonal can dwarf the rest, so subtracting the trace would lose every digit.
    return values.clone().fill_diagonal_(0).sum() / (len(values) * (len(values) - 1))
