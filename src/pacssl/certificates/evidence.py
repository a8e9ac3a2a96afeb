"""All that a certificate is computed and worded from. It is stored with the certificate."""

from typing import Generic, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pacssl.bounds.inequalities import posterior_upper
from pacssl.bounds.ledger import Budget
from pacssl.certificates.population import Population
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.measurement import StatedLoss
from pacssl.evaluation.moments import Moments, MonteCarlo, UnitInterval
from pacssl.evaluation.quantities import ClassifierMetric, Method
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.utils.schema import Settings


class Observed(Settings):
    """What the measurement of one predictor found."""

    loss: LossSettings
    dim: PositiveInt
    batch_size: PositiveInt
    """m in the loss's definition."""
    custom_loss: StatedLoss | None = Field(default=None, alias="own_loss")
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
        if self.loss.built_in == (self.custom_loss is not None):
            raise ValueError("a user's loss, and no other, must state its ranges")
        return self.custom_loss or build_loss(self.loss, self.dim, self.batch_size, self.pivot)


class ClaimContext(Settings):
    """What a claim is about, beyond its numbers."""

    population: Population = Population()
    views: str = "your own augmentation"
    frozen: str | None = None
    """A frozen encoder, in words."""
    external: bool = False
    """The classifier is known by its predictions alone. `frozen` describes it."""
    set_by_classes: list[str] = Field(default_factory=list)
    """Settings that follow from the number of classes."""


class Attempt(Settings):
    """One of the classifiers and requests that the same certifying units have judged."""

    number: int = Field(default=1, ge=1, le=10**9)
    labels_changed: bool = False
    """Whether a label that certified an earlier try has changed, or its image is gone."""
    edited_mistakes: NonNegativeInt = 0
    """Those of them that counted against an earlier claim, and so count against every one."""
    blind_edits: bool = False
    """The user vouched that the changes were blind, so that none counts as an error."""
    unreadable: bool = False
    """An earlier attempt's record is damaged or missing, so changes since then are unknown."""

    @property
    def share(self) -> float:
        """Of δ. The shares of all tries sum to 1."""
        return 0.8 if self.number == 1 else 0.2 / (self.number * (self.number - 1))


class SplitResult(Settings):
    """The claim's quantity on a test split, or on a part of the certifying images."""

    value: UnitInterval
    units: PositiveInt
    refutes: bool
    """It lies three standard errors above the bound."""
    name: str | None = None
    """For `class_error`, the class that speaks most against its bound."""
    source: Literal["train", "val", "test"] | None = None
    """For certifying images, the data's own split that they come from."""


class Scope(Settings):
    """What every record states: whom it is about, and with what it shares δ."""

    about: ClaimContext = ClaimContext()
    attempt: Attempt | None = None
    """Unset in the papers' studies, which are a function of their config."""
    candidates: PositiveInt = 1
    """K: the runs among which this one may be chosen."""
    claims: PositiveInt = 1
    """The claims that share δ."""
    shared_over: Literal["run", "curve", "export"] = "run"
    test: SplitResult | None = None
    sources: list[SplitResult] = Field(default_factory=list)
    """If the data's own splits were pooled, the quantity on each one's certifying images."""

    @property
    def refuting(self) -> list[SplitResult]:
        """The tests that refute the claim."""
        return [test for test in (self.test, *self.sources) if test and test.refutes]

    def own_part(self, whole: Budget) -> Budget:
        """What the other tries, candidates and claims leave to this one."""
        if self.attempt:
            whole.spend("the other tries, past and future", 1 - self.attempt.share)
            whole = whole.part(self.attempt.share)
        budget = whole.one_of(self.candidates, "the other candidates of the search")
        return budget.one_of(self.claims, "the other claims about this run")

    def share_of(self, delta: float) -> float:
        return self.own_part(Budget(delta)).delta


class Statistics(Observed, Scope):
    """With n, KL and δ, all that a bound on measured terms is computed from."""

    method: Method
    errors: NonNegativeInt = 0
    """Misclassified images, for `binomial`."""
    uniform_classes: bool = False
    """Assume that the classes are equally likely, instead of bounding the rarest one's share."""

    def average_upper(self, name: str, sampled: MonteCarlo, kl: float, budget: Budget) -> float:
        """Bound the mean of a scaled term over the population and the posterior."""
        term = self.terms[name]
        delta = budget.spend(f"{name}: from the sample and its weight draws to the population")
        return posterior_upper(term.mean, term.spread, sampled, term.centre, term.size, kl, delta)


class ClassError(Settings):
    name: str
    units: NonNegativeInt
    """Those that have the class."""
    error: UnitInterval | None
    """As measured. A class with no unit has none, and its bound is 1."""
    bound: UnitInterval
    tally: Tally

    @classmethod
    def of(cls, name: str, tally: Tally, delta: float) -> "ClassError":
        bound = tally.upper(delta)
        return cls(name=name, units=tally.units, error=tally.rate, bound=bound, tally=tally)


class Counts(Scope):
    """With n and δ, all that a claim on a fixed classifier's decisions is computed from."""

    method: ClassifierMetric
    scores: str = ""
    """A checksum of what the classifier said of the certificate split."""

    # What was asked for. Each of a classifier's records has it, since a failed test leaves none.
    max_error: float | None = Field(default=None, gt=0, lt=1)
    coverage: float | None = Field(default=None, gt=0, lt=1)
    sensitivity: float | None = Field(default=None, gt=0, lt=1)
    negative: str | None = None
    negative_column: NonNegativeInt | None = None

    tally: Tally | None = None
    """At the threshold, if there is one."""
    errors: NonNegativeInt | None = None
    """For `top1_error`: the images that count as wrong."""
    classes: list[ClassError] = Field(default_factory=list)
    threshold: UnitInterval | None = None
    thresholds: list[UnitInterval] = Field(default_factory=list)
    """All that might have been chosen for abstention, in the order of testing."""
    p_values: list[UnitInterval] = Field(default_factory=list)
    """Of those that passed."""
    mean_set_size: NonNegativeFloat | None = None
    mixed_units: NonNegativeInt | None = None
    """For `false_alarm`: the groups that have both positive and negative images."""

    @property
    def limit(self) -> float:
        """The rate that is tested: just inside the one asked for, which 0.1 as a float is not."""
        if self.method == "answered_error" and self.max_error:
            return self.max_error * (1 - 1e-11)
        if hits := {"set_miss": self.coverage, "miss_rate": self.sensitivity}.get(self.method):
            return (1 - hits) * (1 - 1e-11)
        raise ValueError("it does not state the rate that was asked for")


Found = TypeVar("Found", bound=Statistics | Counts)


class Evidence(Settings, Generic[Found]):
    n: PositiveInt
    """The units that were measured."""
    kl: NonNegativeFloat = 0.0
    delta: float = Field(gt=0, lt=1)
    statistics: Found
