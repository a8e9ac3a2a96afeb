"""Find the thresholds at which a classifier meets its targets, or explain why there are none.

docs/certificates.md ("A fixed classifier") proves that choosing them in these ways costs no δ.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from pacssl.classifier.decisions import ClassifierClaim, Targets
from pacssl.classifier.tallies import ClassError, CountedRows, Tally
from pacssl.evaluation.quantities import ClassifierMetric

_BET_SIZES = expit(np.linspace(-6, 4, 41))
_SMALLEST_THRESHOLD = math.ulp(0.0)  # which includes every probability but 0


@dataclass(frozen=True)
class Calibration:
    """Tests a classifier's thresholds on the certificate split."""

    held_out: CountedRows
    """The certificate split."""
    validation: CountedRows
    """Rows that do not certify. They choose the list of thresholds for abstention."""
    targets: Targets
    delta: float
    """The share of δ that each claim has."""

    def claims(self, classes: Sequence[str]) -> Iterator[ClassifierClaim]:
        """Yield the claims on the top-1 and per-class errors, and on each target that is met."""
        rows, class_delta = self.held_out, self.delta / len(classes)
        yield self._claim("top1_error", tally=rows.errors(), errors=int(rows.wrong.sum()))
        class_errors = [
            ClassError.of(name, rows.errors(label), class_delta)
            for label, name in enumerate(classes)
        ]
        yield self._claim("class_error", classes=class_errors)
        if self.targets.max_error:
            yield from self._abstention_claims()
        if self.targets.coverage:
            yield from self._set_claims()
        if self.targets.negative_column is not None:
            yield from self._sensitivity_claims(self.targets.negative_column)

    def _abstention_claims(self) -> Iterator[ClassifierClaim]:
        """Fixed-sequence testing: go from strict to lenient, and stop at the first failure."""
        rows, limit = self.held_out, self.targets.limit_for("answered_error")
        thresholds, p_values = self._testing_sequence(limit), []
        for threshold in thresholds:
            p_value = rows.answered_errors(threshold).p_value(limit)
            if p_value > self.delta:
                break
            p_values.append(p_value)
        if not p_values:
            return
        last = thresholds[len(p_values) - 1]
        chosen = {"threshold": last, "thresholds": thresholds}
        errors = rows.answered_errors(last)
        yield self._claim("answered_error", tally=errors, p_values=p_values, **chosen)
        yield self._claim("abstention", tally=rows.abstentions(last), **chosen)

    def _testing_sequence(self, limit: float) -> list[float]:
        """Return the thresholds to test, starting where the first test is likely to pass."""
        thresholds = self.validation.abstention_thresholds()
        # A threshold that answers too few units fails even without an error.
        least_share = min(_fewest_units(limit, self.delta) / self.held_out.errors().units, 1.0)
        least_answered = least_share * self.validation.errors().units
        evidence = np.array(
            [
                _evidence_per_unit(tally, limit) if tally.answered >= least_answered else -np.inf
                for tally in map(self.validation.answered_errors, thresholds)
            ]
        )
        # Start a little stricter than the peak, where a small validation set may have been lucky.
        first = np.argmax(evidence >= evidence.max() - abs(evidence.max()) / 10)
        return thresholds[first:]

    def _set_claims(self) -> Iterator[ClassifierClaim]:
        rows = self.held_out
        threshold = self._highest_passing(
            "set_miss", rows.true_class_probabilities, rows.set_misses
        )
        if threshold is None:
            return
        _, unit_of_image, images = np.unique(rows.units, return_inverse=True, return_counts=True)
        set_sizes = (rows.probabilities >= threshold).sum(axis=1)
        mean_size = float((np.bincount(unit_of_image, set_sizes) / images).mean())
        misses = rows.set_misses(threshold)
        yield self._claim("set_miss", threshold=threshold, tally=misses, mean_set_size=mean_size)

    def _sensitivity_claims(self, negative: int) -> Iterator[ClassifierClaim]:
        rows, is_positive = self.held_out, self.held_out.labels != negative
        threshold = self._highest_passing(
            "miss_rate",
            rows.positive_probabilities(negative)[is_positive],
            lambda threshold: rows.missed_positives(negative, threshold),
        )
        if threshold is None:
            return
        # With at most one half, an image whose predicted class is positive is called positive.
        # A lower threshold misses fewer positives, so it passes too.
        threshold = min(threshold, 0.5)
        missed = rows.missed_positives(negative, threshold)
        yield self._claim("miss_rate", threshold=threshold, tally=missed)
        mixed = len(np.intersect1d(rows.units[is_positive], rows.units[~is_positive]))
        alarms = rows.false_alarms(negative, threshold)
        yield self._claim("false_alarm", threshold=threshold, tally=alarms, mixed_units=mixed)

    def _highest_passing(
        self, metric: ClassifierMetric, values: np.ndarray, count: Callable[[float], Tally]
    ) -> float | None:
        """Return the largest threshold on `values` that passes its test, if any does.

        The misses that `count` gives must rise with the threshold, so that the p-value does too.
        """
        limit = self.targets.limit_for(metric)
        # Just below the images' own values, so that rounding moves no image across the threshold.
        options = np.unique(values[values > 0]) * (1 - 1e-4)
        passing = bisect_left(options, True, key=lambda t: count(t).p_value(limit) > self.delta)
        return float(options[passing - 1]) if passing else None

    def _claim(self, metric: ClassifierMetric, **fields: Any) -> ClassifierClaim:
        return ClassifierClaim(method=metric, **dict(self.targets), **fields)


