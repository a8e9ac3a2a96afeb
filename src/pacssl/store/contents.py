"""What stages hand to each other."""

from pydantic import Field

from pacssl.certificates.claims import Measured
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record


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
    """A row for each epoch; see `pacssl.training.curves`."""


class Estimates(Settings):
    quantities: dict[str, float] = Field(default_factory=dict)
    """Rows of results.csv."""
    class_counts: list[int] = Field(default_factory=list)


class Measurement(Settings):
    measured: Measured | None
    """None of a classifier alone, or of an encoder that lost the trial."""
    many_draws: Measured | None = None
    """The posterior again, with fewer units to a draw of its weights."""
    weights: dict[str, str]
    """By stage, the checksums of the tensors that were measured."""
    check_values: list[float] | None = None
    """Of a user's module as it was measured, which may not be as it was trained."""
    quantities: dict[str, float]

    @property
    def certifying(self) -> list[Measured]:
        """Each term once, chosen beforehand: by many draws, unless it is of a whole batch."""
        if not (self.measured and self.many_draws):
            return [self.measured] if self.measured else []
        terms = self.many_draws.observed.terms.keys() - {"batch_loss"}
        return [_only(self.many_draws, terms), _only(self.measured, {"batch_loss"})]


def _only(measured: Measured, names: set[str]) -> Measured:
    terms = {name: term for name, term in measured.observed.terms.items() if name in names}
    observed = measured.observed.model_copy(update={"terms": terms})
    return measured.model_copy(update={"observed": observed})


class Assessment(Settings):
    quantities: dict[str, float]
    shortfalls: list[str]
    """What was asked and could not be certified."""
