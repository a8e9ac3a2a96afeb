"""The bounds against the KL and against the number of labels."""

from pathlib import Path

import pytest
from report.synthetic import drawn, run, write_study

from pacssl.report.figures.line_plots import (
    LABEL_CURVES,
    draw_kl,
    draw_labels,
    published_bounds_at,
)
from pacssl.report.results import read_results


def test_the_lines_against_the_kl_pass_through_the_runs_own_bounds():
    results = read_results(Path(__file__).parents[3] / "results/reference/mnist-method")
    for one in results.study.runs:
        bounds = published_bounds_at(one, one.values["kl"], results.study.delta)
        assert len(bounds) >= 3 and bounds == pytest.approx(
            {key: one.values[key] for key in bounds}
        )


def test_the_papers_bounds_are_marked_at_the_papers_kl(tmp_path):
    (axes,) = draw_kl(read_results(write_study(tmp_path, [run()]))).figure.axes
    hollow = [line.get_xydata() for line in axes.lines if line.get_fillstyle() == "none"]
    assert hollow[0].tolist() == [[pytest.approx(1.958e-4 * 12_000), 1.317]]


def test_the_lines_and_ticks_reach_a_kl_far_above_the_papers(tmp_path):
    (axes,) = draw_kl(read_results(write_study(tmp_path, [run(values={"kl": 2e4})]))).figure.axes
    ends = [line.get_xdata()[-1] for line in axes.lines if len(line.get_xdata()) > 1]
    assert ends == pytest.approx([2e4] * 3)
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0.01", "1", "100", "10000"]


def test_a_users_loss_and_bound_are_marked_without_importing_them(tmp_path):
    mine = run("absent:MyLoss", values={"own.mine": 40.0, "published.f_divergence": 900.0})
    (axes,) = draw_kl(read_results(write_study(tmp_path, [mine]))).figure.axes
    assert drawn(axes)["own: mine"] == [[0.3, 40.0]]
    assert 40 < axes.get_ylim()[1] < 900


def test_the_label_curve_runs_by_number_and_shows_its_test_values(tmp_path):
    lines = drawn(draw_labels(read_results(write_study(tmp_path, [run()]))).figure.axes[0])
    bounds, tests = (dict(lines[name]) for name in LABEL_CURVES)
    assert list(bounds) == list(tests) == [10, 30, 100, 300, 1000, 3000]
    assert (bounds[30], tests[30]) == pytest.approx((0.29, 0.26))