def _fewest_units(limit: float, delta: float) -> int:
    """Return the number of answered units that just certify `limit` if none has an error."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def _evidence_per_unit(tally: Tally, limit: float) -> float:
    """Forecast the evidence for a rate below `limit` that each further unit brings, in nats.

    It is the growth rate of the best bet against `limit`. A small sample may have met no error by
    luck, so half a unit with an error rate of exactly `limit` is added.
    """
    excesses, units = tally.excesses(limit)
    excesses = np.append(excesses, [-limit, 1 - limit])
    units = np.append(units, [(1 - limit) / 2, limit / 2])
    log_wealth = np.log1p(np.outer(_BET_SIZES, -excesses / (1 - limit))) @ units
    return float(log_wealth.max() / units.sum())


def explain_unmet_targets(
    rows: CountedRows, targets: Targets, certified: Collection[str], delta: float, noun: str
) -> list[str]:
    """Return a paragraph for each target whose metric is not among the `certified` ones.

    Each says what follows, and forecasts how many units would do. `rows` is the certificate split,
    `delta` is one claim's share of δ, and `noun` is the word for a unit.
    """
    paragraphs = []
    if (limit := targets.max_error) and "answered_error" not in certified:
        tallies = [rows.answered_errors(threshold) for threshold in rows.abstention_thresholds()]
        paragraphs.append(
            f"No threshold certifies an error of at most {100 * limit:g}% among the answers, so "
            "the classifier abstains on every image. "
            + _advise(tallies, limit, delta, f"{noun}s", "a larger error")
        )
    if (coverage := targets.coverage) and "set_miss" not in certified:
        misses = rows.set_misses(_SMALLEST_THRESHOLD)
        paragraphs.append(
            f"No prediction sets are certified to cover {100 * coverage:g}%, however large. "
            + _mention_zeros(rows.true_class_probabilities, "their own class")
            + _advise([misses], 1 - coverage, delta, f"{noun}s", "a lower coverage")
        )
    if (sensitivity := targets.sensitivity) and "miss_rate" not in certified:
        negative = targets.negative_column or 0
        misses = rows.missed_positives(negative, _SMALLEST_THRESHOLD)
        of_positives = rows.positive_probabilities(negative)[rows.labels != negative]
        paragraphs.append(
            f"No threshold certifies a sensitivity of {100 * sensitivity:g}%, so the classifier "
            "calls every image positive. "
            + _mention_zeros(of_positives, "being positive")
            + _advise([misses], 1 - sensitivity, delta, f"positive {noun}s", "a lower sensitivity")
        )
    cost = "Asking for another value is another attempt on these images, and costs part of δ."
    return [f"{paragraph} {cost}" for paragraph in paragraphs]


def _advise(tallies: list[Tally], limit: float, delta: float, nouns: str, alternative: str) -> str:
    """Say how many units the most promising of these tallies would need to certify `limit`."""
    evidence, units = max(_evidence_per_unit(tally, limit) for tally in tallies), tallies[0].units
    if units and evidence <= 0:
        return f"More {nouns} would not help, at the rate that these show: ask for {alternative}."
    break_even = -math.log(delta) / evidence if units else _fewest_units(limit, delta)
    # Twice the break-even, which itself would pass only half of the time.
    rounded = float(f"{2 * max(units, break_even):.2g}")
    return f"It would take about {rounded:,.0f} certifying {nouns}, or {alternative}."


def _mention_zeros(probabilities: np.ndarray, event: str) -> str:
    """Return sentences on the images that no threshold above 0 can include, if there are any."""
    if not (count := np.count_nonzero(probabilities == 0)):
        return ""
    return (
        f"For {count:,} of {len(probabilities):,} images, the probability of {event} is exactly 0, "
        "which no threshold includes. If the probabilities were rounded, give all their digits. "
    )
