"""Compute a certificate's bound from its `Evidence`, by the method that this names.

Every bound holds with probability 1 − δ, and docs/certificates.md proves it. All assume that the
units are independent, that embeddings have unit length, that the encoder treats each image by
itself, and that the prior and the probes were made without the certificate split. So were the pivot
and the centres, unless the evidence is `in_sample`: δ is then divided among the possible ones.
"""

import math

from pacssl.bounds.inequalities import (
    clopper_pearson_lower,
    clopper_pearson_upper,
    mcdiarmid_slack,
    monte_carlo_upper,
    pac_bayes_kl,
    population_upper,
)
from pacssl.certificates.evidence import Budget, ClassifierEvidence, Evidence, TermEvidence
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.moments import PIVOT_GRID_SIZE, Centre
from pacssl.utils.storage import Record


def compute_bound(evidence: Evidence) -> tuple[float, list[Record]]:
    """Return the bound, and the ledger that lists how δ was spent.

    This does not check that the evidence is sound. `premises.find_broken_premises` does.
    """
    budget = evidence.claim_budget()
    if isinstance(evidence, ClassifierEvidence):
        return _bound_classifier_metric(evidence, budget), budget.ledger
    return _bound_measured_quantity(evidence, budget), budget.ledger


def _bound_measured_quantity(evidence: TermEvidence, budget: Budget) -> float:
    match evidence.method:
        case "loss":  # each of its terms has an equal share of δ
            loss = evidence.build_loss()
            if evidence.in_sample and evidence.pivot:
                budget = budget.one_of(PIVOT_GRID_SIZE, "the other pivots of the grid")
            share = budget.part(1 / len(loss.ranges()))
            bounds = {name: _bound_term(name, evidence, share) for name in sorted(loss.ranges())}
            return min(loss.combine(bounds), loss.range[1])
        case "rate" | "probe_supje":
            (name,) = evidence.terms
            bound = _bound_term(name, evidence, budget)
            return bound if evidence.method == "rate" else evidence.supje_loss(bound)
        case "binomial":  # for a classifier that never saw the split, and one image of each unit
            delta = budget.spend("errors: from the sample to the population")
            return clopper_pearson_upper(evidence.errors, evidence.n, delta)
        case "kl":
            return _bound_error_by_kl(evidence, budget)
        case "mcdiarmid":
            return _bound_loss_by_mcdiarmid(evidence, budget)
        case "squared_loss":
            return _bound_best_squared_loss(evidence, budget)
        case "supje":
            return evidence.supje_loss(_bound_best_squared_loss(evidence, budget))


def _bound_term(name: str, evidence: TermEvidence, budget: Budget) -> float:
    """Bound a term's population mean: by inequality (2) for a posterior, and else by (1)."""
    term = evidence.terms[name]
    if evidence.in_sample:
        budget = budget.one_of(term.centre.grid_cost, f"{name}: the other centres of the grid")
    if term.monte_carlo:
        return term.unscaled(evidence.bound_posterior_term(name, term.monte_carlo, budget))
    delta = budget.spend(f"{name}: from the sample to the population")
    complexity = evidence.kl if evidence.log_ratio is None else evidence.log_ratio
    return term.unscaled(
        population_upper(term.mean, term.spread, term.centre, term.size, complexity, delta)
    )


def _bound_error_by_kl(evidence: TermEvidence, budget: Budget) -> float:
    """PAC-Bayes-kl, from a bound (1) on the posterior's error on the sample."""
    ((name, term),) = evidence.terms.items()
    if not (sampled := term.monte_carlo):
        raise ValueError("PAC-Bayes-kl needs Monte Carlo statistics")
    # Given the sample, the draws are independent. Each is a mean over the units of its batch.
    units_per_draw = evidence.measured_batch or 1
    centre = Centre(mean=term.centre.mean, variance=term.centre.variance / units_per_draw)
    delta = budget.spend(f"{name}: Monte Carlo error of the mean", 0.3)
    mean = population_upper(term.mean, sampled.mean_scatter, centre, sampled.draws, 0.0, delta)
    delta = budget.spend(f"{name}: from the sample to the population", 0.7)
    return pac_bayes_kl(mean, evidence.kl, term.size, delta)


