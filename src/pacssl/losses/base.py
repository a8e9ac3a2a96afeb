"""What a loss provides, so that it can be trained, measured and certified."""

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
CONTEXT = {"dim", "batch_size", "pivot"}
_SYMBOLS = {"beta": "β", "lambda": "λ", "tau": "τ"}


class Loss(Settings):
    """A constant plus the means of bounded terms. A subclass's annotated fields are its parameters.

    Define `terms` and `ranges`; `constant` and `title` are optional.
    """

    title: ClassVar[str] = ""
    """What claims call it. Unset: the name of the class."""
    short: ClassVar[str] = ""
    """What tables call it. Unset: its title."""
    fixed: ClassVar[dict[str, float]] = {}
    """Parameters that may be written out, but take one value only."""
    free_weight: ClassVar[str | None] = None
    """The parameter, `beta` or `lambda`, that `ratio` sets."""

    dim: int
    """Width of the embedding."""
    batch_size: int
    pivot: float | None = None
    """The mean of `pivot_term` on the prior split, for a loss that has one."""

    @abstractmethod
    def terms(self, pairs: Pairs) -> dict[str, Tensor]:
        """Values (r,) of single pairs, or kernels (r, r) whose entry i, j uses pairs i, j alone."""

    @abstractmethod
    def ranges(self) -> dict[str, Range]:
        """For each term, an interval that holds its entries, a kernel's diagonal aside."""

    def constant(self) -> float:
        return 0.0

    def value(self, pairs: Pairs) -> Tensor:
        """The loss of one batch. In float32, a large constant would swallow its last digits."""
        return self.combine({name: average(t).double() for name, t in self.terms(pairs).items()})

    def combine(self, means: Mapping[str, Any]) -> Any:
        """An upper bound on the expected loss, from bounds on the terms' means."""
        return sum(means.values()) + self.constant()

    @property
    def part_names(self) -> tuple[str, ...]:
        return tuple(self.ranges())

    def parts(self, pairs: Pairs, value: Tensor) -> dict[str, Tensor]:
        """What the training curves show of a batch whose loss is `value`, by `part_names`."""
        return {name: average(term) for name, term in self.terms(pairs).items()}

    def pivot_term(self, pairs: Pairs) -> Tensor | None:
        return None

    def pivoted(self, pivot: Tensor) -> Loss:
        """With a batch's own pivot, for a step of training."""
        return self.model_copy(update={"pivot": pivot.item()})

    @property
    def range(self) -> Range:
        """An interval that holds `value` for every batch."""
        lows, highs = zip(*self.ranges().values(), strict=True)
        return sum(lows) + self.constant(), sum(highs) + self.constant()

    @property
    def sensitivity(self) -> float:
        """n times the most that one of n pairs can change the mean of `value` over batches."""
        return 2 * (self.range[1] - self.range[0])  # it enters a share 2/n of a kernel's entries

    @property
    def supje_weights(self) -> tuple[float, float] | None:
        """β and λ, if paper A gives this loss a supervised counterpart."""
        return None

    @property
    def parameters(self) -> Record:
        return self.model_dump(mode="json", exclude=CONTEXT)

    @property
    def description(self) -> str:
        """Such as "SimCLR loss (τ = 0.5, simplified)"."""
        parts = [
            value if key == "variant" else f"{_SYMBOLS.get(key, key)} = {_brief(value)}"
            for key, value in self.parameters.items()
        ]
        listed = f" ({', '.join(map(str, parts))})" if parts else ""
        return f"{self.title or type(self).__name__} loss{listed}"


def _brief(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
