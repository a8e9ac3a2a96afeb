"""Whether a classifier's claims still hold on new units. No alarm proves nothing."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pacssl.certificates.reading import Issued, by_quantity, circumstances, counts
from pacssl.classifier.decisions import Sample
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES
from pacssl.evaluation.scores import Predictions, Scores

_ODDS_RATIOS = np.array([1.5, 2.0, 4.0, 16.0])
_FALSE_SHIFTS = 0.01
_MOST_COMPARED = 2000
_ROUNDING = 1e-4  # of a cosine distance, between batches or machines


@dataclass(frozen=True)
class Check:
    quantity: str
    bound: float
    measured: float | None
    units: int
    alarm: bool
    name: str | None = None
    """For `class_error`, the class that speaks most against its bound."""


@dataclass(frozen=True)
class Checked:
    units: int
    error: float | None
    alarm: bool
    rate: float
    """While the claims hold, the chance that any of them ever raises an alarm is at most this."""
    claims: list[Check]


@dataclass(frozen=True)
class Likeness:
    units: int
    p_value: float
    alarm: bool
    rate: float = _FALSE_SHIFTS
    """The chance of an alarm on one batch of units from the certified source."""


def log_evidence(tally: Tally, bound: float) -> float:
    """Against a rate of at most `bound`: the log of the mean over λ of Π (1 + λ·(X − bound)).

    While the bound holds, that is a supermartingale in the units, so by Ville's inequality it ever
    reaches 1/α with probability at most α. Each λ is the best for coins of larger odds.
    """
    excesses, units = tally.excesses(bound)
    stakes = (_ODDS_RATIOS - 1) / (1 - bound + _ODDS_RATIOS * bound)
    return float(logsumexp(np.log1p(np.outer(stakes, excesses)) @ units, b=1 / len(stakes)))


def check_claims(certificates: Issued, scores: Scores) -> Checked:
    """On new labelled units. Top-1 error has half of the rate, and the other claims share half."""
    top1 = (given := by_quantity(certificates))["holdout.top1_error"]
    about = circumstances(top1)
    if len(np.unique(scores.groups[scores.counted])) < scores.counted.sum():
        # Whatever was certified, images that came together are one draw.
        grouped = about.population.model_copy(update={"unit": "group"})
        about = about.model_copy(update={"population": grouped})
    sample = Sample.of(scores.unmarked, about)
    others = [given[key] for name in CLASSIFIER_QUANTITIES if (key := f"holdout.{name}") in given]
    checks = []
    for record in (top1, *others):
        rows = sample.against(counts(record), record.bound)
        evidence = [log_evidence(tally, bound) for _, tally, bound in rows]
        rate = top1.delta / 2 / (1 if record is top1 else len(others))
        # A mean of supermartingales is one too.
        alarm = bool(logsumexp(evidence, b=1 / len(rows)) >= -np.log(rate))
        seen = np.where([tally.units > 0 for _, tally, _ in rows], evidence, -np.inf)
        name, tally, bound = rows[int(np.argmax(seen))]
        checks.append(Check(record.quantity, bound, tally.rate, tally.units, alarm, name))
    alarm = any(check.alarm for check in checks)
    return Checked(checks[0].units, checks[0].measured, alarm, top1.delta, checks)


def check_likeness(predictions: Predictions, distances: np.ndarray, groups: np.ndarray) -> Likeness:
    """Whether new units lie farther from the fitted images than the certifying ones did.

    This is the one-sided rank test of Mann and Whitney, on one random image of each unit: a mean
    would vary less in a large unit than in a small one. It assumes that all units are independent.
    """
    from scipy.stats import mannwhitneyu  # slow to import, and `predict` seldom needs it

    if predictions.distances is None:
        raise ValueError("This run kept no distances.")
    known = _one_each(predictions.distances, predictions.held_out.groups)[:_MOST_COMPARED]
    # Ties are broken against the alarm, also where rounding has parted them.
    new = _one_each(distances, groups) - _ROUNDING
    ranks = np.concatenate([new, known]).argsort(kind="stable").argsort()
    p_value = mannwhitneyu(ranks[: len(new)], ranks[len(new) :], alternative="greater").pvalue
    return Likeness(len(new), float(p_value), bool(p_value <= _FALSE_SHIFTS))


def _one_each(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """By a hash of all the values, so that the same images give the same answer."""
    order = np.random.default_rng(zlib.crc32(values.tobytes())).permutation(len(values))
    return np.asarray(values[order[np.unique(groups[order], return_index=True)[1]]])
