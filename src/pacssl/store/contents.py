"""What stages hand to each other."""

from pydantic import Field

from pacssl.bounds.claims import Measured
from pacssl.schema import Settings
from pacssl.storage import Record


class Fitted(Settings):
    """Of the prior, the posterior and the pilot."""

    weights: str
    """The checksum of its tensors."""
    precision: str | None = None
    frozen: str | None = None
    """A frozen encoder, in words."""
    encoder: Record | None = None
    """Which frozen model it is, and what computes it."""
    quantities: dict[str, float] = Field(default_factory=dict)
    """Rows of results.csv."""
    curve: list[dict[str, int | float]] = Field(default_factory=list)
    """A row for each epoch; see `pacssl.curves`."""


class Estimates(Settings):
    quantities: dict[str, float] = Field(default_factory=dict)
    """Rows of results.csv."""
    class_counts: list[int] = Field(default_factory=list)


class Measurement(Settings):
    measured: Measured | None
    """None of a classifier alone, or of an encoder that lost the trial."""
    weights: dict[str, str]
    """By stage, the checksums of the tensors that were measured."""
    quantities: dict[str, float]


class Assessment(Settings):
    quantities: dict[str, float]
    shortfalls: list[str]
    """What was asked and could not be certified."""
