"""What a certified classifier decides, and what its records say to a reader."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.evidence import Circumstances, ClassError, Statistics
from pacssl.bounds.scores import Predictions, Scores
from pacssl.bounds.tallies import Tally
from pacssl.settings.evaluation import CertificateSettings

_RETRY = "Each value that you try on these images spends δ again, so divide δ by their number."
Issued = Mapping[str, Certificate] | Iterable[Certificate]
_STEPS = 50


def by_quantity(certificates: Issued) -> dict[str, Certificate]:
    listed = certificates.values() if isinstance(certificates, Mapping) else certificates
    return {certificate.quantity: certificate for certificate in listed}


@dataclass(frozen=True)
class Decisions:
    """The certified thresholds. `chances` are softmax outputs, a row for each image."""

    least_confidence: float | None = None
    least_chance: float | None = None

    @classmethod
    def of(cls, certificates: Issued) -> Self:
        found = {k: c.statistics.get("threshold") for k, c in by_quantity(certificates).items()}
        return cls(found.get("holdout.answered_error"), found.get("holdout.set_miss"))

    def abstains(self, chances: np.ndarray) -> np.ndarray:
        """Never, if no threshold is certified."""
        return np.asarray(np.asarray(chances, float).max(axis=-1) < (self.least_confidence or 0))

    def sets(self, chances: np.ndarray) -> np.ndarray:
        """Which classes each image's set holds: none, if no sets are certified."""
        least = math.inf if self.least_chance is None else self.least_chance
        return np.asarray(chances, float) >= least


@dataclass(frozen=True)
class Sample:
    """The images that a bound counts, and the tallies that they give."""

    chances: np.ndarray
    labels: np.ndarray
    wrong: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, scores: Scores, about: Circumstances) -> Self:
        rows = np.flatnonzero(scores.counted)
        chances, labels = scores.chances[rows], scores.labels[rows]
        if not np.isfinite(chances).all():
            raise ValueError("The classifier's scores are not finite.")
        units = scores.groups[rows] if about.population.unit == "group" else rows
        return cls(chances, labels, scores.logits[rows].argmax(axis=1) != labels, units)

    @cached_property
    def confidences(self) -> np.ndarray:
        """As a column."""
        return np.asarray(self.chances.max(axis=1, keepdims=True))

    @cached_property
    def truths(self) -> np.ndarray:
        """The chance that each image's own class was given."""
        return np.asarray(self.chances[np.arange(len(self.labels)), self.labels])

    def thresholds(self) -> list[float]:
        """From strict to 0, in steps that each answer an equal share more of these images."""
        ranked = np.sort(self.confidences[:, 0])
        steps = ranked[np.arange(1, _STEPS) * len(ranked) // _STEPS] if len(ranked) else ranked
        return sorted({0.0, *map(float, steps)}, reverse=True)

    def errors(self, label: int | None = None) -> Tally:
        rows = slice(None) if label is None else self.labels == label
        return Tally.of(self.units[rows], self.wrong[rows])

    def answers(self, threshold: float) -> Tally:
        silent = Decisions(threshold).abstains(self.confidences)
        return Tally.of(self.units, self.wrong & ~silent, silent)

    def abstentions(self, threshold: float) -> Tally:
        return Tally.of(self.units, Decisions(threshold).abstains(self.confidences))

    def misses(self, threshold: float) -> Tally:
        return Tally.of(self.units, ~Decisions(least_chance=threshold).sets(self.truths))


def class_errors(certificate: Certificate) -> list[ClassError]:
    """The rows of `holdout.class_error`, in the order of the classes."""
    return Statistics.model_validate(certificate.statistics).classes


def fewest_units(limit: float, delta: float) -> int:
    """So many, all answered and without a fault, just certify a rate of `limit`."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def shortfalls(
    certificates: Issued,
    predictions: Predictions,
    about: Circumstances,
    settings: CertificateSettings,
) -> list[str]:
    """What was asked and could not be certified. The units that it would take are forecasts."""
    decisions = Decisions.of(certificates := by_quantity(certificates))
    if not (record := certificates.get("holdout.class_error")):
        return []
    delta = Statistics.model_validate(record.statistics).share_of(record.delta)
    sample, noun, sentences = Sample.of(predictions.held_out, about), about.population.noun, []
    if (limit := settings.max_error) and decisions.least_confidence is None:
        growth = max(sample.answers(threshold).growth(limit) for threshold in sample.thresholds())
        remedy = "Even the most confident answers do not show so low an error: allow a larger one."
        if growth > 0:  # twice the break-even, which would pass only half of the time
            needed = float(f"{2 * max(record.n, -math.log(delta) / growth):.2g}")
            remedy = f"It would take about {needed:,.0f} certifying {noun}s, or a larger error."
        sentences.append(
            f"No threshold certifies an error of at most {100 * limit:g}% among the answers on "
            f"{record.n:,} {noun}s, so the classifier never abstains. {remedy} {_RETRY}"
        )
    if (coverage := settings.coverage) and not decisions.least_chance:
        needed = float(f"{2 * max(record.n, fewest_units(1 - coverage, delta)):.2g}")
        sentences.append(
            f"To cover {100 * coverage:g}% on the evidence of {record.n:,} {noun}s, each "
            f"prediction set holds all classes. Smaller sets would take about {needed:,.0f} "
            f"certifying {noun}s, or a lower coverage. {_RETRY}"
        )
    return sentences
