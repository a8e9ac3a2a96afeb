"""The bounds on a fixed classifier's decisions, and what their proofs need of a record."""

import math
from collections.abc import Iterator

from pacssl.bounds.ledger import Budget
from pacssl.certificates.evidence import ClassError, Counts
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.quantities import ClassifierMetric

_PARTS: dict[ClassifierMetric, set[str]] = {
    "top1_error": {"tally", "errors"},
    "class_error": {"classes"},
    "answered_error": {"threshold", "tally", "thresholds", "p_values"},
    "abstention": {"threshold", "tally", "thresholds"},
    "set_miss": {"threshold", "tally", "mean_set_size"},
    "miss_rate": {"threshold", "tally"},
    "false_alarm": {"threshold", "tally", "mixed_units"},
}


def decided_bound(counts: Counts, budget: Budget) -> float:
    if (tally := counts.tally) is None:
        delta = budget.spend(f"errors: an equal share for each of {len(counts.classes)} classes")
        return max(row.tally.upper(delta / len(counts.classes)) for row in counts.classes)
    if counts.method == "top1_error":
        return tally.upper(budget.spend("errors: from the sample to the population"))
    if counts.method == "false_alarm":
        return _false_alarms(counts, tally, budget)
    if counts.method == "abstention":
        budget = budget.one_of(len(counts.thresholds), "the other thresholds of the list")
        delta = budget.spend("abstentions: from the sample to the population")
        return tally.upper(delta) if counts.threshold else 0.0
    # Only the tested rate holds at a threshold that the tests chose, however well it passed.
    budget.spend("the first threshold of the sequence whose rate exceeds the bound")
    return counts.limit


def _false_alarms(counts: Counts, tally: Tally, budget: Budget) -> float:
    """The positives chose the threshold, which costs nothing unless they share groups with these.

    If they do, each of a grid of rates is tested at all thresholds at once, since it is monotone.
    """
    if counts.about.population.unit == "group":
        other = "no group" if counts.mixed_units else "some group"
        budget = budget.one_of(2, f"the case that {other} has both positives and negatives")
    if not counts.mixed_units:
        return tally.upper(budget.spend("false alarms: from the sample to the population"))
    steps = math.ceil(2 * math.pi * math.sqrt(tally.units))  # half a standard error apart
    budget = budget.one_of(steps, "the other rates of the grid")
    upper = tally.upper(budget.spend("false alarms: from the sample to the population"))
    step = math.pi / 2 / steps
    return math.sin(math.ceil(math.asin(math.sqrt(upper)) / step) * step) ** 2


def broken_decisions(counts: Counts, n: int, delta: float) -> Iterator[str]:
    """`delta` is this claim's own share."""
    method, grouped = counts.method, counts.about.population.unit == "group"
    parts = set().union(*_PARTS.values())
    if {name for name in parts if getattr(counts, name) not in (None, [])} != _PARTS[method]:
        yield "its thresholds and tallies are not those of its quantity"
    tallies = [counts.tally] if counts.tally else [row.tally for row in counts.classes]
    if not grouped and (counts.mixed_units or not all(tally.coins for tally in tallies)):
        yield "groups, and no other units, have several images"
    if method != "answered_error" and any(row[1] for tally in tallies for row in tally.rows):
        yield "only the error among answers leaves images out"
    units = [tally.units for tally in tallies]
    counted = max(units) if grouped else sum(units)  # a group may have several classes
    if counted > n or (counted < n and method not in ("class_error", "miss_rate", "false_alarm")):
        yield f"its tallies are not those of {n} units"
    if counts.errors not in (None, sum(row[0] * row[3] for row in tallies[0].rows)):
        yield "its errors are not those of its tally"
    if method in ("miss_rate", "false_alarm") and None in (counts.negative, counts.negative_column):
        yield "it does not name the negative class"
    for row in counts.classes:
        own = ClassError.of(row.name, row.tally, delta / len(counts.classes))
        if (row.units, row.error) != (own.units, own.error) or abs(row.bound - own.bound) > 1e-11:
            yield f"the row of the class {row.name!r} is not what its tally gives"
    if counts.tally:
        yield from _broken_tests(counts, counts.tally, delta)


def _broken_tests(counts: Counts, tally: Tally, delta: float) -> Iterator[str]:
    threshold, listed, passed = counts.threshold, counts.thresholds, counts.p_values
    if listed and (listed != sorted({*listed, 0.0}, reverse=True) or threshold not in listed):
        yield "its threshold is not on a list that runs from strict to 0"
    if counts.method == "answered_error":
        same = math.isclose(passed[-1], tally.p_value(counts.limit), rel_tol=1e-6, abs_tol=1e-14)
        if listed[len(passed) - 1] != threshold or not same:
            yield "its p-values are not those of the tests up to its threshold"
        if max(passed) > delta:
            yield "its sequence of tests went on after a failure"
    if counts.method == "abstention" and not threshold and tally.faults:
        yield "at a threshold of 0, every image is answered"
    if counts.method in ("set_miss", "miss_rate") and tally.p_value(counts.limit) > delta:
        yield "its threshold does not pass the test"
