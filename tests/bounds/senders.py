"""A finite population of senders with their photos and a classifier's logits. Risks are exact."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import softmax

from pacssl.bounds.claims import Measured, certify
from pacssl.bounds.evidence import Circumstances, Observed
from pacssl.bounds.moments import Centre, Moments
from pacssl.bounds.scores import Predictions, Scores
from pacssl.population import Population
from pacssl.settings.evaluation import CertificateSettings
from pacssl.settings.loss import LossSettings

CLASSES = [f"class {label}" for label in range(10)]


@dataclass(frozen=True)
class Senders:
    logits: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray

    @property
    def about(self):
        named = Population(unit="group", grouped_by="sender")
        return Circumstances(population=named) if self.sizes.max() > 1 else Circumstances()

    @property
    def groups(self):
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def draw(self, random, count):
        chosen = random.integers(len(self.sizes), size=count)
        sizes = self.sizes[chosen]
        rows = np.arange(sizes.sum()) + (self.sizes.cumsum()[chosen] - sizes.cumsum()).repeat(sizes)
        groups = np.arange(count).repeat(sizes)
        return Scores(self.logits[rows], self.labels[rows], groups, np.ones(len(rows), bool))

    def predictions(self, seed, count, trial=30):
        random = np.random.default_rng(seed)
        return Predictions(self.draw(random, count), self.draw(random, trial), None, None)


@cache
def senders(size=13, skill=2.5, variety=0.5, count=3000):
    """Of unequal sizes. Each has a skill of its own, and mostly sends a few of the classes."""
    random = np.random.default_rng(0)
    sizes = random.geometric(1 / size, count)
    groups = np.arange(count).repeat(sizes)
    labels = (random.integers(10, size=count)[groups] + random.geometric(0.3, len(groups))) % 10
    logits = random.normal(size=(len(groups), 10))
    logits[np.arange(len(groups)), labels] += random.normal(skill, variety, count)[groups]
    return Senders(2 * logits, labels, sizes)


class Risks:
    """Written without the package's thresholds or tallies."""

    def __init__(self, population):
        self.groups, self.labels = population.groups, population.labels
        self.weights = 1 / population.sizes[self.groups] / len(population.sizes)
        chances = softmax(population.logits, axis=1)
        self.confidence, self.wrong = chances.max(axis=1), chances.argmax(axis=1) != self.labels
        self.truth = chances[np.arange(len(chances)), self.labels]
        self.classes = np.array([self._of_class(label) for label in range(len(CLASSES))])

    def _of_class(self, label):
        groups, wrong = self.groups[self.labels == label], self.wrong[self.labels == label]
        images = np.bincount(groups)
        return np.mean(np.bincount(groups, wrong)[images > 0] / images[images > 0])

    def abstention(self, threshold):
        return self.weights @ (self.confidence < threshold)

    def answered_error(self, threshold):
        answered = self.weights * (self.confidence >= threshold)
        return answered @ self.wrong / answered.sum()

    def set_miss(self, threshold):
        return self.weights @ (self.truth < threshold)


def measured(scores):
    """As the measurement would find the top-1 error."""
    groups, wrong = scores.groups[scores.counted], scores.logits.argmax(axis=1) != scores.labels
    _, unit, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    errors, centre = (
        np.bincount(unit, wrong[scores.counted]) / sizes,
        Centre(mean=0.2, variance=0.04),
    )
    n, spread = len(errors), np.mean((errors - centre.mean) ** 2)
    term = Moments(low=0, high=1, size=n, order=1, centre=centre, mean=errors.mean(), spread=spread)
    observed = Observed(
        loss=LossSettings(name="vicreg", beta=1, lam=3),
        dim=4,
        batch_size=10,
        measured_batch=n,
        terms={"top1_error": term},
    )
    return Measured(family="holdout", n=n, observed=observed)


def issued(predictions, about, candidates=1, classes=CLASSES, **settings):
    predictors, asked = [measured(predictions.held_out)], CertificateSettings(**settings)
    found = certify(predictors, about, asked, candidates, {"holdout": {}}, predictions, classes)
    return {certificate.quantity: certificate for certificate in found}
