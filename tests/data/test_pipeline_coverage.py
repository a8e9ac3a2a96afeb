"""From the files to the bound: with shared, recurring and grouped images, it misses at most δ.

The classifier memorises the prior split, so whatever leaks from there flatters it.
"""

import numpy as np
import pytest
from scenes import looks, pixels, shots
from scipy.spatial.distance import cdist

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.utils.errors import InputError

DELTA, REPEATS, FRESH = 0.1, 10, 2000


def grouped(rng, count):
    """The labels are random, and a subject's three photos are alike."""
    subject, labels = np.arange(count) // 3, rng.integers(2, size=count)
    return shots(rng, looks(rng, labels)[subject], 0.5), labels[subject], subject


def recurring(rng, count):
    """A third of the files are one of a few error screens, under any label."""
    labels, screens = rng.integers(2, size=count), looks(np.random.default_rng(0), [0] * 4)
    values, is_screen = looks(rng, labels, 1), rng.random(count) < 0.35
    values[is_screen] = screens[rng.integers(4, size=is_screen.sum())]
    return pixels(values), labels, np.arange(count)


def shared(rng, count):
    """The hard subjects are those that have a black frame, so merging them hides them."""
    subject = np.arange(count) // 3
    labels, hard = rng.integers(2, size=count)[subject], (rng.random(count) < 0.3)[subject]
    images = pixels(looks(rng, labels, np.where(hard, 0, 1)))
    images[hard & (np.arange(count) % 3 == 0)] = 0
    return images, labels, subject


def scores(known, images, labels, groups, counted, forced_errors=None):
    distances = cdist(*(array.reshape(len(array), -1) for array in (images, known.images)))
    logits = np.stack([-distances[:, known.labels == k].min(1) for k in range(2)], 1)
    return Scores(logits / 100, labels, groups, counted, forced_errors)


@pytest.fixture
def misses(root, prepared):
    def count(source, repeats, **settings):
        missed = 0
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            images, labels, subjects = source(rng, 210)
            np.savez(root / "data.npz", images=images, labels=labels, subject=subjects)
            data = prepared(purpose="frozen", split_seed=seed, **settings)
            prior, split, population = data.prior, data.certificate, data.manifest.population
            counted = (np.diff(split.groups, prepend=-1) > 0) | (population.unit == "group")
            held_out = scores(
                prior, split.images, split.labels, split.groups, counted, split.forced_errors
            )
            fresh = scores(prior, *source(rng, FRESH), np.ones(FRESH, bool))
            model = EvaluatedModel(
                context=ClaimContext(population=population, frozen="The nearest neighbour."),
                predictions=Predictions(held_out, fresh),
                classes=data.classes,
            )
            bound = certify(model, CertificateSettings(delta=DELTA))["holdout.top1_error"].bound
            assert bound < fresh.wrong.mean() + 0.35
            missed += bound < fresh.wrong.mean()
        return missed

    return count


@pytest.mark.parametrize(
    ("source", "right", "wrong", "named"),
    [
        (grouped, {"group": "subject"}, {"independent": True}, "--group subject"),
        (recurring, {"copies": "keep"}, {"copies": "group"}, "`copies: keep`"),
        (shared, {"group": "subject"}, None, "--group subject"),
    ],
)
def test_the_default_refuses_and_the_flag_that_it_names_holds(misses, source, right, wrong, named):
    with pytest.raises(InputError, match=named):
        misses(source, 1)
    assert misses(source, REPEATS, **right) <= DELTA * REPEATS
    if wrong:
        assert misses(source, 2, **wrong) == 2
