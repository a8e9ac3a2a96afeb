"""The certified probe, and the trial that chooses it."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from pacssl.evaluation import probe_selection as classifier
from pacssl.evaluation.distances import nearest_distances, reference
from pacssl.evaluation.probe_selection import fit_classifier, fitted_rows, logits_of
from pacssl.evaluation.units import Units


def gaussians(count, width, seed=0, distance=1.5):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    return (distance * np.eye(width)[labels] + rng.normal(size=(count, width))).astype("f4"), labels


def fitted(features, labels, groups=None, classes=3):
    units = Units.of(np.arange(len(labels)) if groups is None else groups)
    rows = fitted_rows(units, 0)
    return fit_classifier(features[rows], labels[rows], units, rows, classes)


@pytest.mark.parametrize("shape", [(200, 5), (20, 30)], ids=str)
def test_the_discriminant_gives_the_posterior_of_gaussians_with_a_shrunk_covariance(shape):
    features, labels = gaussians(*shape)
    means = np.array([features[labels == label].mean(0) for label in range(3)], float)
    scatter = np.cov((features - means[labels]).T, bias=True)
    shrunk = 0.7 * scatter + 0.3 * np.trace(scatter) / shape[1] * np.eye(shape[1])
    fresh = gaussians(50, shape[1], seed=1)[0]
    logs = [multivariate_normal(mean, shrunk).logpdf(fresh) for mean in means]
    expected = softmax(np.transpose(logs) + np.log(np.bincount(labels)), axis=1)
    probe = classifier._discriminant(features, labels, 3)(0.3)
    np.testing.assert_allclose(softmax(logits_of(probe, fresh), axis=1), expected, atol=1e-3)


def test_the_trial_never_meets_a_group_that_its_probe_has_fitted():
    """A group's rows are near copies, and their label is a coin flip."""
    rng, groups = np.random.default_rng(0), np.arange(400) // 4
    features = (rng.normal(size=(100, 80))[groups] + 0.01 * rng.normal(size=(400, 80))).astype("f4")
    labels = rng.integers(2, size=100)[groups]
    found = fitted(features, labels, groups, classes=2)
    assert len(found.logits) == 400 and min(found.errors.values()) > 0.35
    shuffled = rng.permutation(400)
    assert max(fitted(features[shuffled], labels[shuffled], classes=2).errors.values()) < 0.1


def test_the_chances_are_calibrated_and_the_trial_foretells_the_error():
    found, (fresh, truth) = fitted(*gaussians(400, 40)), gaussians(5000, 40, seed=1)
    chances = softmax(logits_of(found.probe, fresh), axis=1)
    error = np.mean(chances.argmax(1) != truth)
    assert 1 - chances.max(1).mean() == pytest.approx(error, abs=0.05)
    assert found.errors[found.name] == pytest.approx(error, abs=0.06)


def test_the_better_kind_of_probe_wins(monkeypatch):
    features, labels = gaussians(240, 6, distance=4)
    # A direction of great variance makes any shrinkage too much.
    assert (
        fitted(features[:120] + 30 * features[120:, 5:], labels[:120]).name == "logistic regression"
    )
    monkeypatch.setattr(classifier, "fit_logistic", lambda *_, **__: np.zeros((7, 3), "f4"))
    found = fitted(features, labels)
    assert found.name == "shrinkage LDA"
    assert np.mean(logits_of(found.probe, features).argmax(1) == labels) > 0.95


def test_a_class_that_the_prior_split_lacks_has_no_chance():
    features, labels = gaussians(60, 4)
    logits = logits_of(fitted(features, labels, classes=4).probe, features).astype(float)
    assert not softmax(logits, axis=1)[:, 3].any()


def test_many_units_have_one_fold_and_two_are_enough():
    assert len(fitted(*gaussians(2400, 3)).logits) == 600
    assert np.isfinite(fitted(np.ones((2, 3), "f4"), np.arange(2)).probe).all()


def test_distances_are_to_the_nearest_direction():
    known, new = gaussians(50, 4)[0], gaussians(1500, 4, seed=1)[0]
    cosines = new @ known.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (new, known)))
    found = nearest_distances(new, reference(known))
    np.testing.assert_allclose(found, 1 - cosines.max(1), atol=1e-3)
