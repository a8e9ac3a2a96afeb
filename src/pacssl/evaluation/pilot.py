"""The `Pilot`, which is all that is fixed before a certificate sees its split, and its classifier.

The classifier is applied here, without torch. `probe_fitting.fit_classifier` makes the pilot of a
classifier alone, and `tuning.fit_pilot` one that can certify a loss too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from pacssl.evaluation.moments import Centre
from pacssl.evaluation.sample import MAX_REFERENCE_ROWS, Sample
from pacssl.evaluation.scores import Candidate, Predictions, Scores
from pacssl.utils.errors import DivergenceError

_SHOWN_MISTAKES = 24
_THUMBNAIL_SIZE = (96, 96)
_SCORED_AT_ONCE = 4096
_COMPARED_AT_ONCE = 1024
_MAX_REFERENCE_VALUES = 2**21


@dataclass(frozen=True)
class Pilot:
    """What was learnt for use in the bounds. From the prior split, it costs no δ."""

    centres: dict[int, dict[str, Centre]] = field(default_factory=dict)
    """Guesses of each term's mean and variance, by the number of passes that a term averages."""
    pivot: float | None = None
    """The pivot of a loss that has one, such as SimCLR's mean denominator."""
    classes: list[str] = field(default_factory=list)
    probes: dict[str, np.ndarray] = field(default_factory=dict)
    """Linear maps, by the name of the term that uses each. `top1_error` has the classifier."""
    validation: Scores | None = None
    """Scores of units of the prior split, each by a classifier that was fitted without it."""
    validation_rows: np.ndarray | None = None
    """The rows of the prior split that `validation` has."""
    candidates: list[Candidate] = field(default_factory=list)
    reference_features: np.ndarray | None = None
    """Unit-length features of some of the fitted images, for `nearest_distances`."""
    in_sample: bool = False
    """Whether it was fitted on the certifying sample instead, by `tuning.fit_pilot_in_sample`."""

    def centres_for(self, repeats: int) -> dict[str, Centre]:
        """Return the centres that were fitted for the nearest number of averaged passes."""
        return self.centres[min(self.centres, key=lambda fitted: abs(fitted - repeats))]


def probe_logits(probe: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Apply a probe of shape (width + 1, classes), whose last row is the bias."""
    check_finite(features)
    return features @ probe[:-1] + probe[-1]


def check_finite(*outputs: np.ndarray) -> None:
    """Raise a `DivergenceError` if an encoder's outputs hold NaN or infinity."""
    if not all(np.isfinite(part).all() for part in outputs):
        raise DivergenceError(
            "The encoder gave features that are not finite for some images, such as blank ones. "
            "Repair it: a certificate without these images would not cover them."
        )


def predict(pilot: Pilot, held_out: Sample, test: Sample | None = None) -> Predictions:
    """Apply the pilot's classifier to the features of the certificate split and a test split."""
    return Scorer(pilot, held_out).predictions(Scorer(pilot, test) if test else None)


class Scorer:
    """Collects the classifier's outputs on one sample.

    A measurement adds the features that it computes anyway, so that no image is encoded twice.
    """

    def __init__(self, pilot: Pilot, sample: Sample) -> None:
        count = len(sample.labels)
        self._pilot, self._sample = pilot, sample
        self._logits = np.zeros((count, len(pilot.classes)), np.float32)
        self._distances = np.zeros(count, np.float32)
        self._scored = np.zeros(count, bool)

    def add(self, rows: np.ndarray, features: np.ndarray) -> None:
        """Classify these rows, given their features."""
        self._logits[rows] = probe_logits(self._pilot.probes["top1_error"], features)
        self._scored[rows] = True
        if self._pilot.reference_features is not None:
            self._distances[rows] = nearest_distances(features, self._pilot.reference_features)

    def scores(self) -> Scores:
        """Classify the rows that were never added, and return the scores of all rows."""
        assert self._sample.features
        missing = np.flatnonzero(~self._scored)
        for start in range(0, len(missing), _SCORED_AT_ONCE):
            rows = missing[start : start + _SCORED_AT_ONCE]
            self.add(rows, self._sample.features(rows))
        return self._sample.scores(self._sample.units.rows, self._logits)

    def predictions(self, test: "Scorer | None" = None) -> Predictions:
        """Return all that a classifier's certificates need, with this as the certificate split."""
        assert self._pilot.validation
        return Predictions(
            self.scores(),
            self._pilot.validation,
            distances=self._distances,
            compared=self._pilot.candidates,
            test=test.scores() if test else None,
        )


def with_mistakes(
    predictions: Predictions, pilot: Pilot, names: Sequence[str], images: np.ndarray | None
) -> Predictions:
    """Add the most confident mistakes in validation, with their names and thumbnails.

    `names` and `images` must begin with the rows of the prior split.
    """
    assert pilot.validation and pilot.validation_rows is not None
    worst = pilot.validation.worst_mistakes(_SHOWN_MISTAKES)
    rows = pilot.validation_rows[worst]
    named = replace(predictions, mistakes=worst, mistaken_files=[names[row] for row in rows])
    if images is None or not len(rows):
        return named
    return replace(named, pictures=np.array([_thumbnail(images[row]) for row in rows]))


def reference_features(features: np.ndarray) -> np.ndarray:
    """Return an evenly spaced subsample of the features, at unit length and in float16."""
    most = min(MAX_REFERENCE_ROWS, max(_MAX_REFERENCE_VALUES // features.shape[1], 256))
    step = math.ceil(len(features) / most)
    return _unit_length(features[::step]).astype(np.float16)


def nearest_distances(features: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each row's cosine distance to the nearest of the `reference_features`.

    It says how unlike the fitted images an image is. `pacssl monitor` compares new images by it.
    """
    columns = reference.astype(np.float32).T
    parts = np.split(features, range(_COMPARED_AT_ONCE, len(features), _COMPARED_AT_ONCE))
    return 1 - np.concatenate([(_unit_length(part) @ columns).max(1) for part in parts])


def _unit_length(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels.squeeze())
    image.thumbnail(_THUMBNAIL_SIZE)
    return np.atleast_3d(np.asarray(image))
