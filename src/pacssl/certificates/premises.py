"""Check that `Evidence` meets the premises of its bound's proof, as far as its numbers show.

The checks run when a certificate is issued, and again when it is verified. Each function yields a
reason for each premise that is broken. In the reasons, "it" is the certificate.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

from pacssl.certificates.evidence import ClassifierEvidence, Evidence, TermEvidence, choose_method
from pacssl.classifier.tallies import ClassError, Tally
from pacssl.evaluation.moments import Moments, StatedLoss, pivot_on_grid
from pacssl.evaluation.quantities import (
    CLASSIFIER_QUANTITIES,
    SQUARED_DISTANCE,
    ClassifierMetric,
    curve_labels,
)
from pacssl.losses.loss import Range
from pacssl.losses.simclr import SimCLR

# The optional fields of `ClassifierClaim` that each metric must set. It must set no others.
_FIELDS_OF: dict[ClassifierMetric, set[str]] = {
    "top1_error": {"tally", "errors"},
    "class_error": {"classes"},
    "answered_error": {"threshold", "tally", "thresholds", "p_values"},
    "abstention": {"threshold", "tally", "thresholds"},
    "set_miss": {"threshold", "tally", "mean_set_size"},
    "miss_rate": {"threshold", "tally"},
    "false_alarm": {"threshold", "tally", "mixed_units"},
}


def find_broken_premises(evidence: Evidence) -> Iterator[str]:
    """Yield the reasons why this evidence cannot certify its quantity.

    Later checks rely on earlier ones, so use only the first reason.
    """
    population = evidence.population
    if evidence.family != "certified" and evidence.kl:
        yield "a bound on one fixed network must have a KL of 0"
    if evidence.shared_over == "curve" and not curve_labels(evidence.name):
        yield "it shares δ with the label curve, but is not a point of that curve"
    if population.grouped != bool(population.grouped_by):
        yield "it must say what names its groups if, and only if, its units are groups"
    if population.unit == "image" and population.copies:
        yield "it counts copies, but takes each file for an independent draw"
    if isinstance(evidence, TermEvidence):
        yield from _problems_with_method(evidence)
        yield from _problems_with_unused_fields(evidence)
        yield from _problems_with_sample_size(evidence)
        if evidence.in_sample and evidence.method == "loss":
            yield from _problems_with_loss_in_sample(evidence)
        for name in evidence.terms:
            yield from _problems_with_term(name, evidence)
    elif evidence.full_name != f"holdout.{evidence.method}":
        yield f"its statistics are not those of {evidence.full_name}"
    else:
        yield from _problems_with_tallies(evidence)
        if evidence.tally:
            yield from _problems_with_threshold(evidence, evidence.tally)


def _problems_with_method(evidence: TermEvidence) -> Iterator[str]:
    """The method and the terms must be those of the quantity and of the family."""
    family, entry = evidence.family, evidence.quantity
    method = choose_method(evidence, entry, evidence.population)
    needed = [] if method == "binomial" else evidence.terms_needed(entry)
    # On groups, the classifier's error has only Gaffke's bound, so nobody takes the better of two.
    needs_tally = entry.name in CLASSIFIER_QUANTITIES or (
        evidence.full_name == "holdout.top1_error" and method == "rate"
    )
    fits = evidence.method == method and set(evidence.terms) == set(needed)
    if needs_tally or family not in entry.families or not fits:
        yield f"its statistics are not those of {evidence.full_name}"
    if (evidence.log_ratio is not None) != (family == "drawn"):
        yield "it must have a log ratio if, and only if, it is about a drawn network"
    if evidence.attempt and evidence.attempt.edited_mistakes:
        yield "a mean of measured terms cannot count the mistakes that were removed or relabelled"
    if evidence.context.frozen and family != "holdout":
        yield "a frozen encoder has no posterior"
    if evidence.in_sample and (family != "certified" or entry.trivial):
        yield "a pilot on the certifying sample serves only a posterior, and fits no probe"
    if not evidence.loss and (method != "kl" or evidence.custom_loss):
        yield "it does not name its loss"


def _problems_with_unused_fields(evidence: TermEvidence) -> Iterator[str]:
    """A field must be set exactly if the claim rests on it, so that no assumption is dropped."""
    entry, custom = evidence.quantity, evidence.custom_loss
    if bool(evidence.class_counts) != bool(entry.trivial):
        yield "a bound on a linear map, and no other, counts the classes"
    if evidence.uniform_classes and "centre_distance" not in entry.terms:
        yield "only a transfer bound assumes equally likely classes"
    if evidence.errors and evidence.method != "binomial":
        yield "only a binomial bound counts errors"
    expected = (evidence.dim, evidence.batch_size, None)
    if custom and (custom.dim, custom.batch_size, custom.pivot) != expected:
        yield "its user-defined loss is stated for another width, batch size or pivot"
    if evidence.pivot and not (custom or isinstance(evidence.build_loss(), SimCLR)):
        yield "it has a pivot, but its loss uses none"


def _problems_with_sample_size(evidence: TermEvidence) -> Iterator[str]:
    n, batch, labelled = evidence.n, evidence.measured_batch or 0, sum(evidence.class_counts)
    if batch < 2 or n % batch or evidence.errors > n or labelled >= n + batch:
        yield f"its batches or counts are not those of {n} units"
    if "centre_distance" in evidence.terms and labelled < n:
        yield "a transfer bound needs a class for every unit"
    if evidence.method == "mcdiarmid" and evidence.population.leaked_images:
        yield "McDiarmid's bound cannot count leaked images as errors"
    if evidence.method == "mcdiarmid" and batch != evidence.batch_size:
        yield "its batches are not those of the loss"


def _problems_with_loss_in_sample(evidence: TermEvidence) -> Iterator[str]:
    """A pilot on the certifying sample may choose only what the bound pays for."""
    loss, pivot = evidence.build_loss(), evidence.pivot
    if isinstance(loss, StatedLoss):
        if not loss.folded:
            yield "its pilot saw the certifying sample, so the terms of its loss must be folded"
        if loss.logarithmic and not pivot:
            yield "its loss has a logarithm, but it does not pay for a pivot"
    elif pivot and not math.isclose(pivot, pivot_on_grid(pivot, loss.pivot_range)):
        yield "its pivot comes from the certifying sample, but is not on the grid"


def _problems_with_term(name: str, evidence: TermEvidence) -> Iterator[str]:
    term, is_posterior = evidence.terms[name], evidence.family == "certified"
    order, limits = _order_and_range(name, evidence)
    batch = evidence.measured_batch or 0
    batches = evidence.n // batch
    if term.order != order or term.size != batches * (batch // order if order else 1):
        yield f"{name} does not count the independent terms that {evidence.n} units give"
    if not all(map(math.isclose, (term.low, term.high), limits)):
        yield f"{name} is not scaled to its range"
    if evidence.in_sample and evidence.method != "kl" and term.centre != term.centre.on_grid():
        yield f"the centre of {name} comes from the certifying sample, but is not on the grid"
    if is_posterior and not term.monte_carlo:
        yield f"{name} leaves out the Monte Carlo error of a posterior"
    if term.monte_carlo and (not is_posterior or term.monte_carlo.draws % batches):
        yield f"{name} has Monte Carlo statistics of another measurement"
    # A unit vector lies at least 1 − ρ from any of length ρ, which exposes an understated norm.
    is_distance = evidence.quantity.terms.get(name) is SQUARED_DISTANCE
    least = max(0.0, 1 - evidence.norms[name]) ** 2 if is_distance else -math.inf
    if not _are_possible(term) or term.estimate < least - 1e-4:
        yield f"no sample has the moments of {name}"


def _order_and_range(name: str, evidence: TermEvidence) -> tuple[int, Range]:
    """Return what the quantity and the loss imply for a term, whatever its moments state."""
    entry = evidence.quantity
    if kind := entry.terms.get(name):
        norm, classes = evidence.norms.get(name, 0.0), len(evidence.class_counts)
        return kind.order, (0.0, kind.high(norm, classes))
    loss = evidence.build_loss()
    if entry.method == "mcdiarmid":
        return 0, loss.range
    return loss.order(name) if isinstance(loss, StatedLoss) else 2, loss.ranges()[name]


def _are_possible(term: Moments) -> bool:
    """Return whether some sample has these moments, by Jensen's inequality.

    Mean squares about the centre can only grow: from the sample's mean, to the batches' means, to
    single terms, to Bernoulli variables with the same mean.
    """
    centre, sampled = term.centre, term.monte_carlo
    of_sample = (term.mean - centre.mean) ** 2
    of_bernoulli = term.mean * (1 - centre.mean) ** 2 + (1 - term.mean) * centre.mean**2
    if not sampled:
        return _ascends(of_sample, term.spread, of_bernoulli)
    spread_is_possible = _ascends((term.spread - centre.variance) ** 2, sampled.spread_scatter)
    return spread_is_possible and _ascends(
        of_sample, sampled.mean_scatter, term.spread, of_bernoulli
    )


def _ascends(*values: float) -> bool:
    return all(low <= high + 1e-9 for low, high in pairwise(values))  # but for rounding


def _problems_with_tallies(evidence: ClassifierEvidence) -> Iterator[str]:
    metric, grouped, n = evidence.method, evidence.population.grouped, evidence.n
    optional = set().union(*_FIELDS_OF.values())
    stated = {name for name in optional if getattr(evidence, name) not in (None, [])}
    if stated != _FIELDS_OF[metric]:
        yield "its thresholds and tallies are not those of its quantity"
    tallies = [evidence.tally] if evidence.tally else [row.tally for row in evidence.classes]
    if not grouped and (evidence.mixed_units or not all(tally.is_binomial for tally in tallies)):
        yield "its units are not groups, but have several images"
    abstains = any(abstentions for tally in tallies for _, abstentions, _, _ in tally.rows)
    if abstains and metric != "answered_error":
        yield "only the error among answers leaves images out"
    units = [tally.units for tally in tallies]
    counted = max(units) if grouped else sum(units)  # a group may have several classes
    counts_every_unit = metric not in ("class_error", "miss_rate", "false_alarm")
    if counted > n or (counted < n and counts_every_unit):
        yield f"its tallies are not those of {n} units"
    if evidence.errors not in (None, tallies[0].wrong_images):
        yield "its errors are not those of its tally"
    names_negative = evidence.negative is not None and evidence.negative_column is not None
    if metric in ("miss_rate", "false_alarm") and not names_negative:
        yield "it does not name the negative class"
    delta = evidence.claim_budget().delta
    for row in evidence.classes:
        expected = ClassError.of(row.name, row.tally, delta / len(evidence.classes))
        same_counts = (row.units, row.error) == (expected.units, expected.error)
        if not same_counts or abs(row.bound - expected.bound) > 1e-11:
            yield f"the row of the class {row.name!r} is not what its tally gives"


def _problems_with_threshold(evidence: ClassifierEvidence, tally: Tally) -> Iterator[str]:
    """The threshold must have passed its test, and so must all before it in a fixed sequence."""
    metric, delta = evidence.method, evidence.claim_budget().delta
    threshold, sequence, p_values = evidence.threshold, evidence.thresholds, evidence.p_values
    descends_to_zero = sequence == sorted({*sequence, 0.0}, reverse=True)
    if sequence and not (descends_to_zero and threshold in sequence):
        yield "its threshold is not on a list that runs from strict to 0"
    if metric == "answered_error":
        last = tally.p_value(evidence.limit_for(metric))
        matches_tally = math.isclose(p_values[-1], last, rel_tol=1e-6, abs_tol=1e-14)
        if sequence[len(p_values) - 1] != threshold or not matches_tally:
            yield "its p-values are not those of the tests up to its threshold"
        if max(p_values) > delta:
            yield "its sequence of tests went on after a failure"
    if metric == "abstention" and not threshold and tally.errors:
        yield "it counts abstentions, but at a threshold of 0 every image is answered"
    if metric in ("set_miss", "miss_rate") and tally.p_value(evidence.limit_for(metric)) > delta:
        yield "its threshold does not pass the test"
