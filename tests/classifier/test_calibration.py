"""What a requested sensitivity or coverage does to the classifier's decisions."""

import json

import numpy as np
import pytest
from certificates.stored_records import THIRD
from scipy.special import softmax
from scipy.stats import beta

from pacssl.certificates.certificate import verify
from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.reading import (
    certified_decisions,
    unmet_targets,
)
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.scores import Predictions, Scores


def certified(logits, labels, **asked):
    scores = Scores(logits, labels, np.arange(len(labels)), np.ones(len(labels), bool))
    classes, predictions = list("abcd"[: logits.shape[1]]), Predictions(scores, scores)
    model = EvaluatedModel(predictions=predictions, classes=classes)
    return certify(model, CertificateSettings(**asked)), scores


def drawn(classes, margin):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=2000)
    return 2 * (margin * np.eye(classes)[labels] + rng.normal(size=(2000, classes))), labels


@pytest.mark.parametrize(("classes", "sensitivity"), [(2, 0.9), (4, 0.95), (4, 0.5)])
def test_a_positive_label_is_a_positive_call(classes, sensitivity, tmp_path):
    logits, labels = drawn(classes, 3)
    found, _ = certified(logits, labels, negative="a", sensitivity=sensitivity)
    called = certified_decisions(found).positive(probabilities := softmax(logits, axis=1))
    assert called[logits.argmax(1) != 0].all() and (called == (probabilities[:, 0] <= 0.5)).all()
    alarms = called[labels == 0]
    expected = beta.isf(0.04, alarms.sum() + 1, (~alarms).sum())
    assert found["holdout.false_alarm"].bound == pytest.approx(expected)
    for name, record in found.items():
        record.save(tmp_path / name)
        assert verify(tmp_path / name) == record


def test_a_stored_threshold_above_one_half_stays_as_it_was_certified():
    folder = THIRD / "high-threshold"
    stored = json.loads((folder / "holdout.miss_rate.json").read_bytes())["statistics"]["threshold"]
    decisions = certified_decisions(map(verify, folder.iterdir()))
    assert decisions.least_positive == stored > 0.7
    assert not decisions.positive(np.array([0.3, 0.7]))


@pytest.mark.parametrize("asked", [{"coverage": 0.99}, {"negative": "a", "sensitivity": 0.99}])
def test_probabilities_of_exactly_zero_are_named_as_the_cause(asked):
    logits, labels = drawn(2, 1)
    with np.errstate(divide="ignore"):
        rounded = np.log(softmax(logits, axis=1).round(1))
    zeros = np.isinf(rounded[np.arange(2000), labels])[labels >= ("negative" in asked)]
    (advice,) = unmet_targets(*certified(rounded, labels, **asked))
    assert f"For {zeros.sum()} of {len(zeros):,} images" in advice and "exactly 0" in advice
    (advice,) = unmet_targets(*certified(logits[:50], labels[:50], **asked))
    assert "exactly 0" not in advice
