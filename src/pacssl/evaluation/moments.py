"""`Moments`: the statistics of one bounded term, from which a bound on its mean is computed.

A term is a function of one image or of two, such as a part of a loss or an error rate.
docs/certificates.md ("One term") has the notation.
"""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from pacssl.utils.schema import Settings

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Centre(Settings):
    """A guess at a scaled term's mean and variance, made without the certificate split.

    A poor guess loosens the bound, but never makes it false.
    """

    mean: float = Field(default=0.0, ge=0, lt=1)
    variance: float = Field(default=0.25, ge=0, lt=1)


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
