"""`Evidence`: everything that a certificate's bound and sentences are computed from.

It is stored with the certificate, as its `statistics`, so that `verify` can compute them again.
There are two kinds: `TermEvidence` comes from a `Measurement`, and `ClassifierEvidence` from a
classifier's `Scores`. Both have the fields of `Scope`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from pacssl.bounds.inequalities import posterior_upper
from pacssl.certificates.population import Population
from pacssl.classifier.alarms import SplitResult
from pacssl.classifier.decisions import ClassifierClaim
from pacssl.evaluation.moments import Measurement, MonteCarlo
from pacssl.evaluation.quantities import ClassifierMetric, Family, Method, Quantity, quantity
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record

# A record has these at its top, or not at all. Its `statistics` hold all other fields.
_NOT_IN_STATISTICS = {"family", "name", "n", "kl", "delta", "test_terms"}


class ClaimContext(Settings):
    """What a claim is about: the population, the augmentation and the kind of model."""

    population: Population = Population()
    views: str = "your own augmentation"
    """The augmentation, in words."""
    frozen: str | None = None
    """A sentence that describes the model, if it is frozen, fine-tuned or external."""
    finetuned: bool = Field(default=False, exclude_if=lambda finetuned: not finetuned)
    """Whether the classifier is a fine-tuned network, and not a probe."""
    external: bool = False
    """Whether the classifier is known only by its predictions."""
    set_by_classes: list[str] = Field(default_factory=list)
    """The settings that were derived from the number of classes."""


class Attempt(Settings):
    """One use of the certifying units, to certify one classifier with one request.

    Whoever makes several attempts may keep the best, so all attempts share δ.
    """

    number: int = Field(default=1, ge=1, le=10**9)
    labels_changed: bool = False
    """Whether an image that certified an earlier attempt has been relabelled or removed."""
    edited_mistakes: NonNegativeInt = 0
    """How many of those counted against an earlier claim. They count against every claim here."""
    blind_edits: bool = False
    """The user stated that the edits ignored any model's output, so none counts as an error."""
    unreadable: bool = False
    """An earlier attempt's record is damaged or missing, so the edits since then are unknown."""

    @property
    def share(self) -> float:
        """This attempt's share of δ. The shares of all attempts sum to 1."""
        return 0.8 if self.number == 1 else 0.2 / (self.number * (self.number - 1))


@dataclass(frozen=True)
class Budget:
    """A part of δ that is still to be spent. All parts of one certificate share one ledger."""

    delta: float
    ledger: list[Record] = field(default_factory=list)
    """An entry with a `purpose` and a `delta` for each part that was spent."""

    def part(self, share: float) -> "Budget":
        """Return a smaller budget that writes to the same ledger."""
        return Budget(self.delta * share, self.ledger)

    def spend(self, purpose: str, share: float = 1.0) -> float:
        """Enter this share of the budget in the ledger, and return it as a δ."""
        self.ledger.append({"purpose": purpose, "delta": self.delta * share})
        return self.delta * share

    def one_of(self, count: int, others: str) -> "Budget":
        """Return one statement's share in a union bound over `count` statements.

        The rest is entered in the ledger with the purpose `others`.
        """
        if count > 1:
            self.spend(others, 1 - 1 / count)
        return self.part(1 / count)


