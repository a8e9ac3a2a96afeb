"""`Scores` and `Predictions`: a fixed classifier's outputs, as NumPy arrays.

All claims about a classifier are computed from these, so certifying one needs no torch.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np


def labels_among(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Return each name's index in `classes`, or −1 for a name that is not among them."""
    columns = {name: column for column, name in enumerate(classes)}
    return np.array([columns.get(name, -1) for name in names], np.int64)


@dataclass(frozen=True)
class Scores:
    """A classifier's logits on one split, with the true labels. Each array has a row per image."""

    logits: np.ndarray
    """One column for each class that the classifier knows."""
    labels: np.ndarray
    """The true class's column. An image whose label is no column's index is always an error."""
    groups: np.ndarray
    """The number of the independent unit that the image belongs to."""
    counted: np.ndarray
    """Whether bounds count the image: all images of a named group, else one image of each unit."""
    forced_errors: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """Whether the image counts against every claim, whatever the classifier predicts.

    These are images that leaked into the prior split, and edited mistakes. By default, none.
    """

    def __post_init__(self) -> None:
        if self.forced_errors is None or not len(self.forced_errors):
            object.__setattr__(self, "forced_errors", np.zeros(len(self.labels), bool))

    @property
    def without_forced_errors(self) -> "Scores":
        """The scores without that penalty, which guards a bound but is no evidence against it."""
        return replace(self, forced_errors=np.zeros(0, bool))

    @property
    def probabilities(self) -> np.ndarray:
        """The softmax in float64. It is computed in place, since there may be millions of rows."""
        values = self.logits.astype(np.float64)
        values -= np.take_along_axis(values, self.predicted[:, None], axis=1)
        np.exp(values, out=values)
        return np.divide(values, values.sum(axis=1, keepdims=True), out=values)

    @property
    def predicted(self) -> np.ndarray:
        """The column of each image's predicted class."""
        return np.asarray(self.logits.argmax(axis=1))

    @property
    def wrong(self) -> np.ndarray:
        """Whether each image counts as a top-1 error."""
        return np.asarray((self.predicted != self.labels) | self.forced_errors)

    @property
    def digest(self) -> str:
        """A short checksum of all arrays."""
        hashed = hashlib.sha256()
        for array in vars(self).values():
            hashed.update(array.ravel().data)
        return hashed.hexdigest()[:16]

    def worst_mistakes(self, count: int) -> np.ndarray:
        """Return the rows of the `count` most confident errors, the most confident first."""
        wrong = np.flatnonzero(self.predicted != self.labels)
        confidences = self.probabilities[wrong].max(axis=1)
        return wrong[np.argsort(-confidences, kind="stable")[:count]]


@dataclass(frozen=True, kw_only=True)
class TopScores(Scores):
    """The scores of a classifier that gives only its predicted class. `logits` has no columns."""

    top_class: np.ndarray
    confidence: np.ndarray
    """The probability of the predicted class, or 1 if the classifier states none."""

    @property
    def probabilities(self) -> np.ndarray:
        """A single column, with the probability of the predicted class."""
        return self.confidence[:, None]

    @property
    def predicted(self) -> np.ndarray:
        return self.top_class


@dataclass(frozen=True)
class Candidate:
    """One kind of probe that the classifier was chosen among, and its validation error."""

    name: str
    error: float
    chosen: bool


@dataclass(frozen=True)
class Predictions:
    """A classifier's scores on every split, and what the model card and the alarms need of it."""

    held_out: Scores
    """On the certificate split."""
    validation: Scores
    """On units of the prior split, by a probe that was fitted without them."""
    mistakes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The rows of `validation` to show. Showing those of `held_out` would invite relabelling."""
    pictures: np.ndarray = field(default_factory=lambda: np.zeros((0, 1, 1, 1), np.uint8))
    """Thumbnails of the `mistakes`: (n, height, width, channels). Empty for stored embeddings."""
    mistaken_files: list[str] = field(default_factory=list)
    distances: np.ndarray | None = None
    """From each row of `held_out` to the nearest image that the probe was fitted on."""
    compared: list[Candidate] = field(default_factory=list)
    test: Scores | None = None
