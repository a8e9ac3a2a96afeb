"""The certified probe, and the validation that chooses it."""

from types import SimpleNamespace

import numpy as np
import pytest
from evaluation.samples import gaussians
from scipy.special import softmax

from pacssl.evaluation import probe_fitting
from pacssl.evaluation.pilot import probe_logits
from pacssl.evaluation.sample import Sample


def select(features, labels, groups=None, classes=3):
    sample = Sample.of(labels, groups, features=features.__getitem__)
    pilot = probe_fitting.fit_classifier(sample, list("abcd"[:classes]))
    (method,) = (candidate.name for candidate in pilot.candidates if candidate.chosen)
    return SimpleNamespace(
        method=method,
        probe=pilot.probes["top1_error"],
        errors={candidate.name: candidate.error for candidate in pilot.candidates},
        validation_logits=pilot.validation.logits,
    )


def test_no_group_is_scored_by_a_probe_that_was_fitted_on_it():
    """A group's rows are near copies, and their label is random."""
    rng, groups = np.random.default_rng(0), np.arange(400) // 4
    features = (rng.normal(size=(100, 80))[groups] + 0.01 * rng.normal(size=(400, 80))).astype("f4")
    labels = rng.integers(2, size=100)[groups]
    selection = select(features, labels, groups, classes=2)
    assert len(selection.validation_logits) == 400 and min(selection.errors.values()) > 0.35
    shuffled = rng.permutation(400)
    assert max(select(features[shuffled], labels[shuffled], classes=2).errors.values()) < 0.1


def test_probabilities_are_calibrated_and_validation_predicts_the_error():
    selection, (fresh, truth) = select(*gaussians(400, 40)), gaussians(5000, 40, seed=1)
    probabilities = softmax(probe_logits(selection.probe, fresh), axis=1)
    error = np.mean(probabilities.argmax(1) != truth)
    assert 1 - probabilities.max(1).mean() == pytest.approx(error, abs=0.05)
    assert selection.errors[selection.method] == pytest.approx(error, abs=0.06)


def test_the_better_kind_of_probe_wins(monkeypatch):
    features, labels = gaussians(240, 6, distance=4)
    # A direction of great variance makes any shrinkage too much.
    assert (
        select(features[:120] + 30 * features[120:, 5:], labels[:120]).method
        == "logistic regression"
    )
    monkeypatch.setattr(probe_fitting, "fit_logistic", lambda *_, **__: np.zeros((7, 3), "f4"))
    selection = select(features, labels)
    assert selection.method == "shrinkage LDA"
    assert np.mean(probe_logits(selection.probe, features).argmax(1) == labels) > 0.95


def test_a_class_that_the_prior_split_lacks_has_probability_zero():
    features, labels = gaussians(60, 4)
    logits = probe_logits(select(features, labels, classes=4).probe, features).astype(float)
    assert not softmax(logits, axis=1)[:, 3].any()


def test_many_units_get_one_fold_and_two_units_are_enough():
    assert len(select(*gaussians(2400, 3)).validation_logits) == 600
    assert np.isfinite(select(np.ones((2, 3), "f4"), np.arange(2)).probe).all()
