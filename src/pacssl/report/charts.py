"""The card's curves. The browser draws them, so that they fit any screen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.classifier import Sample
from pacssl.quantities import curve_labels
from pacssl.report.statements import measured_error

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    """Each point is a place across, from 0 to 1, and an error."""

    across: str
    up: str
    ticks: list[tuple[float, str]]
    measured: Points
    certified: Points

    @property
    def levels(self) -> list[float]:
        """Round errors from 0 to just above the highest point."""
        highest = max(error for _, error in self.measured + self.certified)
        step = next(s for s in (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2) if highest <= 5 * s)
        return [step * level for level in range(max(1, math.ceil(highest / step)) + 1)]

    @staticmethod
    def roomy(places: list[tuple[float, Any]]) -> list[tuple[float, Any]]:
        """Those whose texts fit side by side on a phone. Later ones come first."""
        kept: list[tuple[float, Any]] = []
        for place in reversed(places):
            kept += [place] * all(abs(place[0] - x) > 0.2 for x, _ in kept)
        return kept

    def placed(self, points: Points) -> Points:
        """In percent of the plot, from its upper left."""
        return [(round(100 * x, 2), round(100 - 100 * y / self.levels[-1], 2)) for x, y in points]


def answers_chart(certificates: Mapping[str, Certificate], sample: Sample) -> Chart:
    tallies = [sample.answers(threshold) for threshold in sample.thresholds()]
    measured = [(t.answered / t.units, t.faults / t.answered) for t in tallies if t.answered]
    certified = [(1.0, certificates["holdout.top1_error"].bound)]
    if answered := certificates.get("holdout.answered_error"):
        certified.append((1 - certificates["holdout.abstention"].bound, answered.bound))
    ticks = [(quarter / 4, f"{25 * quarter}%") for quarter in range(5)]
    return Chart("share answered", "error among answers", ticks, measured, certified)


def labels_chart(certificates: Mapping[str, Certificate]) -> Chart | None:
    counts = ((curve_labels(name.removeprefix("holdout.")), c) for name, c in certificates.items())
    curve = {count: record for count, record in counts if count}
    if len(curve) < 2:
        return None
    least, span = min(curve), math.log(max(curve) / min(curve))
    places = {count: math.log(count / least) / span for count in sorted(curve)}
    return Chart(
        "labels that fit the classifier",
        "top-1 error",
        [(x, f"{count:,}") for count, x in places.items()],
        [(x, measured_error(curve[count])) for count, x in places.items()],
        [(x, curve[count].bound) for count, x in places.items()],
    )
