"""The files of a pilot and of a classifier's scores."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from pacssl.evaluation.moments import Centre
from pacssl.evaluation.probe_fitting import fit_classifier
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.scores import Predictions, Scores, TopScores
from pacssl.store.evaluation_files import read_pilot, read_scores, write_pilot, write_scores
from pacssl.utils.errors import InputError

TRUTH = np.array([0, 1, 1]), np.arange(3), np.ones(3, bool), np.array([False, True, False])
FULL = Scores(np.array([[2.0, 0], [0, 2], [1, 0]]), *TRUTH)
TOP = TopScores(np.zeros((3, 0)), *TRUTH, top_class=np.array([0, 1, 0]), confidence=np.ones(3))


@pytest.mark.parametrize("scores", [FULL, TOP], ids=["logits", "top class"])
def test_scores_are_stored_under_the_names_that_earlier_releases_used(scores, tmp_path):
    path = tmp_path / "scores.safetensors"
    read = read_scores(path, write_scores(path, Predictions(scores, FULL)))
    assert read.held_out.wrong.tolist() == [False, True, True]
    assert (read.held_out.digest, read.validation.digest) == (scores.digest, FULL.digest)
    assert {"held_out/faults", "trial/logits"} < set(load_file(path))


def test_a_file_with_another_checksum_is_refused(tmp_path):
    checksum = write_scores(path := tmp_path / "scores.safetensors", Predictions(FULL, FULL))
    write_scores(path, Predictions(TOP, FULL))
    with pytest.raises(InputError, match="checksum does not match"):
        read_scores(path, checksum)


def test_a_pilot_is_read_back_as_it_was_written(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "pilot"
    features = rng.normal(size=(40, 6)).astype("f4")
    sample = Sample.of(np.arange(40) % 3, None, np.arange(40) == 7, features=features.__getitem__)
    pilot = fit_classifier(sample, ["a", "b", "c"])
    pilot = replace(
        pilot,
        centres={1: {"x": Centre(mean=0.3)}, 4: {"x": Centre(variance=0.1)}},
        pivot=2.5,
        probes=pilot.probes | {"centre_distance": features[:3]},
    )
    read = read_pilot(path, write_pilot(path, pilot))
    assert read.validation.digest == pilot.validation.digest
    np.testing.assert_equal(*(vars(replace(each, validation=None)) for each in (read, pilot)))
    assert load_file(path)["probe"].shape == (7, 3)  # the name that the manual gives
