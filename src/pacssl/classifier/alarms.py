"""Evidence against a classifier's claims: from a test split, and from new images in deployment.

A claim is about the source of the certificate split, and other images may have another source.
The absence of an alarm does not show that a claim holds. docs/certificates.md ("Evidence against a
claim") derives each test.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from pydantic import PositiveInt
from scipy.special import betainc, logsumexp, ndtr

from pacssl.classifier.decisions import ClassifierClaim
from pacssl.classifier.tallies import CountedRows, EditedMistakes, Tally
from pacssl.evaluation.moments import UnitInterval
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.utils.schema import Settings

Source = Literal["train", "val", "test"]
"""The splits that a data set may come with. Stored arrays number them in this order."""

_THREE_STANDARD_ERRORS = float(ndtr(-3))
_ODDS_RATIOS = np.array([1.5, 2.0, 4.0, 16.0])
_LIKENESS_ALARM_RATE = 0.01
_MOST_COMPARED = 2000  # certifying units, to keep the rank test quick
_DISTANCE_ROUNDING = 1e-4  # how far a cosine distance may differ between batches or machines


class SplitResult(Settings):
    """A claim's quantity as measured on the test split, or on a part of the certifying images."""

    value: UnitInterval
    units: PositiveInt
    refutes: bool
    """Whether the value lies three standard errors or more above the bound."""
    name: str | None = None
    """For `class_error`: the class with the most evidence against its bound."""
    source: Source | None = None
    """For certifying images: the split that they had in the data. None for the test split."""


def _recount(
    claim: ClassifierClaim, bound: float, rows: CountedRows
) -> list[tuple[str | None, Tally, float]]:
    """Count the errors of a claim in other rows, at the claim's threshold.

    For `class_error`, return each class's name, tally and bound. For any other claim, return one
    such triple, whose name is None.
    """
    threshold, negative = claim.threshold or 0.0, claim.negative_column or 0
    match claim.method:
        case "class_error":
            classes = enumerate(claim.classes)
            return [(row.name, rows.errors(label), row.bound) for label, row in classes]
        case "top1_error":
            tally = rows.errors()
        case "answered_error":
            tally = rows.answered_errors(threshold)
        case "abstention":
            tally = rows.abstentions(threshold)
        case "set_miss":
            tally = rows.set_misses(threshold)
        case "miss_rate":
            tally = rows.missed_positives(negative, threshold)
        case "false_alarm":
            tally = rows.false_alarms(negative, threshold)
    return [(None, tally, bound)]


def compare_with_bound(
    claim: ClassifierClaim, bound: float, rows: CountedRows
) -> SplitResult | None:
    """Measure a claim's quantity on `rows`, and test whether it exceeds the bound.

    The test is Gaffke's, in the opposite direction. For `class_error`, the classes share the
    probability of a false refutation. The result is None if no row bears on the claim.
    """
    counts = _recount(claim, bound, rows)
    ranked = []
    for name, tally, limit in counts:
        if (rate := tally.rate) is not None:
            p_value = tally.p_value_below(limit) if rate > limit else 1.0
            refutes = p_value <= _THREE_STANDARD_ERRORS / len(counts)
            result = SplitResult(value=rate, units=tally.units, refutes=refutes, name=name)
            ranked.append(((p_value, limit - rate), result))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def compare_error_with_bound(error: float, units: int, bound: float) -> SplitResult:
    """Test whether an error rate exceeds the bound, if only its mean over the units is known.

    It uses the binomial tail, since Bernoulli variables vary most among those in [0, 1].
    """
    errors = error * units
    p_value = float(betainc(errors, units - errors + 1, bound)) if error > bound else 1.0
    return SplitResult(value=error, units=units, refutes=p_value <= _THREE_STANDARD_ERRORS)


def rows_by_source(
    scores: Scores, splits: np.ndarray | None, edits: EditedMistakes, grouped: bool
) -> dict[Source, CountedRows]:
    """Divide the certifying rows by the split that each had in the data, if there are several.

    Edited mistakes count here too, or deleting them would hide a harder source.
    """
    if splits is None or len(present := np.unique(splits)) < 2:
        return {}
    scores, splits = edits.restore(scores.without_forced_errors), edits.restore_splits(splits)
    sources = {}
    for split in present.tolist():
        counted = splits == split
        if not grouped:  # one of a unit's copies stands for it
            rows = np.flatnonzero(counted)
            counted = np.zeros(len(splits), bool)
            counted[rows[np.unique(scores.groups[rows], return_index=True)[1]]] = True
        sources[get_args(Source)[split]] = CountedRows.of(replace(scores, counted=counted), grouped)
    return sources


def compare_sources_with_bound(
    claim: ClassifierClaim, bound: float, sources: Mapping[Source, CountedRows]
) -> list[SplitResult]:
    """Apply `compare_with_bound` to each source of `rows_by_source`."""
    results = []
    for source, rows in sources.items():
        if result := compare_with_bound(claim, bound, rows):
            # Nobody takes the claim to be about the training images, so they refute nothing.
            refutes = result.refutes and source != "train"
            results.append(result.model_copy(update={"source": source, "refutes": refutes}))
    return results


