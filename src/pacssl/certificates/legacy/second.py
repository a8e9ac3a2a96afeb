"""Certificates of format version 2: where their arithmetic and their words differ."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field
from scipy.optimize import brentq

from pacssl.bounds.inequalities import monte_carlo_upper, population_upper
from pacssl.bounds.ledger import Budget
from pacssl.certificates import wording
from pacssl.certificates.assumptions import since_version_2
from pacssl.certificates.evidence import ClassError, Counts, Evidence, Statistics
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.measurement import StatedLoss
from pacssl.evaluation.moments import MonteCarlo
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES, quantity
from pacssl.utils.storage import Record


class BoundedInTurn(Statistics):
    """The Monte Carlo error of each moment was bounded first, with a share of δ of its own."""

    def average_upper(self, name: str, sampled: MonteCarlo, kl: float, budget: Budget) -> float:
        term, centre, draws = self.terms[name], self.terms[name].centre, sampled.draws
        delta = budget.spend(f"{name}: Monte Carlo error of the mean", 0.3)
        mean = monte_carlo_upper(term.mean, sampled.mean_scatter, centre.mean, draws, delta)
        delta = budget.spend(f"{name}: Monte Carlo error of the spread", 0.1)
        spread = monte_carlo_upper(
            term.spread, sampled.spread_scatter, centre.variance, draws, delta
        )
        delta = budget.spend(f"{name}: from the sample to the population", 0.6)
        return population_upper(mean, spread, centre, term.size, kl, delta)


class _Bet(Tally):
    """On groups, W(m) = Π (1 + bet·(m − X)/(1 − m)) has mean at most 1 if E X ≥ m (Markov)."""

    bet: float | None = Field(default=None, gt=0, lt=1)

    def _log_wealth(self, limit: float) -> float:
        if self.bet is None:
            raise ValueError("groups are bounded by a bet")
        excesses, units = self.excesses(limit)
        return float(np.log1p(-self.bet * excesses / (1 - limit)) @ units)

    def p_value(self, limit: float) -> float:
        if self.bet is None and self.coins:
            return super().p_value(limit)
        return math.exp(-max(0.0, self._log_wealth(limit)))

    def upper(self, delta: float) -> float:
        if self.bet is None and self.coins:
            return super().upper(delta)

        def surplus(limit: float) -> float:
            return self._log_wealth(limit) + math.log(delta)

        top = 1 - 1e-9
        return float(brentq(surplus, 0, top, xtol=1e-13)) + 1e-12 if surplus(top) > 0 else 1.0


class _EveryClass(_Bet):
    """A set of all classes was certified without a test."""

    def p_value(self, limit: float) -> float:
        return 1.0 if self.faults else 0.0


def upgraded(record: Record) -> Evidence[Any]:
    """Every record had the keys of both of today's kinds."""
    given, method = dict(record["statistics"]), record["statistics"]["method"]
    if new := {"attempt", "test", "sensitivity"} & set(given):
        raise ValueError(f"version 2 has no {min(new)}")
    statistics: Statistics | Counts
    if method == "bet" or method in CLASSIFIER_QUANTITIES:
        if given["errors"] or given["log_ratio"] is not None or given["uniform_classes"]:
            raise ValueError("a tally has no other statistics beside it")
        own = {key: given[key] for key in Counts.model_fields if key in given} | {"errors": None}
        kind = _EveryClass if method == "set_miss" and not given["threshold"] else _Bet
        own["tally"] = tally = given["tally"] and kind.model_validate(given["tally"])
        own["classes"] = [ClassError(**r | {"tally": _Bet(**r["tally"])}) for r in given["classes"]]
        if method == "bet":
            errors = sum(faults * units for faults, _, _, units in tally.rows)
            own |= {"method": "top1_error", "errors": errors}
        statistics = Counts.model_validate(own)
    else:
        unused = set(Counts.model_fields) - set(Statistics.model_fields)
        kept = {key: value for key, value in given.items() if value or key not in unused}
        statistics = BoundedInTurn.model_validate(kept)
    return Evidence(n=record["n"], kl=record["kl"], delta=record["delta"], statistics=statistics)


def words(record: Record, evidence: Evidence[Any]) -> wording.Words:
    (family, _, name), statistics = record["quantity"].partition("."), evidence.statistics
    population, entry = statistics.about.population, quantity(name)
    assumptions = list(since_version_2(family, entry, statistics))
    if population.unit == "group" and population.copies:
        assumptions.append(
            f"Groups that share an image or its copy were merged ({population.copies:,} images in "
            "all splits look like copies). Merging is a heuristic, and proves nothing about other "
            "dependence."
        )
    if isinstance(statistics, Counts) and statistics.threshold is not None:
        assumptions.append("The list of classes is taken as known without the certificate split.")
    own = record["statistics"]["own_loss"]
    if isinstance(statistics, Counts) and own and not entry.terms:
        assumptions.append(_stated(StatedLoss.model_validate(own)))
    if name == "set_miss":
        assumptions.append("Every image has one of the probe's classes.")
    today = wording.words(family, entry, statistics, record["bound"], evidence.delta)
    return replace(today, assumptions=assumptions)


def _stated(loss: StatedLoss) -> str:
    """A classifier's records quoted a user's loss too, although no bound of theirs uses it."""
    ranges = "; ".join(
        f"{name}, of {'one pair' if name in loss.single_terms else 'two pairs'}, in {[*limits]}"
        for name, limits in sorted(loss.ranges().items())
    )
    return f"The loss is {loss.constant()} plus the means of these terms: {ranges}."
