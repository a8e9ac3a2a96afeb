"""What a certified classifier decides, and the faults that it makes in doing so."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pacssl.certificates.evidence import ClaimContext, Counts
from pacssl.certificates.reading import Issued, by_quantity, request
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.scores import Scores

_STEPS = 50
_ABOVE_ALL = 2.0


def positivities(chances: np.ndarray, predicted: np.ndarray, negative: int) -> np.ndarray:
    if chances.shape[-1] == 1:
        return (predicted != negative).astype(float)
    return np.asarray(np.delete(np.asarray(chances, float), negative, axis=-1).sum(axis=-1))


@dataclass(frozen=True)
class Decisions:
    """The certified thresholds. `chances` are softmax outputs, a row for each image."""

    least_confidence: float | None = None
    least_chance: float | None = None
    negative: int | None = None
    """The negative class's column."""
    least_positive: float | None = None

    @classmethod
    def of(cls, certificates: Issued) -> Self:
        """Where a limit could not be certified, the decision that keeps it all the same."""
        if not (asked := request(certificates := by_quantity(certificates))):
            return cls()
        found = {name: record.statistics.get("threshold") for name, record in certificates.items()}
        return cls(
            found.get("holdout.answered_error", _ABOVE_ALL if asked.max_error else None),
            found.get("holdout.set_miss"),
            asked.negative_column,
            found.get("holdout.miss_rate", 0.0 if asked.sensitivity else None),
        )

    @property
    def unmet(self) -> list[str]:
        """What its user must know of limits that could not be certified."""
        sentences = []
        if self.least_confidence == _ABOVE_ALL:
            sentences.append(
                "The error among answers that was asked for could not be certified, so the "
                "classifier abstains on every image."
            )
        if self.least_positive == 0:
            sentences.append(
                "No threshold certifies the sensitivity that was asked for, so the classifier "
                "calls every image positive."
            )
        return sentences

    def abstains(self, chances: np.ndarray) -> np.ndarray:
        """Never, if no limit on the error was asked for."""
        return np.asarray(np.asarray(chances, float).max(axis=-1) < (self.least_confidence or 0))

    def sets(self, chances: np.ndarray) -> np.ndarray:
        """Which classes each image's set holds: none, if no sets are certified."""
        least = math.inf if self.least_chance is None else self.least_chance
        return np.asarray(chances, float) >= least

    def positive(self, chances: np.ndarray, predicted: np.ndarray | None = None) -> np.ndarray:
        """`predicted` is needed only beside the one column of `TopScores`."""
        if self.negative is None or self.least_positive is None:
            raise ValueError("No sensitivity was asked for.")
        predicted = np.argmax(chances, axis=-1) if predicted is None else predicted
        return positivities(np.asarray(chances), predicted, self.negative) >= self.least_positive


@dataclass(frozen=True)
class Sample:
    """The images that a bound counts, and the tallies that they give."""

    scores: Scores
    """Of all images, also of those that are not counted."""
    predicted: np.ndarray
    labels: np.ndarray
    wrong: np.ndarray
    units: np.ndarray
    faults: np.ndarray
    """These count against every claim. All bounds rise with each fault, so any may be marked."""

    @classmethod
    def of(cls, scores: Scores, about: ClaimContext) -> Self:
        rows = np.flatnonzero(scores.counted)
        predicted, labels, faults = scores.predicted[rows], scores.labels[rows], scores.faults[rows]
        # A row's softmax is finite if its largest logit is, and `argmax` finds any NaN.
        if scores.logits.size and not np.isfinite(scores.logits[rows, predicted]).all():
            raise ValueError("The classifier's scores are not finite.")
        units = scores.groups[rows] if about.population.unit == "group" else rows
        return cls(scores, predicted, labels, (predicted != labels) | faults, units, faults)

    @cached_property
    def chances(self) -> np.ndarray:
        return self.scores.chances[np.flatnonzero(self.scores.counted)]

    @cached_property
    def _by_label(self) -> dict[int, np.ndarray]:
        order = np.argsort(self.labels, kind="stable")
        labels, starts = np.unique(self.labels[order], return_index=True)
        return dict(zip(labels.tolist(), np.split(order, starts[1:]), strict=False))

    @cached_property
    def confidences(self) -> np.ndarray:
        return np.asarray(self.scores.chances.max(axis=1)[np.flatnonzero(self.scores.counted)])

    @cached_property
    def truths(self) -> np.ndarray:
        """The chance that each image's own class was given, or −1 if no set can hold it."""
        known = (self.labels >= 0) & (self.labels < self.chances.shape[1]) & ~self.faults
        own = self.chances[np.arange(len(known)), np.where(known, self.labels, 0)]
        return np.where(known, own, -1.0)

    def positivities(self, negative: int) -> np.ndarray:
        return positivities(self.chances, self.predicted, negative)

    def thresholds(self) -> list[float]:
        """From strict to 0, in steps that each answer an equal share more of these images."""
        ranked = np.sort(self.confidences)
        steps = ranked[np.arange(1, _STEPS) * len(ranked) // _STEPS] if len(ranked) else ranked
        return sorted({0.0, *map(float, steps)}, reverse=True)

    def errors(self, label: int | None = None) -> Tally:
        rows = slice(None) if label is None else self._by_label.get(label, slice(0))
        return Tally.of(self.units[rows], self.wrong[rows])

    def answers(self, threshold: float) -> Tally:
        silent = (self.confidences < threshold) & ~self.faults
        return Tally.of(self.units, self.wrong & ~silent, silent)

    def abstentions(self, threshold: float) -> Tally:
        return Tally.of(self.units, np.where(self.faults, 0.0, self.confidences) < threshold)

    def misses(self, threshold: float) -> Tally:
        return Tally.of(self.units, self.truths < threshold)

    def missed_positives(self, negative: int, threshold: float) -> Tally:
        rows, missed = self.labels != negative, self.positivities(negative) < threshold
        return Tally.of(self.units[rows], (missed | self.faults)[rows])

    def false_alarms(self, negative: int, threshold: float) -> Tally:
        rows, called = self.labels == negative, self.positivities(negative) >= threshold
        return Tally.of(self.units[rows], (called | self.faults)[rows])

    def against(self, claim: Counts, bound: float) -> list[tuple[str | None, Tally, float]]:
        """These images' tally for a claim and its bound, or for each named class."""
        if claim.classes:
            return [(row.name, self.errors(c), row.bound) for c, row in enumerate(claim.classes)]
        threshold, negative = claim.threshold or 0.0, claim.negative_column or 0
        tally = {
            "top1_error": self.errors,
            "answered_error": lambda: self.answers(threshold),
            "abstention": lambda: self.abstentions(threshold),
            "set_miss": lambda: self.misses(threshold),
            "miss_rate": lambda: self.missed_positives(negative, threshold),
            "false_alarm": lambda: self.false_alarms(negative, threshold),
        }[claim.method]()
        return [(None, tally, bound)]
