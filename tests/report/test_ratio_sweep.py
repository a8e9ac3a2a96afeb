"""The verdict on whether accuracy peaks near the SL-ratio."""

import numpy as np
import pytest
from report.synthetic import run, sweep_grid, write_study
from scipy.stats import ttest_ind

from pacssl.report.ratio_sweep import _welch_p_value, describe_verdicts, peak_verdict
from pacssl.report.results import Cell, read_results
from pacssl.report.study_file import RunEntry

ALPHAS = (0.1, 0.2, 0.4, 1, 2.5, 5, 10)
POINTS = {alpha: RunEntry.model_validate(run(alpha=alpha)) for alpha in ALPHAS}


def verdict(means, noise=(-0.01, 0, 0.01)):
    accuracies = np.array(means)[:, None] + noise
    line = [
        Cell(tuple(POINTS[alpha].model_copy(update={"values": {"top1": v}}) for v in seeds))
        for alpha, seeds in zip(ALPHAS, accuracies.tolist(), strict=False)
    ]
    return peak_verdict(line, "top1")


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ((0.5, 0.6, 0.7, 0.8, 0.7, 0.6, 0.5), "yes"),
        ((0.5, 0.5, 0.5, 0.6, 0.8, 0.6, 0.5), "yes"),
        ((0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.7), "no"),
        ((0.5, 0.6, 0.7, 0.8, 0.8, 0.79, 0.5), "undecided"),
        ((0.5, 0.6, 0.7, 0.8, 0.7), "undecided"),  # nothing is known of large α
        ((0.5, 0.6, 0.7, 0.8, 0.7, 0.6, np.nan), "undecided"),
    ],
)
def test_the_verdict_follows_the_peak(means, expected):
    assert verdict(means) == expected


def test_two_seeds_decide_nothing():
    assert verdict((0.1, 0.1, 0.1, 0.9, 0.1, 0.1, 0.1), noise=(0, 0.01)) == "undecided"


def test_the_test_is_welchs():
    higher, lower = [0.71, 0.78, 0.74], [0.70, 0.69, 0.72, 0.71]
    expected = ttest_ind(higher, lower, equal_var=False, alternative="greater").pvalue
    assert _welch_p_value(higher, lower) == pytest.approx(expected)


def test_a_tie_with_a_far_point_is_seldom_called():
    """The hardest case: only one far α is as good as the near ones."""
    rng, means = np.random.default_rng(0), (0.1, 0.1, 0.8, 0.8, 0.8, 0.8, 0.1)
    verdicts = [verdict(means, rng.normal(0, 0.01, (7, 3))) for _ in range(300)]
    assert verdicts.count("undecided") >= 0.95 * len(verdicts)


def test_the_page_answers_for_every_line(tmp_path):
    runs = [one for one in sweep_grid(seeds=(0, 1, 2)) if one["loss"] != "vicreg"]
    runs[0]["status"] = "missing"
    answer = describe_verdicts(read_results(write_study(tmp_path, runs)))[0]
    assert answer.endswith("with head: undecided for SCL (λ varies); yes for BT (β varies).")
