"""Find a classifier's thresholds, and the statistics of its guarantees.

The trial chooses the list of thresholds, its start and the bets. The certificate split only tests.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pacssl.bounds.certificate import Certificate, issue
from pacssl.bounds.classifier import Decisions, Sample, fewest_units
from pacssl.bounds.evidence import ClassError, Evidence, Statistics, level
from pacssl.bounds.scores import Predictions
from pacssl.bounds.tallies import Tally
from pacssl.quantities import quantity
from pacssl.settings.evaluation import CertificateSettings
from pacssl.storage import Record


def claims_asked(asked: CertificateSettings) -> int:
    """A claim whose test fails has spent its δ too."""
    return 1 + 2 * bool(asked.max_error) + bool(asked.coverage)


def certify_decisions(
    top1: Certificate, predictions: Predictions, classes: Sequence[str], asked: CertificateSettings
) -> list[Certificate]:
    """Further claims on the classifier of `top1`, with its units, share of δ and provenance."""
    like = Statistics.model_validate(top1.statistics)
    held_out, trial = (Sample.of(s, like.about) for s in (predictions.held_out, predictions.trial))
    if held_out.chances.shape[1] != len(classes):
        raise ValueError(f"The classifier's scores are not those of {len(classes)} classes.")
    grouped = like.about.population.unit == "group"
    calibration = Calibration(held_out, trial, grouped, like.share_of(top1.delta))
    found = calibration.class_errors(classes)
    found |= calibration.abstention(asked.max_error) if asked.max_error else {}
    found |= calibration.sets(asked.coverage) if asked.coverage else {}
    shared = dict(like) | {"errors": 0, "tally": None}
    shared |= {"max_error": asked.max_error, "coverage": asked.coverage}
    certificates = []
    for name, own in found.items():
        statistics = Statistics.model_validate(shared | own | {"method": name})
        evidence = Evidence(n=top1.n, kl=0, delta=top1.delta, statistics=statistics)
        certificates.append(issue("holdout", quantity(name), evidence, top1.provenance))
    return certificates


@dataclass(frozen=True)
class Calibration:
    """Each method gives the statistics of its records, by quantity."""

    held_out: Sample
    trial: Sample
    grouped: bool
    delta: float
    """One claim's share."""

    def class_errors(self, classes: Sequence[str]) -> dict[str, Record]:
        rows, delta = [], self.delta / len(classes)
        for label, name in enumerate(classes):
            tally = self._staked(self.held_out.errors(label), self.trial.errors(label), delta)
            rows.append(ClassError.of(name, tally, delta))
        return {"class_error": {"classes": rows}}

    def abstention(self, max_error: float) -> dict[str, Record]:
        """Test from strict to lenient, and stop at the first failure."""
        limit = level(max_error)
        thresholds, passed = self._sequence(limit), []
        for threshold in thresholds:
            counted, tried = self.held_out.answers(threshold), self.trial.answers(threshold)
            tally = self._staked(counted, tried, self.delta, limit)
            if tally.p_value(limit) > self.delta:
                break
            passed.append(tally)
        if not passed:
            return {}
        threshold = thresholds[len(passed) - 1]
        counted, tried = self.held_out.abstentions(threshold), self.trial.abstentions(threshold)
        shared = {"threshold": threshold, "thresholds": thresholds}
        p_values = [tally.p_value(limit) for tally in passed]
        abstentions = self._staked(counted, tried, self.delta / len(thresholds))
        return {
            "answered_error": shared | {"tally": passed[-1], "p_values": p_values},
            "abstention": shared | {"tally": abstentions},
        }

    def sets(self, coverage: float) -> dict[str, Record]:
        """One bet serves all thresholds, so that the p-value rises with the threshold."""
        limit, sample, truths = level(1 - coverage), self.held_out, np.sort(self.trial.truths)
        likely = truths[int(len(truths) * limit * 2 / 3)] if len(truths) else 0.0
        bet = self._staked(sample.misses(0.0), self.trial.misses(likely), self.delta, limit).bet

        def misses(threshold: float) -> Tally:
            return sample.misses(threshold).model_copy(update={"bet": bet})

        # Just below the images' own chances, so that rounding moves none across the threshold.
        options = np.unique(sample.truths) * (1 - 1e-4)
        passing = bisect_left(options, True, key=lambda t: misses(t).p_value(limit) > self.delta)
        threshold = float(options[passing - 1]) if passing else 0.0
        sizes = Decisions(least_chance=threshold).sets(sample.chances).sum(axis=1)
        _, unit, images = np.unique(sample.units, return_inverse=True, return_counts=True)
        size = float(np.mean(np.bincount(unit, sizes) / images))
        found = {"threshold": threshold, "tally": misses(threshold), "mean_set_size": size}
        return {"set_miss": found}

    def _sequence(self, limit: float) -> list[float]:
        """From where the trial promises much evidence, among thresholds that answer enough."""
        thresholds, units = self.trial.thresholds(), self.held_out.errors().units
        needed = min(fewest_units(limit, self.delta) / units, 1.0) * self.trial.errors().units
        tallies = map(self.trial.answers, thresholds)
        promise = np.array([t.growth(limit) if t.answered >= needed else -np.inf for t in tallies])
        # A little stricter than the peak, where a small trial has been lucky to meet no error.
        return thresholds[np.argmax(promise >= promise.max() - abs(promise.max()) / 10) :]

    def _staked(self, tally: Tally, tried: Tally, delta: float, limit: float = 0.0) -> Tally:
        return tally.betting(tried, delta, limit) if self.grouped else tally