def _bound_loss_by_mcdiarmid(evidence: TermEvidence, budget: Budget) -> float:
    """Paper A's Theorem 3, with a term for the Monte Carlo error and the true sensitivity."""
    term, sensitivity = evidence.terms["batch_loss"], evidence.build_loss().sensitivity
    if not (sampled := term.monte_carlo):
        raise ValueError("the McDiarmid bound needs Monte Carlo statistics")
    delta = budget.spend("batch_loss: Monte Carlo error of the mean", 0.3)
    mean = monte_carlo_upper(
        term.mean, sampled.mean_scatter, term.centre.mean, sampled.draws, delta
    )
    delta = budget.spend("batch_loss: from the sample to the population", 0.7)
    return term.unscaled(mean) + mcdiarmid_slack(sensitivity, evidence.kl, evidence.n, delta)


def _bound_best_squared_loss(evidence: TermEvidence, budget: Budget) -> float:
    """The transfer bound 1 − p·A²/T, which the rescaled mean classifier attains.

    p is the rarest class's share, A the mean squared norm of the class means, and T the mean
    squared cosine between the embeddings of two images.
    """
    counts = evidence.class_counts
    if evidence.uniform_classes:
        rarest, share = 1 / len(counts), budget.part(0.5)
    else:
        # Only the truly rarest class can make the minimum fail, so there is no union bound.
        delta = budget.spend("share of the rarest class", 0.2)
        rarest, share = clopper_pearson_lower(min(counts), sum(counts), delta), budget.part(0.4)
    class_mean_norm = max(0.0, 1 - _bound_term("centre_distance", evidence, share))
    squared_cosine = _bound_term("squared_cosine", evidence, share)
    explained = rarest * class_mean_norm**2
    # No loss is negative, so a negative result would show that one of the three bounds has failed.
    return 1 - explained / squared_cosine if explained < squared_cosine else 1.0


def _bound_classifier_metric(evidence: ClassifierEvidence, budget: Budget) -> float:
    """Bound a fixed classifier's rate of errors by Gaffke's or Clopper and Pearson's bound."""
    tally, classes = evidence.tally, evidence.classes
    if tally is None:  # `class_error`, whose bound is the worst class's
        delta = budget.spend(f"errors: an equal share for each of {len(classes)} classes")
        return max(row.tally.upper(delta / len(classes)) for row in classes)
    if evidence.method == "top1_error":
        return tally.upper(budget.spend("errors: from the sample to the population"))
    if evidence.method == "false_alarm":
        return _bound_false_alarms(evidence, tally, budget)
    if evidence.method == "abstention":
        budget = budget.one_of(len(evidence.thresholds), "the other thresholds of the list")
        delta = budget.spend("abstentions: from the sample to the population")
        return tally.upper(delta) if evidence.threshold else 0.0
    # At a threshold that the tests chose, only the tested rate holds, however well it passed.
    budget.spend("the first threshold of the sequence whose rate exceeds the bound")
    return evidence.limit_for(evidence.method)


def _bound_false_alarms(evidence: ClassifierEvidence, tally: Tally, budget: Budget) -> float:
    """Bound the share of negatives that are called positive, at a threshold that positives chose.

    That choice is free unless some group has both positives and negatives. Then the bound is
    rounded up to a grid of rates, each of which is tested at all thresholds at once. That is valid
    because false alarms are monotone in the threshold.
    """
    if evidence.population.grouped:  # the data decide between the two cases, so each has half of δ
        other_case = "no group" if evidence.mixed_units else "some group"
        budget = budget.one_of(2, f"the case that {other_case} has both positives and negatives")
    if not evidence.mixed_units:
        return tally.upper(budget.spend("false alarms: from the sample to the population"))
    rates = math.ceil(2 * math.pi * math.sqrt(tally.units))  # half a standard error apart
    budget = budget.one_of(rates, "the other rates of the grid")
    upper = tally.upper(budget.spend("false alarms: from the sample to the population"))
    step = math.pi / 2 / rates
    return math.sin(math.ceil(math.asin(math.sqrt(upper)) / step) * step) ** 2
