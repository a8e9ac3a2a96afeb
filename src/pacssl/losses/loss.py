"""`Loss`, the base class of all self-supervised losses, built in or defined by a user.

The bounds hold for means of bounded terms that each depend on one image or on two. So a loss is
given as such terms with their ranges, from which it can be trained, measured and certified.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pacssl.losses.pairs import Pairs, average
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record

if TYPE_CHECKING:
    from torch import Tensor

Range = tuple[float, float]
"""An interval, as (low, high)."""
CONTEXT = {"dim", "batch_size", "pivot"}
"""The fields of a loss that the run sets. All others are its parameters."""
_SYMBOLS = {"beta": "β", "lambda": "λ", "tau": "τ"}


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
    """The parameter, `beta` or `lambda`, that a config's `ratio` sets."""

    dim: int
    """Width of the embedding."""
    batch_size: int
    """Images in a batch, each with two views."""
    pivot: float | None = None
    """The mean of `pivot_term` on the prior split, for a loss that has one."""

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

    def pivoted(self, pivot: Tensor) -> Loss:
        """Return a copy with this pivot. A step of training passes its own batch's."""
        return self.model_copy(update={"pivot": pivot.item()})

    @property
    def range(self) -> Range:
        """An interval that holds the `value` of every batch."""
        lows, highs = zip(*self.ranges().values(), strict=True)
        return sum(lows) + self.constant(), sum(highs) + self.constant()

    @property
    def sensitivity(self) -> float:
        """n times the most by which one of n images can change the mean of `value` over batches.

        This is the constant of bounded differences in McDiarmid's inequality.
        """
        return 2 * (self.range[1] - self.range[0])  # an image is in 2/n of a kernel's entries

    @property
    def supje_weights(self) -> tuple[float, float] | None:
        """β and λ of SupJE, the supervised counterpart of this loss in paper A, if it has one."""
        return None

    @property
    def parameters(self) -> Record:
        """The loss's parameters by name, as a record stores them."""
        return self.model_dump(mode="json", exclude=CONTEXT)

    @property
    def description(self) -> str:
        """The loss in words, such as "SimCLR loss (τ = 0.5, simplified)"."""
        parts = [
            value if key == "variant" else f"{_SYMBOLS.get(key, key)} = {_format_value(value)}"
            for key, value in self.parameters.items()
        ]
        listed = f" ({', '.join(map(str, parts))})" if parts else ""
        return f"{self.title or type(self).__name__} loss{listed}"


def _format_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
