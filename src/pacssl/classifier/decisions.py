"""What is requested of a fixed classifier, and what it decides at the certified thresholds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from pacssl.classifier.tallies import ClassError, Tally, sum_positive_probabilities
from pacssl.evaluation.moments import UnitInterval
from pacssl.evaluation.quantities import ClassifierMetric
from pacssl.evaluation.scores import Scores
from pacssl.utils.schema import Settings

TARGET_KEYS = ("max_error", "coverage", "sensitivity", "negative")
"""The settings by which a user requests `Targets`."""

_ALWAYS_ABSTAIN = 2.0  # a confidence that no prediction reaches


class Targets(Settings):
    """The guarantees that were requested of a classifier, beyond a bound on its error."""

    max_error: float | None = Field(default=None, gt=0, lt=1)
    """The largest error among the images that it answers. It may abstain on the others."""
    coverage: float | None = Field(default=None, gt=0, lt=1)
    """The least share of prediction sets that hold the true class."""
    sensitivity: float | None = Field(default=None, gt=0, lt=1)
    """The least share of positives that it calls positive."""
    negative: str | None = None
    """The one class that is not positive."""
    negative_column: NonNegativeInt | None = None

    @property
    def claim_count(self) -> int:
        """The number of claims about the classifier. One whose test fails has spent its δ too."""
        count = 2  # the top-1 error, and the errors of the classes
        count += 2 if self.max_error else 0  # answered_error and abstention
        count += 1 if self.coverage else 0  # set_miss
        count += 2 if self.sensitivity else 0  # miss_rate and false_alarm
        return count

    def limit_for(self, metric: ClassifierMetric) -> float:
        """Return the rate that this metric's threshold is tested against.

        It lies just below the requested rate, since a float such as 0.1 may lie just above.
        """
        if metric == "answered_error" and self.max_error:
            return self.max_error * (1 - 1e-11)
        if hit_rate := {"set_miss": self.coverage, "miss_rate": self.sensitivity}.get(metric):
            return (1 - hit_rate) * (1 - 1e-11)
        raise ValueError("it does not state the rate that was asked for")


class ClassifierClaim(Targets):
    """The threshold and the counts behind one claim about a classifier.

    Each claim repeats all targets, since a target that could not be certified leaves no record.
    """

    method: ClassifierMetric
    tally: Tally | None = None
    """The errors at the threshold, if there is one. `class_error` has `classes` instead."""
    errors: NonNegativeInt | None = None
    """For `top1_error`: the number of images that count as wrong."""
    classes: list[ClassError] = Field(default_factory=list)
    threshold: UnitInterval | None = None
    thresholds: list[UnitInterval] = Field(default_factory=list)
    """For abstention: all thresholds that might have been chosen, in the order of testing."""
    p_values: list[UnitInterval] = Field(default_factory=list)
    """For `answered_error`: the p-values of the thresholds that passed."""
    mean_set_size: NonNegativeFloat | None = None
    """For `set_miss`. It is measured, and not certified."""
    mixed_units: NonNegativeInt | None = None
    """For `false_alarm`: the number of groups that have both positive and negative images."""


@dataclass(frozen=True)
class Decisions:
    """The certified thresholds, whose names are those of an export's metadata.

    The methods take softmax probabilities, with a row for each image.
    """

    least_confidence: float | None = None
    """The classifier abstains if its largest probability is below this."""
    least_chance: float | None = None
    """A prediction set holds each class whose probability is at least this."""
    negative: int | None = None
    """The negative class's column."""
    least_positive: float | None = None
    """An image is called positive if the other classes' probabilities sum to at least this."""

    @classmethod
    def for_targets(cls, targets: Targets, thresholds: Mapping[str, float | None]) -> Self:
        """Return the decisions that meet `targets`, given the certified `thresholds` by metric.

        A target without a certified threshold is met trivially: the classifier abstains on every
        image, or calls every image positive.
        """
        return cls(
            thresholds.get("answered_error", _ALWAYS_ABSTAIN if targets.max_error else None),
            thresholds.get("set_miss"),
            targets.negative_column,
            thresholds.get("miss_rate", 0.0 if targets.sensitivity else None),
        )

    @property
    def unmet(self) -> list[str]:
        """Sentences that warn of the targets that are only met trivially."""
        sentences = []
        if self.least_confidence == _ALWAYS_ABSTAIN:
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

    def abstains(self, probabilities: np.ndarray) -> np.ndarray:
        """Return whether it abstains on each image. Without a `max_error`, it never does."""
        confidences = np.asarray(probabilities, float).max(axis=-1)
        return np.asarray(confidences < (self.least_confidence or 0))

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        """Return whether each class is in each image's set. Without certified sets, none is."""
        least = math.inf if self.least_chance is None else self.least_chance
        return np.asarray(probabilities, float) >= least

    def positive(
        self, probabilities: np.ndarray, predicted: np.ndarray | None = None
    ) -> np.ndarray:
        """Return whether it calls each image positive. Only `TopScores` need `predicted`."""
        if self.negative is None or self.least_positive is None:
            raise ValueError("No sensitivity was asked for.")
        if predicted is None:
            predicted = np.argmax(probabilities, axis=-1)
        scores = sum_positive_probabilities(np.asarray(probabilities), predicted, self.negative)
        return scores >= self.least_positive

    def find_mistakes(self, scores: Scores) -> np.ndarray:
        """Return whether the classifier's output on each image counts against a certified claim."""
        mistakes = scores.without_forced_errors.wrong
        if self.least_confidence not in (None, _ALWAYS_ABSTAIN):
            mistakes |= self.abstains(scores.probabilities)
        if self.least_chance is not None:
            # A label outside the classes has no column, but its image is a mistake already.
            columns = np.where(mistakes, 0, scores.labels)
            mistakes |= ~self.sets(scores.probabilities[np.arange(len(columns)), columns])
        if self.least_positive:
            called_positive = self.positive(scores.probabilities, scores.predicted)
            mistakes |= called_positive != (scores.labels != self.negative)
        return mistakes
