"""Unequal groups of nearly equal images: bounds on groups hold, and those on images do not."""

from collections import Counter

import numpy as np
import pytest
from certificates.exact_risks import BATCH, IMAGES, LABELS, VIEWS
from certificates.finite_population import DELTA, badness, encoded, experiment, missed, network
from scipy.stats import binom

import pacssl
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.population import Population
from pacssl.evaluation.measuring import Meter
from pacssl.evaluation.terms import Probes
from pacssl.models.distribution import Gaussian
from pacssl.runtime.reproducibility import stream

WEIGHTS = network(0.3)
PRIOR = Gaussian.around(WEIGHTS, 0.8)
BY_GROUP = ClaimContext(population=Population(unit="group", grouped_by="patient"))


def _group(image):
    """One image alone, or many shots of it and one of another. Good images are shot more often."""
    large = image % (16 if WEIGHTS[image] > 0 else 24) == 0
    return np.array([image] * 149 + [(7 * image + 1) % IMAGES] if large else [image])


GROUPS = [_group(image) for image in range(IMAGES)]
_IMAGES, _SIZES = np.concatenate(GROUPS), np.array([*map(len, GROUPS)])
OF_A_GROUP = np.bincount(_IMAGES, 1 / _SIZES.repeat(_SIZES)) / len(GROUPS)
OF_ALL_IMAGES = np.bincount(_IMAGES) / len(_IMAGES)
"""The truth that a bound on images aims at. It is the lower, so that bound has the easier task."""


def sample(seed, count):
    """The images of so many groups, their groups, and the images in a shuffled order."""
    random = np.random.default_rng(seed)
    chosen = [GROUPS[number] for number in random.integers(IMAGES, size=count)]
    images = np.concatenate(chosen)
    return images, np.arange(count).repeat([*map(len, chosen)]), random.permutation(images)


def predictor(family, images, seed):
    """Its weights, and what they cost."""
    if family == "holdout":
        return WEIGHTS, 0.0
    moved = WEIGHTS.clone()
    moved[images] += 0.05
    posterior = Gaussian(moved, PRIOR.deviation)
    if family == "drawn":
        return posterior.draw_once(PRIOR, stream(WEIGHTS.device, seed, "draw"))
    return posterior, posterior.kl(PRIOR)


@pytest.mark.parametrize(("family", "passes"), [("holdout", 1), ("drawn", 2), ("certified", 12)])
def test_groups_are_covered_where_images_are_not(family, passes):
    run, trials, sound, unsound = experiment("vicreg", 0.01), 12, Counter(), Counter()
    for seed in range(trials):
        images, groups, shuffled = sample(seed, BATCH)
        weights, cost = predictor(family, images, seed)
        measured = run.measure(family, weights, images, seed, passes, cost, groups)
        assert measured.n == BATCH
        scores = run.predictions(weights, images, seed, groups) if family == "holdout" else None
        sound.update(missed(measured, run.risks(weights, OF_A_GROUP), BY_GROUP, scores))
        ungrouped = run.measure(family, weights, shuffled, seed, 1 + passes // 4, cost)
        unsound.update(missed(ungrouped, run.risks(weights, OF_ALL_IMAGES)))
    # The classifier's own bound is nearly exact, so its misses scatter around δ.
    assert sound.pop("top1_error", 0) <= binom.ppf(0.95, trials, DELTA)
    assert max(sound.values(), default=0) <= DELTA * trials, sound
    assert (
        min(unsound[name] for name in ("top1_error", "top1_error_projection")) > DELTA * trials
    ), unsound


@pytest.mark.parametrize("unit", ["group", "distinct"])
def test_a_large_group_counts_no_more_than_a_small_one(unit):
    run, (images, groups, _) = experiment("vicreg", 0.3), sample(0, 2500)
    meter = Meter(run.loss, BATCH, Probes.on_device(run.pilot.classes, run.pilot.probes, "cpu"))
    terms = meter.moments(
        encoded(WEIGHTS, images, groups, whole_groups=unit == "group"), "hold-out"
    )
    right, wrong = run.risks(WEIGHTS, OF_A_GROUP), run.risks(WEIGHTS, OF_ALL_IMAGES)
    for name in (
        "top1_error_projection",
        "probe_squared_loss_clean",
        "probe_squared_loss",
    ):
        assert abs(terms[name].estimate - right[name]) < (right[name] - wrong[name]) / 4, name


def test_embeddings_in_groups_are_covered_where_rows_are_not():
    run, trials, sound, unsound = experiment("vicreg", 0.3), 20, 0, 0
    of_a_group, of_all = (run.risks(WEIGHTS, c)["loss"] for c in (OF_A_GROUP, OF_ALL_IMAGES))
    for seed in range(trials):
        random, (images, groups, _) = np.random.default_rng(seed), sample(seed, 40)
        order = random.permutation(len(images))
        kinds = (2 * LABELS + badness(WEIGHTS).astype(int))[images[order]]
        a, b = VIEWS[kinds, random.integers(2, size=(2, len(kinds)))]
        grouped, plain = (
            pacssl.certify_embeddings(
                a, b, lam=3, delta=DELTA, seed=seed, groups=given, copies="keep"
            )
            for given in (groups[order], None)
        )
        assert grouped.n <= 40 and "a new group" in grouped.claim
        sound, unsound = sound + (grouped.bound < of_a_group), unsound + (plain.bound < of_all)
    assert sound <= DELTA * trials < unsound
