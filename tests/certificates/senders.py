"""A finite population of senders with their photos and a classifier's logits. Risks are exact."""

from dataclasses import dataclass
from functools import cache
from typing import get_args

import numpy as np
from scipy.special import softmax

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.quantities import ClassifierMetric
from pacssl.evaluation.scores import Predictions, Scores

CLASSES = [f"class {label}" for label in range(10)]
ASKED = {"max_error": 0.15, "coverage": 0.9, "negative": CLASSES[0], "sensitivity": 0.9}
NAMES = [f"holdout.{name}" for name in get_args(ClassifierMetric)]


@dataclass(frozen=True)
class Senders:
    logits: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray

    @property
    def context(self):
        named = Population(unit="group", grouped_by="sender")
        return ClaimContext(population=named) if self.sizes.max() > 1 else ClaimContext()

    @property
    def groups(self):
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def draw(self, random, count):
        chosen = random.integers(len(self.sizes), size=count)
        sizes = self.sizes[chosen]
        rows = np.arange(sizes.sum()) + (self.sizes.cumsum()[chosen] - sizes.cumsum()).repeat(sizes)
        groups = np.arange(count).repeat(sizes)
        return Scores(self.logits[rows], self.labels[rows], groups, np.ones(len(rows), bool))

    def predictions(self, seed, count, validation=30):
        random = np.random.default_rng(seed)
        return Predictions(self.draw(random, count), self.draw(random, validation))


@cache
def senders(size=13, skill=2.5, variety=0.5, count=3000, lean=0.0):
    """Return groups of unequal sizes, which differ in difficulty and in their usual classes.

    With a `lean` towards the negative class, a sensitivity needs a threshold below one half.
    """
    random = np.random.default_rng(0)
    sizes = random.geometric(1 / size, count)
    groups = np.arange(count).repeat(sizes)
    labels = (random.integers(10, size=count)[groups] + random.geometric(0.3, len(groups))) % 10
    logits = random.normal(size=(len(groups), 10))
    logits[np.arange(len(groups)), labels] += random.normal(skill, variety, count)[groups]
    logits[:, 0] += lean
    return Senders(2 * logits, labels, sizes)


class Risks:
    """A population's exact risks, computed without the package's thresholds or tallies."""

    def __init__(self, population):
        self.groups, self.labels = population.groups, population.labels
        self.weights = 1 / population.sizes[self.groups] / len(population.sizes)
        probabilities = softmax(population.logits, axis=1)
        self.confidence, self.wrong = (
            probabilities.max(axis=1),
            probabilities.argmax(axis=1) != self.labels,
        )
        self.truth = probabilities[np.arange(len(probabilities)), self.labels]
        self.positivity = 1 - probabilities[:, 0]
        self.classes = np.array([self._among(self.labels == c, self.wrong) for c in range(10)])
        self.top1_error = self.weights @ self.wrong

    def _among(self, rows, errors):
        images = np.bincount(self.groups[rows])
        return np.mean(
            np.bincount(self.groups[rows], errors[rows])[images > 0] / images[images > 0]
        )

    def miss_rate(self, threshold):
        return self._among(self.labels != 0, self.positivity < threshold)

    def false_alarm(self, threshold):
        return self._among(self.labels == 0, self.positivity >= threshold)

    def broken(self, record):
        """Whether the claim is false. Class 0 is the negative one."""
        name, statistics = record.quantity.partition(".")[2], record.statistics
        if name == "class_error":
            return any([row["bound"] for row in statistics["classes"]] < self.classes)
        risk = getattr(self, name)
        return record.bound < (risk if name == "top1_error" else risk(statistics["threshold"]))

    def abstention(self, threshold):
        return self.weights @ (self.confidence < threshold)

    def answered_error(self, threshold):
        answered = self.weights * (self.confidence >= threshold)
        return answered @ self.wrong / answered.sum()

    def set_miss(self, threshold):
        return self.weights @ (self.truth < threshold)


def issued(predictions, context, candidates=1, classes=CLASSES, attempt=None, **settings):
    """Certify the classifier with these predictions."""
    model = EvaluatedModel(
        context=context, predictions=predictions, classes=classes, candidates=candidates
    )
    return certify(model, CertificateSettings(**settings), attempt)
