"""The confusion matrices of a model card, which count a classifier's certified decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pacssl.classifier.decisions import Decisions
from pacssl.evaluation.scores import Scores

_MAX_CLASSES = 20  # the matrix must fit on the first page


@dataclass(frozen=True)
class ConfusionMatrix:
    """The numbers of images with each true class and each decision."""

    classes: list[str]
    decisions: list[str]
    """The columns: one for each of the `classes`, and then any for abstaining."""
    counts: list[list[int]]
    rule: str
    """A sentence that says how the classifier decides."""


def confusion_matrices(
    scores: Scores, classes: Sequence[str], decisions: Decisions
) -> list[ConfusionMatrix]:
    """Return a matrix for each certified threshold, or without any for the most probable class.

    Sensitivity and abstention are certified apart from each other, so each has its own matrix.
    """
    matrices = []
    if decisions.least_positive is not None:
        matrices.append(_positives_matrix(scores, classes, decisions))
    if decisions.least_confidence is not None or not matrices:
        matrices.append(_classes_matrix(scores, classes, decisions))
    return matrices


def _positives_matrix(
    scores: Scores, classes: Sequence[str], decisions: Decisions
) -> ConfusionMatrix:
    assert decisions.negative is not None
    negative = classes[decisions.negative]
    names = [negative, classes[1 - decisions.negative] if len(classes) == 2 else f"not {negative}"]
    called_positive = decisions.positive(scores.probabilities, scores.predicted)
    counts = _count(scores.labels != decisions.negative, called_positive, 2)
    threshold = f"{decisions.least_positive:.4g}"
    rule = f"An image is called “{names[1]}” if that has a probability of at least {threshold}."
    return ConfusionMatrix(names, names, counts.tolist(), rule)


def _classes_matrix(
    scores: Scores, classes: Sequence[str], decisions: Decisions
) -> ConfusionMatrix:
    """Only the most confused classes get a row of their own. The rest are merged as "(others)"."""
    unknown, predicted = len(classes), scores.predicted
    labels = np.where((scores.labels >= 0) & (scores.labels < unknown), scores.labels, unknown)
    abstains = decisions.abstains(scores.probabilities)

    wrong = (labels != predicted) & ~abstains
    involved = np.concatenate([labels[wrong], predicted[wrong]])
    confusions = np.bincount(involved, minlength=unknown)[:unknown]
    kept = np.sort(np.argsort(-confusions, kind="stable")[:_MAX_CLASSES])

    places = np.full(unknown + 1, len(kept))
    places[kept] = np.arange(len(kept))
    rows, columns = places[labels], places[predicted]
    names = [classes[index] for index in kept]
    if len(kept) in rows or len(kept) in columns[~abstains]:
        names.append("(others)")
    size = len(names)
    counts = _count(rows, np.where(abstains, size, columns), size + 1)[:size]
    if decisions.least_confidence is None:
        rule = "Each image gets its most probable class."
        return ConfusionMatrix(names, names, counts[:, :size].tolist(), rule)
    rule = "An image gets its most probable class, or no answer if that is not sure enough."
    return ConfusionMatrix(names, [*names, "(no answer)"], counts.tolist(), rule)


def _count(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """Return a square matrix with the number of images in each row and column."""
    places = size * rows.astype(int) + columns
    return np.bincount(places, minlength=size * size).reshape(size, size)
