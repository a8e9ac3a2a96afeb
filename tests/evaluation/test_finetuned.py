import numpy as np
import pytest

from pacssl.evaluation.finetuned import choose_classifier
from pacssl.evaluation.pilot import Pilot, probe_logits
from pacssl.evaluation.sample import Sample

# Twelve groups. The last three validate, and have the rows 9, 10 and 11 to 14.
GROUPS = np.array([*range(11), 11, 11, 11, 11])
LABELS = np.arange(15) % 2
HEAD = np.eye(3, 2, dtype=np.float32)


def logits_with_errors(rows):
    return np.eye(2, dtype=np.float32)[np.where(np.isin(np.arange(15), rows), 1 - LABELS, LABELS)]


def choose(probe_errors, network_errors):
    features = logits_with_errors(network_errors)
    prior = Sample.of(LABELS, GROUPS, whole_groups=True, features=features.__getitem__)
    rows = np.arange(15)  # the probe of so few units is validated on all of them
    validation = prior.scores(rows, logits_with_errors(probe_errors))
    probe = Pilot(classes=["a", "b"], validation=validation, validation_rows=rows)
    return choose_classifier(prior, HEAD, probe), probe, features


def test_each_group_of_the_last_fold_counts_once_and_no_other_counts():
    pilot, _, features = choose(probe_errors=[9], network_errors=[0, 1, 2, 11, 12])
    assert [(c.error, c.chosen) for c in pilot.candidates] == [
        (pytest.approx(1 / 3), False),
        (pytest.approx(1 / 6), True),
    ]
    assert pilot.validation_rows.tolist() == [9, 10, 11, 12, 13, 14]
    logits = probe_logits(pilot.probes["top1_error"], features[9:])
    np.testing.assert_allclose(pilot.validation.logits, logits)
    assert len(pilot.reference_features) == 9


def test_the_probe_wins_a_tie_whatever_it_got_wrong_in_other_folds():
    pilot, probe, _ = choose(probe_errors=[0, 1, 2, 9], network_errors=[11, 12, 13, 14])
    assert [candidate.chosen for candidate in pilot.candidates] == [True, False]
    assert pilot.validation is probe.validation
