"""`Moments`, the statistics of one bounded term, and `Measurement`, those of one predictor.

A term is a function of one image or of two, such as a part of a loss or an error rate. Bounds are
computed from these types, without torch. docs/certificates.md ("The bound on a term") has the
notation.
"""

import math
from collections.abc import Collection
from operator import not_
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pacssl.evaluation.quantities import QUANTITIES, Family, Quantity, curve_labels, quantity
from pacssl.losses.loss import SUM, LogMeanLoss, Loss, Range, summed
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.utils.schema import Settings

UnitInterval = Annotated[float, Field(ge=0, le=1)]

PIVOT_GRID_SIZE = 64
"""The number of pivots among which a pilot on the certifying sample may choose."""
_GRID_LEVELS = 6


def pivot_on_grid(pivot: float, limits: Range) -> float:
    """Return the nearest of `PIVOT_GRID_SIZE` values in geometric steps between the limits."""
    grid = np.geomspace(*limits, PIVOT_GRID_SIZE)
    return float(grid[np.abs(np.log(grid / pivot)).argmin()])


class Centre(Settings):
    """A guess at a scaled term's mean and variance. A poor one loosens a bound, which still holds.

    It is made without the certificate split, or else is a point of a grid that the bound pays for.
    That grid has the variances 4^−j for j = 1, …, 6, each with the 2^j means 0, 2^−j, 2·2^−j, ….
    """

    mean: float = Field(default=0.0, ge=0, lt=1)
    variance: float = Field(default=0.25, ge=0, lt=1)

    def on_grid(self) -> "Centre":
        """Return the nearest point of the grid."""
        means = 2**self._level
        return Centre(mean=min(round(self.mean * means), means - 1) / means, variance=means**-2)

    @property
    def grid_cost(self) -> int:
        """The number by which this point of the grid divides δ. The inverses of all sum to 1."""
        return _GRID_LEVELS * 2**self._level

    @property
    def _level(self) -> int:
        return max(1, round(-math.log(max(self.variance, 4**-_GRID_LEVELS), 4)))


class MonteCarlo(Settings):
    """How a term varied between draws of the weights, which bounds the Monte Carlo error."""

    draws: PositiveInt
    """The number of batches that were measured, each with fresh weights and fresh views."""
    mean_scatter: UnitInterval
    """The mean square of (a batch's mean − the centre's mean)."""
    spread_scatter: UnitInterval
    """The mean square of (a batch's spread − the centre's variance)."""


class Moments(Settings):
    """The sample moments of X = (term − low) / (high − low), which lies in [0, 1]."""

    low: float
    high: float
    size: PositiveInt
    """k: the number of independent terms that the sample is worth."""
    order: int = Field(ge=0, le=2)
    """The number of units that one term depends on: 1, or 2 for a kernel. 0 for a whole batch."""
    centre: Centre
    mean: UnitInterval
    """X̂: the sample mean of X."""
    spread: UnitInterval
    """V̂: the sample mean of (X − the centre's mean)²."""
    monte_carlo: MonteCarlo | None = None
    """Set for a posterior. A fixed network has no weights to draw."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self

    def unscaled(self, value: float) -> float:
        """Map a value of X from [0, 1] back to the term's own range."""
        return self.low + (self.high - self.low) * value

    @property
    def estimate(self) -> float:
        """The sample mean of the term, in its own range."""
        return self.unscaled(self.mean)


class StatedLoss(Loss):
    """The ranges and constants that a user-defined loss declares, without its code.

    Records store this in place of the loss, so that verifying one never runs a user's code.
    """

    stated_description: str
    stated_ranges: dict[str, Range] = Field(min_length=1)
    stated_constant: float
    single_terms: list[str]
    """The terms that depend on one pair of views. The others are kernels of two pairs."""
    logarithmic: tuple[Range, PositiveFloat] | None = None
    """For a `LogMeanLoss`, whose terms only bound it from above: its range and its sensitivity."""
    stated_sensitivity: PositiveFloat | None = None
    """McDiarmid's constant of any other loss. Before version 4, all terms counted as kernels."""
    supje: tuple[PositiveFloat, PositiveFloat, float] | None = None
    """β, λ and the constant of SupJE, if the loss declares them."""
    folded: bool = False
    """Whether the bound is on the sum of the terms, as one term, instead of on each of them."""

    @classmethod
    def of(cls, loss: Loss, single_terms: Collection[str], folded: bool = False) -> "StatedLoss":
        """Describe `loss`, whose terms are kernels but for the `single_terms`."""
        sensitivity, weights = loss.with_single_terms(single_terms).sensitivity, loss.supje_weights
        is_logarithmic = isinstance(loss, LogMeanLoss)
        return cls(
            dim=loss.dim,
            batch_size=loss.batch_size,
            stated_description=loss.description,
            stated_ranges=loss.ranges(),
            stated_constant=loss.constant(),
            single_terms=list(single_terms),
            logarithmic=(loss.range, sensitivity) if is_logarithmic else None,
            stated_sensitivity=None if is_logarithmic else sensitivity,
            supje=(*weights, loss.supje_constant) if weights else None,
            folded=folded,
        )

    def terms(self, pairs: Any) -> Any:
        raise TypeError("a stated loss has no code to compute its terms with")

    def ranges(self) -> dict[str, Range]:
        return {SUM: summed(self.stated_ranges.values())} if self.folded else self.stated_ranges

    def order(self, name: str) -> int:
        """Return the number of pairs that an entry of one of the terms in `ranges` depends on."""
        parts = self.stated_ranges if self.folded else [name]
        return 1 if set(parts) <= set(self.single_terms) else 2

    def constant(self) -> float:
        return self.stated_constant

    @property
    def range(self) -> Range:
        return self.logarithmic[0] if self.logarithmic else super().range

    @property
    def sensitivity(self) -> float:
        if self.logarithmic:
            return self.logarithmic[1]
        return self.stated_sensitivity or super().sensitivity

    @property
    def supje_weights(self) -> tuple[float, float] | None:
        return self.supje[:2] if self.supje else None

    @property
    def supje_constant(self) -> float:
        return self.supje[2] if self.supje else super().supje_constant

    @property
    def description(self) -> str:
        return self.stated_description


