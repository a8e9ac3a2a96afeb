"""All that a certificate is computed and worded from. It is stored with the certificate."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pacssl.bounds.moments import Moments, Unit
from pacssl.bounds.tallies import Tally
from pacssl.losses.base import Loss, Range
from pacssl.losses.registry import build_loss
from pacssl.population import Population
from pacssl.quantities import Method
from pacssl.schema import Settings
from pacssl.settings.loss import LossSettings


class StatedLoss(Loss):
    """What a user's loss said of itself. It stands in for code that a record must never run."""

    stated_description: str
    stated_ranges: dict[str, Range] = Field(min_length=1)
    stated_constant: float
    single_terms: list[str]
    """Those of one pair. The others are kernels."""

    @classmethod
    def of(cls, loss: Loss, measured: dict[str, Moments]) -> "StatedLoss":
        return cls(
            dim=loss.dim,
            batch_size=loss.batch_size,
            stated_description=loss.description,
            stated_ranges=loss.ranges(),
            stated_constant=loss.constant(),
            single_terms=[name for name in loss.ranges() if measured[name].order == 1],
        )

    def terms(self, pairs: Any) -> Any:
        raise TypeError("a record holds no code")

    def ranges(self) -> dict[str, Range]:
        return self.stated_ranges

    def constant(self) -> float:
        return self.stated_constant

    @property
    def description(self) -> str:
        return self.stated_description


class Observed(Settings):
    """What the measurement of one predictor found."""

    loss: LossSettings
    dim: PositiveInt
    batch_size: PositiveInt
    """m in the loss's definition."""
    own_loss: StatedLoss | None = None
    pivot: PositiveFloat | None = None
    measured_batch: PositiveInt | None = None
    """r: the units in each batch of the measurement."""
    log_ratio: float | None = None
    """log (dQ/dP) at one drawn network."""
    terms: dict[str, Moments] = Field(default_factory=dict)
    norms: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Of the probe that a term uses; it sets the term's range."""
    class_counts: list[NonNegativeInt] = Field(default_factory=list)
    """Over the units of the certificate split, by one image of each."""

    def build_loss(self) -> Loss:
        if self.loss.built_in == (self.own_loss is not None):
            raise ValueError("a user's loss, and no other, must state its ranges")
        return self.own_loss or build_loss(self.loss, self.dim, self.batch_size, self.pivot)


class Circumstances(Settings):
    """What a claim is about, beyond its numbers."""

    population: Population = Population()
    views: str = "your own augmentation"
    frozen: str | None = None
    """A frozen encoder, in words."""
    set_by_classes: list[str] = Field(default_factory=list)
    """Settings that follow from the number of classes."""


class ClassError(Settings):
    name: str
    units: NonNegativeInt
    """Those that have the class."""
    error: Unit | None
    """As measured. A class with no unit has none, and its bound is 1."""
    bound: Unit
    tally: Tally

    @classmethod
    def of(cls, name: str, tally: Tally, delta: float) -> "ClassError":
        bound = tally.upper(delta)
        return cls(name=name, units=tally.units, error=tally.rate, bound=bound, tally=tally)


def level(asked: float) -> float:
    """The rate that is tested: just inside the one asked for, which 0.1 as a float is not."""
    return asked * (1 - 1e-11)


class Statistics(Observed):
    """With n, KL and δ, all that one certificate is computed from."""

    method: Method
    errors: NonNegativeInt = 0
    """Misclassified images, for `binomial`."""
    uniform_classes: bool = False
    """Assume that the classes are equally likely, instead of bounding the rarest one's share."""
    candidates: PositiveInt = 1
    """K: the runs among which this one may be chosen."""
    claims: PositiveInt = 1
    """The claims that share δ."""
    shared_over: Literal["run", "curve", "export"] = "run"
    about: Circumstances = Circumstances()

    # Of the guarantees on the fixed classifier.
    max_error: float | None = Field(default=None, gt=0, lt=1)
    coverage: float | None = Field(default=None, gt=0, lt=1)
    classes: list[ClassError] = Field(default_factory=list)
    threshold: Unit | None = None
    tally: Tally | None = None
    """At the threshold; or for `bet`, of all errors."""
    thresholds: list[Unit] = Field(default_factory=list)
    """All that might have been chosen for abstention, in the order of testing."""
    p_values: list[Unit] = Field(default_factory=list)
    """Of those that passed."""
    mean_set_size: NonNegativeFloat | None = None

    def share_of(self, delta: float) -> float:
        """What the other candidates and claims leave to this one."""
        return delta * (1 / self.candidates) * (1 / self.claims)


class Evidence(Settings):
    n: int = Field(ge=2)
    """The units that were measured."""
    kl: NonNegativeFloat
    delta: float = Field(gt=0, lt=1)
    statistics: Statistics
