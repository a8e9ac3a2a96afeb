"""Find a classifier's thresholds, and the counts behind its guarantees.

The trial chooses the list of thresholds for abstention. The certificate split only tests.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pacssl.certificates.evidence import ClassError, Counts
from pacssl.classifier.decisions import Sample
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.quantities import ClassifierMetric

_STAKES = expit(np.linspace(-6, 4, 41))


def fewest_units(limit: float, delta: float) -> int:
    """So many, all answered and without a fault, just certify a rate of `limit`."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def promise(tally: Tally, limit: float) -> float:
    """A forecast of the evidence for `limit` that each further unit brings, in nats.

    It adds half a unit that is neither for nor against, since a small trial may have met no fault.
    """
    excesses, units = tally.excesses(limit)
    excesses = np.append(excesses, [-limit, 1 - limit])
    units = np.append(units, [(1 - limit) / 2, limit / 2])
    return float((np.log1p(np.outer(_STAKES, -excesses / (1 - limit))) @ units).max() / units.sum())


@dataclass(frozen=True)
class Calibration:
    held_out: Sample
    trial: Sample
    asked: Counts
    """What all of the classifier's records have in common."""
    delta: float
    """One claim's share."""

    def claims(self, classes: Sequence[str]) -> Iterator[Counts]:
        """Those asked for whose test passes."""
        sample, share = self.held_out, self.delta / len(classes)
        yield self._claim("top1_error", tally=sample.errors(), errors=int(sample.wrong.sum()))
        rows = [ClassError.of(name, sample.errors(c), share) for c, name in enumerate(classes)]
        yield self._claim("class_error", classes=rows)
        if self.asked.max_error:
            yield from self._abstention()
        if self.asked.coverage:
            yield from self._sets()
        if self.asked.negative_column is not None:
            yield from self._detection(self.asked.negative_column)

    def _abstention(self) -> Iterator[Counts]:
        """Test from strict to lenient, and stop at the first failure."""
        sample, limit = self.held_out, self._claim("answered_error").limit
        thresholds, p_values = self._sequence(limit), []
        for threshold in thresholds:
            if (p_value := sample.answers(threshold).p_value(limit)) > self.delta:
                break
            p_values.append(p_value)
        if p_values:
            last = thresholds[len(p_values) - 1]
            found = {"threshold": last, "thresholds": thresholds}
            answers = sample.answers(last)
            yield self._claim("answered_error", tally=answers, p_values=p_values, **found)
            yield self._claim("abstention", tally=sample.abstentions(last), **found)

    def _sequence(self, limit: float) -> list[float]:
        """From where the trial promises much evidence, among thresholds that answer enough."""
        thresholds, units = self.trial.thresholds(), self.held_out.errors().units
        needed = min(fewest_units(limit, self.delta) / units, 1.0) * self.trial.errors().units
        tallies = map(self.trial.answers, thresholds)
        hopes = np.array([promise(t, limit) if t.answered >= needed else -np.inf for t in tallies])
        # A little stricter than the peak, where a small trial has been lucky to meet no error.
        return thresholds[np.argmax(hopes >= hopes.max() - abs(hopes.max()) / 10) :]

    def _sets(self) -> Iterator[Counts]:
        sample = self.held_out
        if (threshold := self._highest("set_miss", sample.truths, sample.misses)) is None:
            return
        _, unit, images = np.unique(sample.units, return_inverse=True, return_counts=True)
        sizes = np.bincount(unit, (sample.chances >= threshold).sum(axis=1)) / images
        found = {"threshold": threshold, "mean_set_size": float(sizes.mean())}
        yield self._claim("set_miss", tally=sample.misses(threshold), **found)

    def _detection(self, negative: int) -> Iterator[Counts]:
        sample, positive = self.held_out, self.held_out.labels != negative
        scores = sample.positivities(negative)[positive]
        threshold = self._highest(
            "miss_rate", scores, lambda value: sample.missed_positives(negative, value)
        )
        if threshold is None:
            return
        # So that a positive label is a positive call. A lower threshold passes too: it misses less.
        threshold = min(threshold, 0.5)
        missed = sample.missed_positives(negative, threshold)
        yield self._claim("miss_rate", threshold=threshold, tally=missed)
        mixed = len(np.intersect1d(sample.units[positive], sample.units[~positive]))
        alarms = sample.false_alarms(negative, threshold)
        yield self._claim("false_alarm", threshold=threshold, tally=alarms, mixed_units=mixed)

    def _highest(
        self, method: ClassifierMetric, scores: np.ndarray, misses: Callable[[float], Tally]
    ) -> float | None:
        """The largest threshold that passes. Misses, and so the p-value, rise with it."""
        limit = self._claim(method).limit
        # Just below the images' own scores, so that rounding moves none across the threshold.
        options = np.unique(scores[scores > 0]) * (1 - 1e-4)
        passing = bisect_left(options, True, key=lambda t: misses(t).p_value(limit) > self.delta)
        return float(options[passing - 1]) if passing else None

    def _claim(self, method: ClassifierMetric, **found: object) -> Counts:
        return self.asked.model_copy(update={"method": method, **found})