class Measurement(Settings):
    """One predictor's terms, measured on the certificate split, and how they were measured."""

    family: Family
    n: PositiveInt
    """The number of independent units that were measured."""
    kl: NonNegativeFloat = 0.0
    """KL(posterior ‖ prior), in nats. It is 0 for a fixed network."""
    loss: LossSettings | None
    """None if only the errors of a module's own logits were measured."""
    dim: PositiveInt
    """d: the width of the embedding."""
    batch_size: PositiveInt
    """m: the batch size in the definition of the loss."""
    custom_loss: StatedLoss | None = Field(
        default=None, validation_alias="own_loss", serialization_alias="own_loss"
    )
    """Set if, and only if, the loss is user-defined."""
    pivot: PositiveFloat | None = None
    """g: the point at which SimCLR's logarithm is bounded by its tangent."""
    measured_batch: PositiveInt | None = None
    """r: the number of units in each batch of the measurement."""
    log_ratio: float | None = None
    """For the family `drawn`: log (dQ/dP) at the network that was drawn."""
    in_sample: bool = Field(default=False, exclude_if=not_)  # as earlier releases stored it
    """Whether the pilot saw the certifying sample, as it does for a module of the user's script."""
    terms: dict[str, Moments] = Field(default_factory=dict)
    norms: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """For each term that uses a probe, the probe's norm. It sets the term's range."""
    class_counts: list[NonNegativeInt] = Field(default_factory=list)
    """The number of units in each class, by one random image of each unit."""
    test_terms: dict[str, Moments] = Field(default_factory=dict)
    """The same terms on the test split. No bound depends on them."""

    def build_loss(self) -> Loss:
        """Return the loss that was measured, or its stand-in if it is user-defined."""
        if not self.loss:
            raise ValueError("no loss was measured")
        if self.loss.built_in == (self.custom_loss is not None):
            raise ValueError("a user's loss, and no other, must state its ranges")
        return self.custom_loss or build_loss(self.loss, self.dim, self.batch_size, self.pivot)

    def terms_needed(self, entry: Quantity) -> list[str]:
        """Return the names of the terms that a bound on this quantity is computed from."""
        if entry.method == "loss":
            return list(self.build_loss().ranges())
        return ["batch_loss"] if entry.method == "mcdiarmid" else list(entry.terms)

    def quantities(self) -> list[Quantity]:
        """Return the quantities that can be certified from this measurement."""
        unavailable = set() if self.loss else {"loss"}
        if not (self.loss and self.build_loss().supje_weights):
            unavailable |= {"supje", "probe_supje"}
        if self.measured_batch != self.batch_size:
            unavailable.add("mcdiarmid")
        curve = [quantity(name) for name in self.terms if curve_labels(name)]
        return [
            entry
            for entry in [*QUANTITIES.values(), *curve]
            if self.family in entry.families
            and entry.method not in unavailable
            and set(self.terms_needed(entry)) <= set(self.terms)
        ]

    def estimates(self) -> dict[str, float]:
        """Return each quantity's value on the certificate and test splits, keyed as results.csv."""
        values = {}
        for entry in self.quantities():
            if len(entry.terms) > 1:  # a transfer bound is about the best map, which is unknown
                continue
            term = next(iter(entry.terms), "batch_loss")
            suffix = entry.test_key(self.family).removeprefix("test")
            for split, terms in (("empirical", self.terms), ("test", self.test_terms)):
                if terms:
                    value = terms[term].estimate
                    is_supje = entry.method == "probe_supje"
                    values[split + suffix] = self.supje_loss(value) if is_supje else value
        return values

    def supje_loss(self, squared_loss: float) -> float:
        """Return the SupJE loss of the map (βC/λ)·W, from W's squared loss (paper A, Eq. 4)."""
        loss = self.build_loss()
        if not (weights := loss.supje_weights):
            raise ValueError("SupJE needs a loss with β and λ")
        beta, lam = weights
        return loss.supje_constant + beta**2 * len(self.class_counts) / lam * (squared_loss - 1)
