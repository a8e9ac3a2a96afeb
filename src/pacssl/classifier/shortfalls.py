"""What was asked of a classifier and could not be certified. The numbers of units are forecasts."""

import math

import numpy as np

from pacssl.certificates.reading import Issued, by_quantity, request
from pacssl.classifier.calibration import fewest_units, promise
from pacssl.classifier.decisions import Sample
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.scores import Predictions

_RETRY = "Another value is another try on these images, and costs δ."
_LEAST = math.ulp(0.0)


def shortfalls(certificates: Issued, predictions: Predictions) -> list[str]:
    if not (asked := request(given := by_quantity(certificates))):
        return []
    sample, noun = Sample.of(predictions.held_out, asked.about), asked.about.population.noun
    delta, sentences = asked.share_of(given["holdout.top1_error"].delta), []

    def remedy(tallies: list[Tally], limit: float, other: str, things: str = f"{noun}s") -> str:
        """Twice the break-even, which would pass only half of the time."""
        growth, units = max(promise(tally, limit) for tally in tallies), tallies[0].units
        if units and growth <= 0:
            return f"More {things} would not help, at the rate that these show: ask for {other}."
        needed = -math.log(delta) / growth if units else fewest_units(limit, delta)
        rounded = float(f"{2 * max(units, needed):.2g}")
        return f"It would take about {rounded:,.0f} certifying {things}, or {other}."

    if (limit := asked.max_error) and "holdout.answered_error" not in given:
        tallies = [sample.answers(threshold) for threshold in sample.thresholds()]
        sentences.append(
            f"No threshold certifies an error of at most {100 * limit:g}% among the answers, so "
            f"the classifier abstains on every image. {remedy(tallies, limit, 'a larger error')}"
        )
    if (coverage := asked.coverage) and "holdout.set_miss" not in given:
        sentences.append(
            f"No prediction sets are certified to cover {100 * coverage:g}%, however large. "
            f"{_zeros(sample.truths, 'their own class')}"
            f"{remedy([sample.misses(_LEAST)], 1 - coverage, 'a lower coverage')}"
        )
    if (sensitivity := asked.sensitivity) and "holdout.miss_rate" not in given:
        missed = sample.missed_positives(negative := asked.negative_column or 0, _LEAST)
        zeros = _zeros(sample.positivities(negative)[sample.labels != negative], "being positive")
        advice = remedy([missed], 1 - sensitivity, "a lower sensitivity", f"positive {noun}s")
        sentences.append(
            f"No threshold certifies a sensitivity of {100 * sensitivity:g}%, so the classifier "
            f"calls every image positive. {zeros}{advice}"
        )
    return [f"{sentence} {_RETRY}" for sentence in sentences]


def _zeros(probabilities: np.ndarray, event: str) -> str:
    """A sentence on the images that no threshold above 0 can include, if there are any."""
    if not (count := np.count_nonzero(probabilities == 0)):
        return ""
    return (
        f"For {count:,} of {len(probabilities):,} images, the probability of {event} is exactly 0, "
        "which no threshold includes. If the probabilities were rounded, give all their digits. "
    )
