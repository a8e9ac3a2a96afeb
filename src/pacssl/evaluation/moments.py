"""What is measured of one term. This is all that measurement and bounds share."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from pacssl.utils.schema import Settings

Unit = Annotated[float, Field(ge=0, le=1)]


class Centre(Settings):
    """A guess at a scaled term's mean and variance, made without the certificate split.

    A poor guess loosens the bound, and never voids it.
    """

    mean: float = Field(default=0.0, ge=0, lt=1)
    variance: float = Field(default=0.25, ge=0, lt=1)


class MonteCarlo(Settings):
    draws: PositiveInt
    """Batches measured, each with fresh weights and fresh views."""
    mean_scatter: Unit
    """Mean square of (a batch's mean − the centre's mean)."""
    spread_scatter: Unit
    """Mean square of (a batch's spread − the centre's variance)."""


class Moments(Settings):
    """Moments of X = (term − low) / (high − low), which lies in [0, 1]."""

    low: float
    high: float
    size: PositiveInt
    """k: the number of independent terms that the sample is worth."""
    order: int = Field(ge=0, le=2)
    """The units in one term: 1, or 2 for a kernel; 0 for a whole batch."""
    centre: Centre
    mean: Unit
    spread: Unit
    """V̂: the mean of (X − the centre's mean)² over single terms."""
    monte_carlo: MonteCarlo | None = None
    """Unset for a fixed encoder, whose sample is measured exactly."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self

    def unscaled(self, value: float) -> float:
        return self.low + (self.high - self.low) * value

    @property
    def estimate(self) -> float:
        return self.unscaled(self.mean)
