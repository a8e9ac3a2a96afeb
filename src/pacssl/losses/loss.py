"""`Loss` and `LogMeanLoss`, the base classes of losses, and `Pairs`, the batch that one is given.

The bounds hold for means of bounded terms that each depend on one image or on two. So a loss is
given as such terms with their ranges, from which it can be trained, measured and certified.

This package uses only the methods of tensors and never imports PyTorch, so that a certificate can
be verified without it.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record

if TYPE_CHECKING:
    from torch import Tensor

Range = tuple[float, float]
"""An interval, as (low, high)."""
CONTEXT = {"dim", "batch_size", "pivot"}
"""The fields of a loss that the run sets. All others are its parameters."""
SUM = "sum_of_terms"
"""The name of the one term into which the terms of a user's loss are folded."""
_SYMBOLS = {"beta": "β", "lambda": "λ", "tau": "τ"}
_TANGENT = "log_mean"  # the name of the term that stands for a `LogMeanLoss`'s logarithm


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


def fold(terms: Mapping[str, Tensor]) -> Tensor:
    """Return one term whose mean is the sum of the terms' means: a kernel, if any of them is."""
    total: Any = sum(terms.values())  # this adds entry j of a term (r,) to column j of a kernel
    return symmetric(total) if total.ndim == 2 else total


def summed(ranges: Iterable[Range]) -> Range:
    """Return the range of a sum of values with these ranges."""
    lows, highs = zip(*ranges, strict=True)
    return sum(lows), sum(highs)


