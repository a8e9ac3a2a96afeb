"""A user who deletes or relabels listed mistakes, and certifies again."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from pacssl.classifier.tallies import CountedRows
from pacssl.evaluation.scores import Scores
from pacssl.store.row_matching import EarlierResult, EvaluationSet, find_edits

ERROR, DELTA, TRIALS = 0.2, 0.1, 60


def data_of(keys, scores, grouped):
    keys = {"contents": keys}
    return EvaluationSet("", [], keys, scores.labels, ["a", "b"], 0, scores.groups, grouped)


@pytest.mark.parametrize("relabel", [False, True])
@pytest.mark.parametrize("size", [1, 4])
def test_counting_edited_mistakes_keeps_the_coverage_that_dropping_them_loses(size, relabel):
    """Between the attempts the user also deletes right predictions, and adds new units."""
    grouped, rng = size > 1, np.random.default_rng(0)
    counted = dropped = 0
    for _ in range(TRIALS):
        groups = np.arange(800) // size
        wrong = rng.random(800) < rng.beta(4, 4 / ERROR - 4, 800)[groups]
        labels, keys = rng.integers(2, size=800), rng.integers(2**63, size=800).astype(np.uint64)
        whole = Scores(np.eye(2)[labels ^ wrong], labels, groups, np.ones(800, bool))
        seen = np.arange(800) < 700
        edited = seen & (rng.random(800) < np.where(wrong, 0.3, 0.02))

        def part(rows, scores=whole):
            return Scores(**{name: array[rows] for name, array in vars(scores).items()})

        kept = ~(edited & ~wrong) if relabel else ~edited
        after = part(kept, replace(whole, labels=labels ^ (edited & wrong)))
        shown = EarlierResult(
            data_of(keys[seen], part(seen), grouped), wrong[seen], same_study=True
        )
        _, edits = find_edits([shown], data_of(keys[kept], after, grouped))
        restored = edits.restore(after)
        tallies = [CountedRows.of(scores, grouped).errors() for scores in (whole, restored, after)]
        assert tallies[1].rate >= tallies[0].rate - 1e-12
        # A bound lies below the true error if its test rejects that error.
        counted += tallies[1].p_value(ERROR) <= DELTA
        dropped += tallies[2].p_value(ERROR) <= DELTA
    assert counted <= binom.ppf(0.99, TRIALS, DELTA) and dropped > 0.8 * TRIALS
