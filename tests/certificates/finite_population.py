"""The real pilot, measurement and bounds, on samples of the population in `risks`.

A network has one weight for each image, and makes that image bad if the weight is negative.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from certificates.exact_risks import BATCH, DIM, IMAGES, LABELS, NOISE, VIEWS, exact_risks
from scipy.stats import norm

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext, TermEvidence
from pacssl.certificates.methods import compute_bound
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import measure, measure_holdout
from pacssl.evaluation.pilot import Pilot
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.tuning import fit_pilot
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.models.distribution import Gaussian

DELTA, UNIFORM, IMAGE_BY_IMAGE = 0.1, np.full(IMAGES, 1 / IMAGES), ClaimContext()
LOSSES = {
    "vicreg": LossSettings(name="vicreg", beta=1, lam=3),
    "bt": LossSettings(name="bt", beta=0.5),
    "scl": LossSettings(name="scl", lam=3),
    "simclr": LossSettings(name="simclr", tau=1),
    "simclr-original": LossSettings(name="simclr", tau=0.5, variant="original"),
    "own": LossSettings(name="certificates.finite_population:Spread"),
}
_VIEWS, _NOISE = torch.tensor(VIEWS).float(), torch.tensor(NOISE).float()


class Spread(Loss):
    def terms(self, pairs):
        return {"apart": 1 - pairs.positive, "crowded": 2 * pairs.squared_cosine}

    def ranges(self):
        return {"apart": (0.0, 2.0), "crowded": (0.0, 2.0)}


def encoded(weights, images, groups=None, seed=0, whole_groups=None):
    """Return these images as a network encodes them. Its `weights` may be a Gaussian."""
    images, labels = torch.from_numpy(images), torch.from_numpy(LABELS[images])
    current = torch.empty(IMAGES) if isinstance(weights, Gaussian) else weights

    def redraw(generator):
        if isinstance(weights, Gaussian):
            weights.draw(generator, current)

    def kinds_of(rows):
        return 2 * labels[rows] + (current[images[rows]] < 0)

    def views(rows, generator, count):
        kinds = kinds_of(rows).repeat(count)
        return _VIEWS[kinds, torch.randint(2, kinds.shape, generator=generator)]

    def clean(rows):
        embeddings = _VIEWS[kinds_of(rows), 0]
        features = torch.hstack([embeddings, _NOISE[images[rows]]])
        return {"features": features, "embeddings": embeddings}

    whole_groups = groups is not None if whole_groups is None else whole_groups
    split = Sample.of(labels.numpy(), groups, whole_groups=whole_groups, seed=seed)
    return EncodedSample(split, views, clean, redraw)


def network(bad):
    """Weights that make this share of the images bad."""
    return torch.where(torch.arange(IMAGES) < round(bad * IMAGES), -2.0, 2.0)


def sample(seed, n):
    return np.random.default_rng(seed).integers(IMAGES, size=n)


def badness(weights):
    """For a Gaussian, risks at this mean are within about 1/IMAGES of the mean of the risks."""
    if isinstance(weights, Gaussian):
        return norm.cdf(-weights.mean / weights.deviation)
    return (weights < 0).double().numpy()


@dataclass(frozen=True)
class Experiment:
    settings: LossSettings
    loss: Loss
    pilot: Pilot

    def risks(self, weights, probability=UNIFORM):
        probes = {name: probe.astype(float) for name, probe in self.pilot.probes.items()}
        return exact_risks(self.settings, probes, probability, badness(weights))

    def measure(self, family, weights, images, seed, passes=1, cost=0.0, groups=None):
        """`cost` is the KL or the log ratio."""
        split = encoded(weights, images, groups, seed)
        measured = measure(family, split, self.loss, self.settings, self.pilot, passes=passes)
        return with_complexity(measured, cost)

    def predictions(self, weights, images, seed, groups):
        """The hold-out classifier's scores, which its bound on groups needs."""
        split = encoded(weights, images, groups, seed)
        return measure_holdout(split, self.loss, self.settings, self.pilot)[1]


def _pilot(loss, bad, count, classes):
    prior = encoded(network(bad), sample(10**6, count))
    return fit_pilot(prior, loss, classes, certificate_units=200, repeats=[1, 4])


@cache
def _labelled_pilot(bad):
    return _pilot(build_loss(LOSSES["vicreg"], DIM, BATCH), bad, 600, ["a", "b"])


@cache
def experiment(name, bad, probes=True):
    """With a pilot on separate images. The probes do not depend on the loss, so they are shared."""
    loss = build_loss(LOSSES[name], DIM, BATCH)
    labelled, unlabelled = _labelled_pilot(bad), _pilot(loss, bad, 300, [])
    centres = {
        count: labelled.centres[count] | unlabelled.centres[count] for count in unlabelled.centres
    }
    pilot = replace(labelled if probes else Pilot(), centres=centres, pivot=unlabelled.pivot)
    return Experiment(LOSSES[name], loss, pilot)


def with_complexity(measured, cost):
    """Return the measurement with this KL, or with this log ratio if its network was drawn."""
    return measured.model_copy(update={"log_ratio" if measured.family == "drawn" else "kl": cost})


def issued(predictors, context=IMAGE_BY_IMAGE, candidates=1, delta=DELTA, scores=None, **settings):
    """Certify these measurements, and the classifier with these `scores`."""
    model = EvaluatedModel(
        context=context,
        measurements=predictors,
        predictions=scores,
        classes=["a", "b"],
        candidates=candidates,
    )
    return certify(model, CertificateSettings(delta=delta, **settings))


def missed(measured, risks, context=IMAGE_BY_IMAGE, scores=None):
    """The quantities whose certificate lies below the truth."""
    found = issued([measured], context, scores=scores)
    found.pop("holdout.class_error", None)  # which has a simulation of its own
    bounds = {name.partition(".")[2]: certificate.bound for name, certificate in found.items()}
    return {name for name, bound in bounds.items() if bound < risks[name]}


def missed_unchecked(measured, risks, **changes):
    """Like `missed`, with the whole δ for each claim, after unsound changes to each term."""
    terms = {
        name: term.model_copy(update={key: change(term) for key, change in changes.items()})
        for name, term in measured.terms.items()
    }
    found = set()
    for entry in measured.quantities():
        evidence = TermEvidence.of(measured, entry, IMAGE_BY_IMAGE, delta=DELTA)
        used = {name: terms[name] for name in evidence.terms}
        bound, _ = compute_bound(evidence.model_copy(update={"terms": used}))
        found |= {entry.name} if bound < risks[entry.name] else set()
    return found
