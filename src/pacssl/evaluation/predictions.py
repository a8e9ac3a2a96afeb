"""A fixed classifier on features: fit it on the prior split, and score the other splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from pacssl.evaluation.distances import nearest_distances, reference
from pacssl.evaluation.old_probe_selection import Classifier, fit_classifier, fitted_rows, logits_of
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.scores import Candidate, Predictions, Scores
from pacssl.evaluation.units import Units

_MISTAKES, _PICTURE_SIDE, _ROWS_AT_ONCE = 24, 96, 4096


@dataclass(frozen=True)
class Labelled:
    """A split as a classifier meets it."""

    features: Callable[[np.ndarray], np.ndarray]
    """Of the clean images of these rows."""
    labels: np.ndarray
    faults: np.ndarray
    units: Units
    whole_groups: bool
    """Count all images of a unit, rather than one of its copies."""
    seed: int

    def scores(self, rows: np.ndarray, logits: np.ndarray) -> Scores:
        groups = self.units.edges.searchsorted(rows, "right") - 1
        counted = np.isin(rows, self.units.counted(self.whole_groups, self.seed))
        labels = np.where(self.labels[rows] < logits.shape[1], self.labels[rows], -1)
        return Scores(logits, labels, groups, counted, self.faults[rows])


def fit_alone(prior: Labelled, classes: list[str]) -> Pilot:
    """The pilot of a classifier that is certified without a loss."""
    rows = fitted_rows(prior.units, prior.seed)
    features = prior.features(rows)
    classifier = fit_classifier(features, prior.labels[rows], prior.units, rows, len(classes))
    return pilot_with(classifier, prior, rows, features, classes)


def pilot_with(
    classifier: Classifier,
    prior: Labelled,
    rows: np.ndarray,
    features: np.ndarray,
    classes: list[str],
) -> Pilot:
    """`classifier` was fitted on the `features` of these `rows`."""
    tried = rows[-len(classifier.logits) :]
    return Pilot(
        classes=classes,
        probes={"top1_error": classifier.probe},
        trial=prior.scores(tried, classifier.logits),
        trial_rows=tried,
        compared=[
            Candidate(name=name, error=error, chosen=name == classifier.name)
            for name, error in classifier.errors.items()
        ],
        fitted=reference(features),
    )


class Scorer:
    """Notes what the classifier says of the rows that a measurement reads: none is run twice."""

    def __init__(self, pilot: Pilot, split: Labelled) -> None:
        self._pilot, self._split, count = pilot, split, len(split.labels)
        self._logits = np.zeros((count, len(pilot.classes)), np.float32)
        self._distances, self._seen = np.zeros(count, np.float32), np.zeros(count, bool)

    def note(self, rows: np.ndarray, features: np.ndarray) -> None:
        self._logits[rows] = logits_of(self._pilot.probes["top1_error"], features)
        self._seen[rows] = True
        if self._pilot.fitted is not None:
            self._distances[rows] = nearest_distances(features, self._pilot.fitted)

    def finish(self) -> tuple[Scores, np.ndarray]:
        """The scores of all rows, and their distances to the fitted images."""
        rows = self._split.units.rows
        left = rows[~self._seen[rows]]
        for start in range(0, len(left), _ROWS_AT_ONCE):
            part = left[start : start + _ROWS_AT_ONCE]
            self.note(part, self._split.features(part))
        return self._split.scores(rows, self._logits[rows]), self._distances[rows]


def predictions_of(pilot: Pilot, held_out: Scorer, test: Scorer | None = None) -> Predictions:
    assert pilot.trial
    scores, distances = held_out.finish()
    tested = test.finish()[0] if test else None
    return Predictions(
        scores, pilot.trial, distances=distances, compared=pilot.compared, test=tested
    )


def with_mistakes(
    predictions: Predictions, pilot: Pilot, names: Sequence[str], images: np.ndarray | None
) -> Predictions:
    """The trial's worst, since those of the certificate split would invite relabelling it.

    `names` and `images` begin with the prior split's.
    """
    assert pilot.trial_rows is not None
    worst = predictions.trial.worst_mistakes(_MISTAKES)
    rows = pilot.trial_rows[worst]
    shown = replace(predictions, mistakes=worst, mistaken_files=[names[row] for row in rows])
    if images is None or not len(rows):
        return shown
    return replace(shown, pictures=np.array([_small(images[row]) for row in rows]))


def _small(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels.squeeze())
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    return np.atleast_3d(np.asarray(image))