@dataclass(frozen=True)
class ClaimCheck:
    """One claim, checked on new labelled images."""

    quantity: str
    bound: float
    measured: float | None
    """The quantity's value on the new images. None if none of them bears on the claim."""
    units: int
    alarm: bool
    name: str | None = None
    """For `class_error`: the class with the most evidence against its bound."""


@dataclass(frozen=True)
class ClaimChecks:
    """All claims about a classifier, checked on new labelled images."""

    units: int
    error: float | None
    """The top-1 error on the new images."""
    alarm: bool
    rate: float
    """A bound on the probability that any claim ever raises an alarm, while all of them hold."""
    claims: list[ClaimCheck]


def log_evidence(tally: Tally, bound: float) -> float:
    """Return the log of the evidence that the true rate exceeds `bound`.

    The evidence is the mean over λ of Π (1 + λ·(X − bound)). While the bound holds, that is a
    supermartingale in the units, so by Ville's inequality it ever reaches 1/α with probability at
    most α. Each λ is the best bet on Bernoulli variables whose odds are a multiple of the bound's.
    """
    excesses, units = tally.excesses(bound)
    bets = (_ODDS_RATIOS - 1) / (1 - bound + _ODDS_RATIOS * bound)
    return float(logsumexp(np.log1p(np.outer(bets, excesses)) @ units, b=1 / len(bets)))


def monitor_bounds(
    claims: Sequence[tuple[ClassifierClaim, float]], scores: Scores, grouped: bool, rate: float
) -> ClaimChecks:
    """Check claims, each given with its bound, on the scores of new labelled images.

    The first claim must be the top-1 error. It has half of the `rate` of false alarms, and the
    other claims share the other half.
    """
    # Whatever was certified, new images that belong together are one draw.
    grouped = grouped or bool(len(np.unique(scores.groups[scores.counted])) < scores.counted.sum())
    rows = CountedRows.of(scores.without_forced_errors, grouped)
    top1 = _monitor_bound(*claims[0], rows, rate / 2)
    others = [_monitor_bound(*claim, rows, rate / 2 / (len(claims) - 1)) for claim in claims[1:]]
    alarm = any(check.alarm for check in (top1, *others))
    return ClaimChecks(top1.units, top1.measured, alarm, rate, [top1, *others])


def _monitor_bound(
    claim: ClassifierClaim, bound: float, rows: CountedRows, rate: float
) -> ClaimCheck:
    counts = _recount(claim, bound, rows)
    evidence = [log_evidence(tally, limit) for _, tally, limit in counts]
    # The classes' evidence is averaged, since a mean of supermartingales is one too.
    alarm = bool(logsumexp(evidence, b=1 / len(counts)) >= -np.log(rate))
    has_units = [tally.units > 0 for _, tally, _ in counts]
    name, tally, limit = counts[int(np.argmax(np.where(has_units, evidence, -np.inf)))]
    return ClaimCheck(f"holdout.{claim.method}", limit, tally.rate, tally.units, alarm, name)


@dataclass(frozen=True)
class Likeness:
    """The result of the test for whether new images look like the certifying ones."""

    units: int
    p_value: float
    alarm: bool
    rate: float = _LIKENESS_ALARM_RATE
    """The probability of an alarm on one batch of units from the certified source."""


def monitor_likeness(
    predictions: Predictions, distances: np.ndarray, groups: np.ndarray
) -> Likeness:
    """Test whether new units lie farther from the probe's training images than certifying ones.

    `distances` and `groups` have an entry for each new image; no labels are needed. This is the
    one-sided rank test of Mann and Whitney, which assumes that all units are independent. It takes
    one random image of each unit, since a mean would vary less in a large unit than in a small one.
    """
    from scipy.stats import mannwhitneyu  # slow to import, and `predict` seldom needs it

    if predictions.distances is None:
        raise ValueError("This run kept no distances.")
    known = _one_of_each_unit(predictions.distances, predictions.held_out.groups)[:_MOST_COMPARED]
    # Ties are broken against the alarm, also where rounding has parted them.
    new = _one_of_each_unit(distances, groups) - _DISTANCE_ROUNDING
    ranks = np.concatenate([new, known]).argsort(kind="stable").argsort()
    p_value = mannwhitneyu(ranks[: len(new)], ranks[len(new) :], alternative="greater").pvalue
    return Likeness(len(new), float(p_value), bool(p_value <= _LIKENESS_ALARM_RATE))


def _one_of_each_unit(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pick at random, with the values' hash as the seed, so the same images give the same pick."""
    order = np.random.default_rng(zlib.crc32(values.tobytes())).permutation(len(values))
    return np.asarray(values[order[np.unique(groups[order], return_index=True)[1]]])