class Loss(Settings):
    """A loss of the form: a constant, plus the mean of each of some bounded terms.

    A subclass defines `terms` and `ranges`, and optionally `constant` and `title`. Its annotated
    fields are its parameters:

        class Spread(pacssl.Loss):
            weight: float = 5.0

            def terms(self, pairs):
                return {"pull": 1 - pairs.positive, "push": self.weight * pairs.squared_cosine}

            def ranges(self):
                return {"pull": (0, 2), "push": (0, self.weight)}

        Spread(dim=128, batch_size=250).value(pacssl.Pairs(embeddings))
    """

    title: ClassVar[str] = ""
    """What claims call the loss. Unset: the name of the class."""
    short: ClassVar[str] = ""
    """What tables call the loss. Unset: its title."""
    fixed: ClassVar[dict[str, float]] = {}
    """Parameters that a config may state, but only with these values."""
    free_weight: ClassVar[str | None] = None
    """The parameter that a config's `ratio` sets. Unset: `lambda` or `lam`, if there is one."""

    dim: int
    """Width of the embedding."""
    batch_size: int
    """Images in a batch, each with two views."""
    pivot: float | None = None
    """The mean of `pivot_term` on the prior split, for a loss that has one."""
    _single_terms: Collection[str] = ()

    @abstractmethod
    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        """Return the terms by name, for a batch of r images.

        A term has shape (r,), with entry i depending on image i alone. Or it is a kernel of shape
        (r, r), with entry i, j depending on images i and j alone. A kernel's diagonal is ignored.
        """

    @abstractmethod
    def ranges(self) -> dict[str, Range]:
        """Return for each term an interval that holds its entries, whatever the embeddings."""

    def constant(self) -> float:
        """Return the number that is added to the means of the terms."""
        return 0.0

    def value(self, pairs: Pairs) -> Tensor:
        """Return the loss of a batch, in float64: a large constant would swamp float32's digits."""
        return self.combine({name: average(t).double() for name, t in self.terms(pairs).items()})

    def risk(self, pairs: Pairs) -> Tensor:
        """Return the loss of a batch, mapped from `range` to [0, 1], as an objective takes it."""
        low, high = self.range
        return (self.value(pairs) - low) / (high - low)

    def combine(self, means: Mapping[str, Any]) -> Any:
        """Return an upper bound on the expected loss, given upper bounds on the terms' means."""
        return sum(means.values()) + self.constant()

    @property
    def part_names(self) -> tuple[str, ...]:
        """The names of the parts of the loss that training curves show."""
        return tuple(self.ranges())

    def parts(self, pairs: Pairs, value: Tensor) -> dict[str, Tensor]:
        """Return the value of each of `part_names`, for a batch whose loss is `value`."""
        return {name: average(term) for name, term in self.terms(pairs).items()}

    def pivot_term(self, pairs: Pairs) -> Tensor | None:
        """Return the term whose mean the loss takes the logarithm of, if it has one.

        Such a loss is bounded by the logarithm's tangent at `pivot`, an estimate of that mean.
        """
        return None

    @property
    def pivot_range(self) -> Range:
        """An interval above 0 in which the pivot is sought. It affects only a bound's tightness."""
        return 1e-4, 1e4

    def pivoted(self, pivot: Tensor) -> Loss:
        """Return a copy with this pivot. A step of training passes its own batch's."""
        return self.model_copy(update={"pivot": pivot.item()})

    @property
    def range(self) -> Range:
        """An interval that holds the `value` of every batch."""
        low, high = summed(self.ranges().values())
        return low + self.constant(), high + self.constant()

    @property
    def sensitivity(self) -> float:
        """n times the most by which one of n images can change the mean of `value` over batches.

        This is the constant of bounded differences in McDiarmid's inequality.
        """
        return self._sensitivity_of(self.ranges())

    def _sensitivity_of(self, ranges: Mapping[str, Range]) -> float:
        """An image is in 2/n of a kernel's entries, and in 1/n of those of any other term."""
        return sum(
            (high - low) * (1 if name in self._single_terms else 2)
            for name, (low, high) in ranges.items()
        )

    def with_single_terms(self, names: Collection[str]) -> Loss:
        """Return a copy that knows which terms have the shape (r,), which lowers `sensitivity`."""
        copy = self.model_copy()
        copy._single_terms = tuple(names)
        return copy

    @property
    def supje_weights(self) -> tuple[float, float] | None:
        """β and λ of SupJE, the supervised counterpart of this loss in paper A, if it has one.

        A user's loss thereby declares that its expectation is, for every encoder, at least
        `supje_constant` − 2β·E a·b + λ·E (f·f′)². Paper A's transfer bounds rest on that.
        """
        return None

    @property
    def supje_constant(self) -> float:
        """The constant of SupJE. The default is that of VICReg with the `supje_weights`."""
        if not self.supje_weights:
            raise ValueError("SupJE needs a loss with β and λ")
        beta, lam = self.supje_weights
        return 2 * beta - lam / self.dim

    @property
    def parameters(self) -> Record:
        """The loss's parameters by name, as a record stores them."""
        return self.model_dump(mode="json", exclude=CONTEXT)

    @property
    def description(self) -> str:
        """The loss in words, such as "SimCLR loss (τ = 0.5, simplified)"."""
        parts = [_describe_parameter(key, value) for key, value in self.parameters.items()]
        listed = f" ({', '.join(parts)})" if parts else ""
        return f"{self.title or type(self).__name__} loss{listed}"


def _describe_parameter(key: str, value: Any) -> str:
    if key == "variant":
        return str(value)
    shown = f"{value:g}" if isinstance(value, float) else value
    return f"{_SYMBOLS.get(key, key)} = {shown}"


class LogMeanLoss(Loss):
    """A loss `offset` + the means of `other_terms` + `log_weight` · log(the mean of `kernel`).

    Uniformity (Wang and Isola, 2020) and the decoupled contrastive loss (Yeh et al., 2022) are such
    losses. They lie below a mean of terms, since log K ≤ log g + K/g − 1 for any g > 0. That is
    tightest where the pivot g is the kernel's mean, which is estimated on the prior split.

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

    @property
    def pivot_range(self) -> Range:
        return self.kernel_range()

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
        least, most = (self.log_weight() * math.log(limit) for limit in self.kernel_range())
        low, high = summed([(least, most), *self.other_ranges().values()])
        return low + self.offset(), high + self.offset()

    @property
    def sensitivity(self) -> float:
        """One of m images is in 2/m of the entries: its whole row, and one in each other row."""
        (low, high), m = self.kernel_range(), self.batch_size
        if self.per_anchor:
            change = math.log(high / low) + (m - 1) * math.log1p((high / low - 1) / (m - 1))
        else:
            change = m * math.log1p(2 * (high / low - 1) / m)
        return self.log_weight() * change + self._sensitivity_of(self.other_ranges())
