"""The bounds on a fixed classifier's decisions, and what their proofs need of a record."""

import math
from collections.abc import Iterator

from pacssl.bounds.evidence import ClassError, Evidence, Statistics, level
from pacssl.bounds.ledger import Budget
from pacssl.bounds.tallies import Tally

_PARTS = {
    "class_error": {"classes"},
    "answered_error": {"threshold", "tally", "thresholds", "p_values"},
    "abstention": {"threshold", "tally", "thresholds"},
    "set_miss": {"threshold", "tally", "mean_set_size"},
}
_ASKED = {"max_error", "coverage"}


def decided_bound(evidence: Evidence, budget: Budget) -> float:
    statistics = evidence.statistics
    if classes := statistics.classes:
        delta = budget.spend(f"errors: an equal share for each of {len(classes)} classes")
        return max(row.tally.upper(delta / len(classes)) for row in classes)
    if statistics.tally and statistics.method == "abstention":
        budget = budget.one_of(len(statistics.thresholds), "the other thresholds of the list")
        delta = budget.spend("abstentions: from the sample to the population")
        return statistics.tally.upper(delta) if statistics.threshold else 0.0
    # Only the tested rate holds at a threshold that the tests chose, however well it passed.
    budget.spend("the first threshold of the sequence whose rate exceeds the bound")
    return _limit(statistics)


def broken_decisions(evidence: Evidence) -> Iterator[str]:
    statistics, method = evidence.statistics, evidence.statistics.method
    parts = _ASKED.union(*_PARTS.values())
    stated = {name for name in parts if getattr(statistics, name) not in (None, [])}
    expected = {"tally"} if method == "bet" else _PARTS.get(method, set())
    if stated - (_ASKED if method in _PARTS else set()) != expected:
        yield "its thresholds and tallies are not those of its quantity"
    delta, grouped = (
        statistics.share_of(evidence.delta),
        statistics.about.population.unit == "group",
    )
    tallies = [row.tally for row in statistics.classes] + [*filter(None, [statistics.tally])]
    for tally in tallies:
        if (tally.bet is not None) != grouped or not (grouped or _single(tally)):
            yield "groups, and no other units, have several images and are bounded by a bet"
        if method != "answered_error" and any(silent for _, silent, _, _ in tally.rows):
            yield "only the error among answers leaves images out"
    # A group may have several classes.
    units = [tally.units for tally in tallies]
    if units and not max(units) <= evidence.n <= sum(units) <= evidence.n * len(units) ** grouped:
        yield f"its tallies are not those of {evidence.n} units"
    for row in statistics.classes:
        own = ClassError.of(row.name, row.tally, delta / len(statistics.classes))
        if (row.units, row.error) != (own.units, own.error) or abs(row.bound - own.bound) > 1e-11:
            yield f"the row of the class {row.name!r} is not what its tally gives"
    if statistics.tally and method != "bet":
        yield from _broken_tests(statistics, statistics.tally, delta)


def _broken_tests(statistics: Statistics, tally: Tally, delta: float) -> Iterator[str]:
    threshold, listed, passed = statistics.threshold, statistics.thresholds, statistics.p_values
    if listed and (listed != sorted({*listed, 0.0}, reverse=True) or threshold not in listed):
        yield "its threshold is not on a list that runs from strict to 0"
    if statistics.method == "answered_error":
        last = tally.p_value(_limit(statistics))
        if listed[len(passed) - 1] != threshold or not math.isclose(passed[-1], last):
            yield "its p-values are not those of the tests up to its threshold"
        if max(passed) > delta:
            yield "its sequence of tests went on after a failure"
    elif not threshold and tally.faults:
        yield "at a threshold of 0, every image is answered and every class is in the set"
    elif (
        statistics.method == "set_miss" and threshold and tally.p_value(_limit(statistics)) > delta
    ):
        yield "its threshold does not pass the test"


def _limit(statistics: Statistics) -> float:
    misses = statistics.coverage and 1 - statistics.coverage
    if not (asked := misses if statistics.method == "set_miss" else statistics.max_error):
        raise ValueError("it does not state the rate that was asked for")
    return level(asked)


def _single(tally: Tally) -> bool:
    return all(size == 1 for _, _, size, _ in tally.rows)
