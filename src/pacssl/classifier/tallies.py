"""Count a fixed classifier's errors by unit, and test and bound their rate exactly.

An "error" here is whatever counts against the claim in question: a wrong label, an abstention, or
a prediction set that misses. `CountedRows` finds the errors in `Scores`, `EditedMistakes` puts back
those that the user edited away, and a `Tally` holds their counts. docs/certificates.md ("The bound
on an error rate") has the theory.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from scipy.optimize import brentq
from scipy.special import bdtr, ndtri

from pacssl.bounds import gaffke
from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.evaluation.moments import UnitInterval
from pacssl.evaluation.scores import Scores
from pacssl.utils.schema import Settings

REMOVED = -1
"""In `EditedMistakes`, the row of an image that has left the certificate split."""

_THRESHOLD_STEPS = 50


class Tally(Settings):
    """A histogram of independent units, by their numbers of errors, abstentions and images.

    Each unit counts once, by the share of its images that are errors.
    """

    rows: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]]
    """Each row is (errors, abstentions, images, the number of units that have these counts)."""

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for errors, abstentions, images, units in self.rows:
            if errors + abstentions > images or images * units > 10**12:
                raise ValueError("no sample has these counts")
        return self

    @classmethod
    def of(cls, units: np.ndarray, errors: np.ndarray, abstained: np.ndarray | None = None) -> Self:
        """Count images, given each one's unit, whether it is an error, and whether it abstained."""
        _, unit_of_image, sizes = np.unique(units, return_inverse=True, return_counts=True)
        if abstained is None:
            abstained = np.zeros_like(errors)
        error_counts = np.bincount(unit_of_image[errors], minlength=len(sizes))
        abstention_counts = np.bincount(unit_of_image[abstained], minlength=len(sizes))
        counts = np.array([error_counts, abstention_counts, sizes])
        # One integer for each unit's three counts, since np.unique is slow on rows.
        shape = counts.max(axis=1, initial=0) + 1
        kinds, repeats = np.unique(np.ravel_multi_index(tuple(counts), shape), return_counts=True)
        return cls(rows=np.column_stack([*np.unravel_index(kinds, shape), repeats]).tolist())

    @classmethod
    def binomial(cls, errors: int, units: int) -> Self:
        """Return the tally of so many errors among units that have one image each."""
        return cls(rows=[row for row in [(0, 0, 1, units - errors), (1, 0, 1, errors)] if row[3]])

    @property
    def units(self) -> int:
        """The number of independent units."""
        return sum(units for *_, units in self.rows)

    @property
    def is_binomial(self) -> bool:
        """Whether each unit has one image, so that its error is a Bernoulli variable."""
        return all(images == 1 for _, _, images, _ in self.rows)

    @property
    def wrong_images(self) -> int:
        """The number of images that are errors, whatever their units."""
        return sum(errors * units for errors, _, _, units in self.rows)

    @property
    def errors(self) -> float:
        """The sum over units of the share of their images that are errors."""
        return math.fsum(errors / images * units for errors, _, images, units in self.rows)

    @property
    def answered(self) -> float:
        """The sum over units of the share of their images that were answered."""
        return math.fsum(
            (1 - abstentions / images) * units for _, abstentions, images, units in self.rows
        )

    @property
    def rate(self) -> float | None:
        """The measured rate of errors among the answered images. None if none was answered."""
        return self.errors / self.answered if self.answered else None

    def excesses(self, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's (share of errors − limit · share of answers), and its number of units.

        The mean excess is positive exactly if the rate of errors among answers exceeds `limit`.
        """
        errors, abstentions, images, units = np.array(self.rows, float).reshape(-1, 4).T
        return (errors - limit * (images - abstentions)) / images, units

    def p_value(self, limit: float) -> float:
        """Return Gaffke's p-value of the hypothesis that the true rate is at least `limit`."""
        if self.is_binomial:  # the test's closed form
            return float(bdtr(round(self.errors), round(self.answered), limit))
        return gaffke.p_value(*self.excesses(limit), limit)

    def p_value_below(self, limit: float) -> float:
        """Return the p-value of the opposite hypothesis, that the true rate is at most `limit`."""
        right_answers = [
            (images - abstentions - errors, abstentions, images, units)
            for errors, abstentions, images, units in self.rows
        ]
        return Tally(rows=right_answers).p_value(1 - limit)

    def upper(self, delta: float) -> float:
        """Return a bound on the true rate that holds with probability 1 − δ, rounded upward."""
        if self.is_binomial:
            return clopper_pearson_upper(round(self.errors), round(self.answered), delta)
        return _gaffke_upper(tuple(self.rows), delta)


@lru_cache(maxsize=4096)  # a record's bounds are needed to issue it, and again to check it
def _gaffke_upper(rows: tuple[tuple[int, int, int, int], ...], delta: float) -> float:
    """Return the rate whose p-value is δ."""
    tally, top = Tally(rows=list(rows)), 1 - 1e-9

    def surplus(limit: float) -> float:  # in normal quantiles, where it is nearly linear
        return float(ndtri(np.clip(tally.p_value(limit), 1e-300, 1 - 1e-15)) - ndtri(delta))

    return float(brentq(surplus, 0, top, xtol=1e-14)) + 1e-10 if surplus(top) < 0 else 1.0


class ClassError(Settings):
    """One class's top-1 error, and its bound."""

    name: str
    units: NonNegativeInt
    """The number of units that have an image of this class."""
    error: UnitInterval | None
    """The measured error. A class without a unit has none, and its bound is 1."""
    bound: UnitInterval
    tally: Tally

    @classmethod
    def of(cls, name: str, tally: Tally, delta: float) -> Self:
        """Bound the error of the class with this tally, with probability 1 − δ."""
        bound = tally.upper(delta)
        return cls(name=name, units=tally.units, error=tally.rate, bound=bound, tally=tally)


def sum_positive_probabilities(
    probabilities: np.ndarray, predicted: np.ndarray, negative: int
) -> np.ndarray:
    """Sum the probabilities of all classes but `negative`. For `TopScores`, it is 0 or 1."""
    if probabilities.shape[-1] == 1:
        return (predicted != negative).astype(float)
    return np.asarray(np.delete(np.asarray(probabilities, float), negative, axis=-1).sum(axis=-1))


@dataclass(frozen=True)
class CountedRows:
    """The rows of `Scores` that bounds count, with a method for the tally of each kind of error.

    A forced error counts against every claim. Every bound rises with each error, so forcing
    errors can never make a claim false.
    """

    scores: Scores
    """All rows, including those that are not counted. The other fields hold the counted ones."""
    predicted: np.ndarray
    labels: np.ndarray
    wrong: np.ndarray
    units: np.ndarray
    forced_errors: np.ndarray

    @classmethod
    def of(cls, scores: Scores, grouped: bool) -> Self:
        """Select the counted rows. Unless they are `grouped`, each is a unit of its own."""
        rows = np.flatnonzero(scores.counted)
        predicted, labels = scores.predicted[rows], scores.labels[rows]
        # A row's softmax is finite if its largest logit is, and `argmax` finds any NaN.
        if scores.logits.size and not np.isfinite(scores.logits[rows, predicted]).all():
            raise ValueError("The classifier's scores are not finite.")
        forced_errors = scores.forced_errors[rows]
        wrong = (predicted != labels) | forced_errors
        units = scores.groups[rows] if grouped else rows
        return cls(scores, predicted, labels, wrong, units, forced_errors)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Each image's softmax probabilities."""
        return self.scores.probabilities[np.flatnonzero(self.scores.counted)]

    @cached_property
    def confidences(self) -> np.ndarray:
        """Each image's largest probability."""
        confidences = self.scores.probabilities.max(axis=1)
        return np.asarray(confidences[np.flatnonzero(self.scores.counted)])

    @cached_property
    def true_class_probabilities(self) -> np.ndarray:
        """The probability of each image's true class, or −1 if every set must miss it."""
        classes = self.probabilities.shape[1]
        coverable = (self.labels >= 0) & (self.labels < classes) & ~self.forced_errors
        columns = np.where(coverable, self.labels, 0)
        return np.where(coverable, self.probabilities[np.arange(len(columns)), columns], -1.0)

    @cached_property
    def _rows_by_label(self) -> dict[int, np.ndarray]:
        order = np.argsort(self.labels, kind="stable")
        labels, starts = np.unique(self.labels[order], return_index=True)
        return dict(zip(labels.tolist(), np.split(order, starts[1:]), strict=False))

    def positive_probabilities(self, negative: int) -> np.ndarray:
        """Return each image's probability of any class but `negative`."""
        return sum_positive_probabilities(self.probabilities, self.predicted, negative)

    def abstention_thresholds(self) -> list[float]:
        """Return thresholds from strict down to 0. Each answers 2% more of these images."""
        ranked = np.sort(self.confidences)
        if len(ranked):
            ranked = ranked[np.arange(1, _THRESHOLD_STEPS) * len(ranked) // _THRESHOLD_STEPS]
        return sorted({0.0, *map(float, ranked)}, reverse=True)

    def errors(self, label: int | None = None) -> Tally:
        """Count the top-1 errors of all images, or of those with this label."""
        rows = slice(None) if label is None else self._rows_by_label.get(label, slice(0))
        return Tally.of(self.units[rows], self.wrong[rows])

    def answered_errors(self, threshold: float) -> Tally:
        """Count the errors among the images whose confidence is at least `threshold`."""
        abstained = (self.confidences < threshold) & ~self.forced_errors
        return Tally.of(self.units, self.wrong & ~abstained, abstained)

    def abstentions(self, threshold: float) -> Tally:
        """Count the images whose confidence is below `threshold`."""
        return Tally.of(self.units, np.where(self.forced_errors, 0.0, self.confidences) < threshold)

    def set_misses(self, threshold: float) -> Tally:
        """Count the images whose true class has a probability below `threshold`."""
        return Tally.of(self.units, self.true_class_probabilities < threshold)

    def missed_positives(self, negative: int, threshold: float) -> Tally:
        """Count the positive images that are not called positive."""
        positives = self.labels != negative
        missed = self.positive_probabilities(negative) < threshold
        return Tally.of(self.units[positives], (missed | self.forced_errors)[positives])

    def false_alarms(self, negative: int, threshold: float) -> Tally:
        """Count the negative images that are called positive."""
        negatives = self.labels == negative
        called = self.positive_probabilities(negative) >= threshold
        return Tally.of(self.units[negatives], (called | self.forced_errors)[negatives])


class EditedMistakes(Settings):
    """Mistakes that an earlier attempt showed, and that the user then removed or relabelled.

    Dropping them would make the next certificate false, so they are put back and count as errors
    (docs/certificates.md, "Edited mistakes"). Each list has one entry for each of them.
    """

    rows: list[int] = Field(default_factory=list)
    """Its row in today's certificate split, or `REMOVED`."""
    labels: list[int] = Field(default_factory=list)
    """The label that it had before the edit."""
    units: list[int] = Field(default_factory=list)
    """Its unit, numbered as in `Scores.groups`. A unit that is wholly gone has a new number."""
    splits: list[int] = Field(default_factory=list)
    """The split that it had in the data."""

    def __len__(self) -> int:
        return len(self.rows)

    def restore(self, scores: Scores) -> Scores:
        """Return `scores` with these images as forced errors. The removed ones are appended.

        Every bound rises with each error, so it is then at least that of the unedited sample.
        """
        if not self:
            return scores
        rows, count = np.array(self.rows), len(scores.labels)
        removed = rows == REMOVED
        rows[removed] = count + np.arange(removed.sum())
        # A removed image borrows the logits of row 0. As a forced error, its own do not matter.
        taken = np.r_[np.arange(count), np.zeros(removed.sum(), int)]
        restored = replace(scores, **{name: array[taken] for name, array in vars(scores).items()})
        restored.labels[rows] = self.labels
        restored.groups[rows] = self.units
        restored.forced_errors[rows] = True
        restored.counted[count:] = True
        return restored

    def restore_splits(self, splits: np.ndarray) -> np.ndarray:
        """Append the removed images' splits to those of today's rows, to match `restore`."""
        removed = np.array(self.rows, int) == REMOVED
        return np.r_[splits, np.array(self.splits, int)[removed]]

    def mark_relabelled(self, scores: Scores) -> Scores:
        """Return today's rows and labels, with the relabelled rows as forced errors."""
        relabelled = np.isin(np.arange(len(scores.labels)), self.rows)
        return replace(scores, forced_errors=scores.forced_errors | relabelled)


NO_EDITS = EditedMistakes()
