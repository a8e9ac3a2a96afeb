"""Bounds that hold with probability 1 − δ, everything paid for. docs/certificates.md proves them.

All assume independent images, unit embeddings, an encoder that treats each image alone, and a
prior, centres and probe that were made without the certificate split.
"""

from collections.abc import Callable
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from pacssl.bounds.inequalities import (
    clopper_pearson_lower,
    clopper_pearson_upper,
    mcdiarmid_slack,
    monte_carlo_upper,
    population_upper,
)
from pacssl.bounds.ledger import Budget
from pacssl.bounds.moments import Moments
from pacssl.losses.base import Loss
from pacssl.losses.joint_embedding import JointEmbedding
from pacssl.schema import Settings
from pacssl.settings.loss import LossSettings

Method = Literal["loss", "rate", "binomial", "mcdiarmid", "supje", "squared_loss"]


class Statistics(Settings):
    """With n, KL and δ, all that a certificate is computed from."""

    method: Method
    loss: LossSettings
    dim: PositiveInt
    batch_size: PositiveInt
    terms: dict[str, Moments] = Field(default_factory=dict)
    errors: NonNegativeInt = 0
    """Misclassified images, for `binomial`."""
    class_counts: list[NonNegativeInt] = Field(default_factory=list)
    uniform_classes: bool = False
    """Assume that the classes are equally likely, instead of bounding the rarest one's share."""
    candidates: PositiveInt = 1
    """K: the runs among which this one may be chosen."""
    claims: PositiveInt = 1
    """The claims that share δ."""

    def build_loss(self) -> Loss:
        return self.loss.build(self.dim, self.batch_size)


class Evidence(Settings):
    n: int = Field(ge=2)
    kl: NonNegativeFloat
    delta: float = Field(gt=0, lt=1)
    statistics: Statistics


def term_upper(name: str, evidence: Evidence, budget: Budget) -> float:
    """Bound a term's population mean, after bounding the Monte Carlo error of its moments."""
    term = evidence.statistics.terms[name]
    mean, spread, centre, share = term.mean, term.spread, term.centre, 1.0
    if sampled := term.monte_carlo:
        # The shares follow how much each statement's slack grows with log(1/δ).
        delta = budget.spend(f"{name}: Monte Carlo error of the mean", 0.3)
        mean = monte_carlo_upper(mean, sampled.mean_scatter, centre.mean, sampled.draws, delta)
        delta = budget.spend(f"{name}: Monte Carlo error of the spread", 0.1)
        spread = monte_carlo_upper(
            spread, sampled.spread_scatter, centre.variance, sampled.draws, delta
        )
        share = 0.6
    delta = budget.spend(f"{name}: from the sample to the population", share)
    return term.unscaled(population_upper(mean, spread, centre, term.size, evidence.kl, delta))


def _loss(evidence: Evidence, budget: Budget) -> float:
    loss = evidence.statistics.build_loss()
    part = budget.part(1 / len(loss.term_ranges))
    upper = {name: term_upper(name, evidence, part) for name in loss.term_ranges}
    return min(loss.combine(upper), loss.range[1])


def _rate(evidence: Evidence, budget: Budget) -> float:
    (name,) = evidence.statistics.terms
    return term_upper(name, evidence, budget)


def _binomial(evidence: Evidence, budget: Budget) -> float:
    """For a fixed classifier only."""
    if evidence.kl:
        raise ValueError("the binomial bound needs a fixed classifier")
    delta = budget.spend("errors: from the sample to the population")
    return clopper_pearson_upper(evidence.statistics.errors, evidence.n, delta)


def _mcdiarmid(evidence: Evidence, budget: Budget) -> float:
    """The papers' bound, with its Monte Carlo term and the loss's true sensitivity."""
    term, sensitivity = (s := evidence.statistics).terms["batch_loss"], s.build_loss().sensitivity
    if not (sampled := term.monte_carlo):
        raise ValueError("the McDiarmid bound needs Monte Carlo statistics")
    delta = budget.spend("batch_loss: Monte Carlo error of the mean", 0.3)
    mean = monte_carlo_upper(
        term.mean, sampled.mean_scatter, term.centre.mean, sampled.draws, delta
    )
    delta = budget.spend("batch_loss: from the sample to the population", 0.7)
    return term.unscaled(mean) + mcdiarmid_slack(sensitivity, evidence.kl, evidence.n, delta)


def _explained(evidence: Evidence, budget: Budget) -> float:
    """A lower bound on p_min·A²/T, by which the rescaled mean classifier beats W = 0."""
    counts = evidence.statistics.class_counts
    if evidence.statistics.uniform_classes:
        rarest, part = 1 / len(counts), budget.part(0.5)
    else:
        # Only the truly rarest class can make the minimum fail, so there is no union bound.
        delta = budget.spend("share of the rarest class", 0.2)
        rarest, part = clopper_pearson_lower(min(counts), sum(counts), delta), budget.part(0.4)
    class_mean_norm = max(0.0, 1 - term_upper("centre_distance", evidence, part))
    return rarest * class_mean_norm**2 / term_upper("squared_cosine", evidence, part)


def _squared_loss(evidence: Evidence, budget: Budget) -> float:
    return 1 - _explained(evidence, budget)


def _supje(evidence: Evidence, budget: Budget) -> float:
    loss, classes = evidence.statistics.build_loss(), len(evidence.statistics.class_counts)
    if not isinstance(loss, JointEmbedding):
        raise ValueError("SupJE needs a loss with β and λ")
    return loss.constant - loss.beta**2 * classes / loss.lam * _explained(evidence, budget)


_METHODS: dict[Method, Callable[[Evidence, Budget], float]] = {
    "loss": _loss,
    "rate": _rate,
    "binomial": _binomial,
    "mcdiarmid": _mcdiarmid,
    "supje": _supje,
    "squared_loss": _squared_loss,
}


def certified_bound(evidence: Evidence) -> tuple[float, Budget]:
    """The bound, and the budget whose ledger says where δ went."""
    statistics, whole = evidence.statistics, Budget(evidence.delta)
    budget = whole.one_of(statistics.candidates, "the other candidates of the search")
    budget = budget.one_of(statistics.claims, "the other claims about this run")
    return _METHODS[statistics.method](evidence, budget), whole
