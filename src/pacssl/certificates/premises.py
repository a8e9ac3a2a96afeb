"""What a proof needs of its statistics, as far as they show it. Checked on issue and on verify."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pacssl.certificates.evidence import Counts, Evidence, Observed, Statistics
from pacssl.certificates.population import Population
from pacssl.classifier.decided import broken_decisions
from pacssl.evaluation.measurement import StatedLoss
from pacssl.evaluation.moments import Moments
from pacssl.evaluation.quantities import (
    CLASSIFIER_QUANTITIES,
    SQUARED_DISTANCE,
    Method,
    Quantity,
    curve_labels,
)
from pacssl.losses.loss import Range
from pacssl.losses.simclr import SimCLR

_ROUNDING = 1e-9


def method_for(family: str, quantity: Quantity, population: Population) -> Method:
    """Errors are binomial for a network that never saw the split, unless groups are averaged."""
    coins = quantity.error and family == "holdout" and population.unit != "group"
    return "binomial" if coins else quantity.method


def needed_terms(quantity: Quantity, observed: Observed) -> list[str]:
    if quantity.method == "loss":
        return list(observed.build_loss().ranges())
    return ["batch_loss"] if quantity.method == "mcdiarmid" else list(quantity.terms)


def broken_premises(family: str, quantity: Quantity, evidence: Evidence[Any]) -> Iterator[str]:
    """Why these statistics cannot certify this quantity, if they cannot."""
    statistics, population = evidence.statistics, evidence.statistics.about.population
    if family != "certified" and evidence.kl:
        yield "a bound on one fixed network has a KL of 0"
    if statistics.shared_over == "curve" and not curve_labels(quantity.name):
        yield "it shares δ with a curve that it is no point of"
    if (population.unit == "group") != bool(population.grouped_by):
        yield "groups, and no other units, say what names them"
    if population.unit == "image" and population.copies:
        yield "it counts copies, and takes each file for a draw"
    if not isinstance(statistics, Counts):
        yield from _broken_terms(family, quantity, statistics, evidence.n)
    elif (family, quantity.name) != ("holdout", statistics.method):
        yield f"its statistics are not those of {family}.{quantity.name}"
    else:
        yield from broken_decisions(statistics, evidence.n, statistics.share_of(evidence.delta))


def _broken_terms(family: str, quantity: Quantity, statistics: Statistics, n: int) -> Iterator[str]:
    method = method_for(family, quantity, statistics.about.population)
    needed = [] if method == "binomial" else needed_terms(quantity, statistics)
    # On groups, the classifier's error has one bound, so that no minimum of two is taken.
    counted = quantity.name in CLASSIFIER_QUANTITIES or (
        (family, quantity.name, method) == ("holdout", "top1_error", "rate")
    )
    found = statistics.method, set(statistics.terms)
    if counted or family not in quantity.families or found != (method, set(needed)):
        yield f"its statistics are not those of {family}.{quantity.name}"
    if (statistics.log_ratio is not None) != (family == "drawn"):
        yield "a drawn network, and no other predictor, pays its log ratio"
    if statistics.attempt and statistics.attempt.edited_mistakes:
        yield "a mean of measured terms cannot count the mistakes that were removed or relabelled"
    if statistics.about.frozen and family != "holdout":
        yield "a frozen encoder has no posterior"
    yield from _stray_parts(quantity, statistics)
    batch, counts = statistics.measured_batch or 0, statistics.class_counts
    if batch < 2 or n % batch or statistics.errors > n or sum(counts) >= n + batch:
        yield f"its batches or counts are not those of {n} units"
    if "centre_distance" in statistics.terms and sum(counts) < n:
        yield "a transfer bound needs a class for every unit"
    if method == "mcdiarmid" and statistics.about.population.faults:
        yield "McDiarmid's bound cannot count faults"
    if method == "mcdiarmid" and batch != statistics.batch_size:
        yield "its batches are not those of the loss"
    for name, term in statistics.terms.items():
        order, limits = _expected(name, quantity, statistics)
        if term.order != order or term.size != n // batch * (batch // order if order else 1):
            yield f"{name} does not count the independent terms that {n} units give"
        if not all(map(math.isclose, (term.low, term.high), limits)):
            yield f"{name} is not scaled to its range"
        if family == "certified" and not term.monte_carlo:
            yield f"{name} leaves out the Monte Carlo error of a posterior"
        if term.monte_carlo and (family != "certified" or term.monte_carlo.draws % (n // batch)):
            yield f"{name} has Monte Carlo statistics of another measurement"
        if not _possible(term) or term.estimate < _least(name, quantity, statistics) - 1e-4:
            yield f"no sample has the moments of {name}"


def _stray_parts(quantity: Quantity, statistics: Statistics) -> Iterator[str]:
    """Each of these is stated exactly where the claim rests on it."""
    own = statistics.custom_loss
    if bool(statistics.class_counts) != bool(quantity.trivial):
        yield "a bound on a linear map, and no other, counts the classes"
    if statistics.uniform_classes and "centre_distance" not in quantity.terms:
        yield "only a transfer bound assumes equally likely classes"
    if statistics.errors and statistics.method != "binomial":
        yield "only a binomial bound counts errors"
    if own and (own.dim, own.batch_size, own.pivot) != (
        statistics.dim,
        statistics.batch_size,
        None,
    ):
        yield "what its loss stated is for another width, batch size or pivot"
    if statistics.pivot and not (own or isinstance(statistics.build_loss(), SimCLR)):
        yield "its loss has no pivot"


def _expected(name: str, quantity: Quantity, observed: Observed) -> tuple[int, Range]:
    """A term's order and range."""
    loss = observed.build_loss()
    if kind := quantity.terms.get(name):
        norm, classes = observed.norms.get(name, 0.0), len(observed.class_counts)
        return kind.order, (0.0, kind.high(norm, classes))
    if quantity.method == "mcdiarmid":
        return 0, loss.range
    single = isinstance(loss, StatedLoss) and name in loss.single_terms
    return 1 if single else 2, loss.ranges()[name]


def _least(name: str, quantity: Quantity, observed: Observed) -> float:
    """A unit vector is at least 1 − ρ from any of length ρ. This shows a range that was shrunk."""
    if quantity.terms.get(name) is not SQUARED_DISTANCE:
        return -math.inf
    return max(0.0, 1 - observed.norms[name]) ** 2


def _possible(term: Moments) -> bool:
    """By Jensen's inequality, mean squares grow from the sample to batches to terms to coins."""
    centre, sampled = term.centre, term.monte_carlo
    coin = term.mean * (1 - centre.mean) ** 2 + (1 - term.mean) * centre.mean**2
    batches = [sampled.mean_scatter] if sampled else []
    chains = [[(term.mean - centre.mean) ** 2, *batches, term.spread, coin]]
    chains += [[(term.spread - centre.variance) ** 2, sampled.spread_scatter]] if sampled else []
    return all(low <= high + _ROUNDING for chain in chains for low, high in pairwise(chain))