class Scope(Settings):
    """What every certificate states: what it is about, and what it shares δ with."""

    family: Family
    name: str
    """The quantity's name, without the family."""
    n: PositiveInt
    """The number of independent units that were measured."""
    kl: NonNegativeFloat = 0.0
    delta: float = Field(gt=0, lt=1)
    """The whole failure probability, before it is shared."""
    context: ClaimContext = Field(
        default=ClaimContext(), validation_alias="about", serialization_alias="about"
    )
    attempt: Attempt | None = None
    """None if attempts are not counted, as in the papers' studies, which their config fixes."""
    candidates: PositiveInt = 1
    """K: the number of runs among which this one may be chosen."""
    claims: PositiveInt = 1
    """The number of claims that share δ, so that they hold together."""
    shared_over: Literal["run", "curve", "export"] = "run"
    """What those claims are about."""
    test: SplitResult | None = None
    """The quantity on the test split."""
    sources: list[SplitResult] = Field(default_factory=list)
    """If several of the data's splits were pooled, the quantity on each one's certifying images."""

    @classmethod
    def from_statistics(cls, statistics: Record, record: Record) -> Self:
        """Validate stored `statistics`, together with the quantity, n, KL and δ of their record."""
        if misplaced := _NOT_IN_STATISTICS & set(statistics):
            raise ValueError(f"statistics have no {min(misplaced)}")
        family, _, name = record["quantity"].partition(".")
        numbers = {key: record[key] for key in ("n", "kl", "delta")}
        fields = statistics | numbers | {"family": family, "name": name}
        return cls.model_validate(fields, by_name=False)

    def to_statistics(self) -> Record:
        """Return the fields that a record stores under `statistics`."""
        return self.model_dump(mode="json", exclude=_NOT_IN_STATISTICS)

    @property
    def quantity(self) -> Quantity:
        """The quantity that is bounded."""
        return quantity(self.name)

    @property
    def full_name(self) -> str:
        """The certificate's name, such as `holdout.top1_error`."""
        return f"{self.family}.{self.name}"

    @property
    def population(self) -> Population:
        """What one independent draw is."""
        return self.context.population

    def claim_budget(self) -> Budget:
        """Return the part of δ that the other attempts, candidates and claims leave to this claim.

        Their shares are already entered in its ledger.
        """
        budget = Budget(self.delta)
        if self.attempt:
            budget.spend("the other attempts, past and future", 1 - self.attempt.share)
            budget = budget.part(self.attempt.share)
        budget = budget.one_of(self.candidates, "the other candidates of the search")
        return budget.one_of(self.claims, "the other claims about this run")


class TermEvidence(Measurement, Scope):
    """The evidence for a bound on measured terms: the part of a measurement that the bound uses."""

    method: Method
    errors: NonNegativeInt = 0
    """For the method `binomial`: the number of misclassified images."""
    uniform_classes: bool = False
    """Assume that the classes are equally likely, instead of bounding the rarest one's share."""

    @classmethod
    def of(
        cls, measurement: Measurement, entry: Quantity, context: ClaimContext, **more: Any
    ) -> Self:
        """Take what a bound on `entry` needs from `measurement`. `more` has δ and the rest."""
        method = choose_method(measurement, entry, context.population)
        terms = {name: measurement.terms[name] for name in measurement.terms_needed(entry)}
        used: Record = {
            "terms": terms,
            "test_terms": {},
            "norms": {name: norm for name, norm in measurement.norms.items() if name in terms},
            "class_counts": measurement.class_counts if entry.trivial else [],
        }
        if method == "binomial":
            term, n = terms[entry.name], measurement.n
            errors = term.mean * n
            if term.size != n or abs(errors - round(errors)) > 1e-3:
                raise ValueError(f"{entry.name} is no count of errors among {n} images.")
            used |= {"terms": {}, "errors": round(errors)}
        claim = {"name": entry.name, "method": method, "context": context}
        return cls.model_validate(dict(measurement) | used | claim | more)

    def bound_posterior_term(self, name: str, sampled: MonteCarlo, budget: Budget) -> float:
        """Bound the mean of a scaled term over the population and over the posterior."""
        term = self.terms[name]
        delta = budget.spend(f"{name}: from the sample and its weight draws to the population")
        return posterior_upper(
            term.mean, term.spread, sampled, term.centre, term.size, self.kl, delta
        )


class ClassifierEvidence(ClassifierClaim, Scope):
    """The evidence for a claim about a fixed classifier's decisions."""

    scores: str = ""
    """A checksum of the classifier's scores on the certificate split."""


Evidence = TermEvidence | ClassifierEvidence


def read_evidence(record: Record) -> Evidence:
    """Return the evidence of a stored certificate. Raise ValueError if it is malformed."""
    statistics = record["statistics"]
    if statistics["method"] in get_args(ClassifierMetric):
        return ClassifierEvidence.from_statistics(statistics, record)
    return TermEvidence.from_statistics(statistics, record)


def choose_method(measurement: Measurement, entry: Quantity, population: Population) -> Method:
    """Return the one method by which `entry` may be bounded for this predictor and population."""
    if entry.error and measurement.in_sample:
        return "kl"
    # The errors of a network that never saw the split are binomial, unless groups are averaged.
    is_binomial = entry.error and measurement.family == "holdout" and not population.grouped
    return "binomial" if is_binomial else entry.method
