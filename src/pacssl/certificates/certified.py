"""Bounds that hold with probability 1 − δ, everything paid for. docs/certificates.md proves them.

All assume independent units, unit embeddings, an encoder that treats each image alone, and a
prior, pivot, centres and probes that were made without the certificate split.
"""

from collections.abc import Callable
from typing import Any

from pacssl.bounds.inequalities import (
    clopper_pearson_lower,
    clopper_pearson_upper,
    mcdiarmid_slack,
    monte_carlo_upper,
    population_upper,
)
from pacssl.bounds.ledger import Budget
from pacssl.certificates.evidence import Counts, Evidence, Observed, Statistics
from pacssl.classifier.decided import decided_bound
from pacssl.evaluation.quantities import Method


def term_upper(name: str, evidence: Evidence[Statistics], budget: Budget) -> float:
    """Bound a term's population mean."""
    term, log_ratio = evidence.statistics.terms[name], evidence.statistics.log_ratio
    if sampled := term.monte_carlo:
        return term.unscaled(evidence.statistics.average_upper(name, sampled, evidence.kl, budget))
    delta = budget.spend(f"{name}: from the sample to the population")
    complexity = evidence.kl if log_ratio is None else log_ratio
    return term.unscaled(
        population_upper(term.mean, term.spread, term.centre, term.size, complexity, delta)
    )


def as_supje(squared_loss: float, observed: Observed) -> float:
    """The SupJE loss of the map (βC/λ)·W, from the squared loss of W (paper A, Eq. 4)."""
    loss = observed.build_loss()
    if not (weights := loss.supje_weights):
        raise ValueError("SupJE needs a loss with β and λ")
    beta, lam = weights
    return loss.constant() + beta**2 * len(observed.class_counts) / lam * (squared_loss - 1)


def _loss(evidence: Evidence[Statistics], budget: Budget) -> float:
    loss = evidence.statistics.build_loss()
    part = budget.part(1 / len(loss.ranges()))
    upper = {name: term_upper(name, evidence, part) for name in sorted(loss.ranges())}
    return min(loss.combine(upper), loss.range[1])


def _rate(evidence: Evidence[Statistics], budget: Budget) -> float:
    (name,) = evidence.statistics.terms
    return term_upper(name, evidence, budget)


def _binomial(evidence: Evidence[Statistics], budget: Budget) -> float:
    """For a classifier that never saw the split, and one image of each unit."""
    delta = budget.spend("errors: from the sample to the population")
    return clopper_pearson_upper(evidence.statistics.errors, evidence.n, delta)


def _mcdiarmid(evidence: Evidence[Statistics], budget: Budget) -> float:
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


def _transfer(evidence: Evidence[Statistics], budget: Budget) -> float:
    """1 − p_min·A²/T: the squared loss of the rescaled mean classifier."""
    counts = evidence.statistics.class_counts
    if evidence.statistics.uniform_classes:
        rarest, part = 1 / len(counts), budget.part(0.5)
    else:
        # Only the truly rarest class can make the minimum fail, so there is no union bound.
        delta = budget.spend("share of the rarest class", 0.2)
        rarest, part = clopper_pearson_lower(min(counts), sum(counts), delta), budget.part(0.4)
    class_mean_norm = max(0.0, 1 - term_upper("centre_distance", evidence, part))
    squared_cosine = term_upper("squared_cosine", evidence, part)
    # No loss is negative, so such a result would show that one of the three bounds has failed.
    explained = rarest * class_mean_norm**2
    return 1 - explained / squared_cosine if explained < squared_cosine else 1.0


_METHODS: dict[Method, Callable[[Evidence[Statistics], Budget], float]] = {
    "loss": _loss,
    "rate": _rate,
    "binomial": _binomial,
    "mcdiarmid": _mcdiarmid,
    "squared_loss": _transfer,
    "supje": lambda e, budget: as_supje(_transfer(e, budget), e.statistics),
    "probe_supje": lambda e, budget: as_supje(_rate(e, budget), e.statistics),
}


def certified_bound(evidence: Evidence[Any]) -> tuple[float, Budget]:
    """The bound, and the budget whose ledger says where δ went."""
    statistics, whole = evidence.statistics, Budget(evidence.delta)
    budget = statistics.own_part(whole)
    if isinstance(statistics, Counts):
        return decided_bound(statistics, budget), whole
    return _METHODS[statistics.method](evidence, budget), whole
