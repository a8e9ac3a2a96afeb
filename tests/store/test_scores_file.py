"""The file of a classifier's scores."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from pacssl.evaluation.scores import Predictions, Scores, TopScores
from pacssl.store.scores_file import read_scores, write_scores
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
