"""Paper A's Figure 1."""

import math

import pytest
from report.synthetic import drawn, run, sweep_grid, write_study

from pacssl.report.figures.line_plots import draw_sweep
from pacssl.report.results import read_results


def test_the_sweep_has_a_line_for_each_vicreg_beta_and_one_for_bt(tmp_path):
    vicreg, _, bt = draw_sweep(read_results(write_study(tmp_path, sweep_grid()))).figure.axes[:3]
    assert vicreg.get_legend_handles_labels()[1] == ["β = 0.1", "β = 0.5", "β = 1"]
    assert [alpha for alpha, _ in drawn(bt)["β varies"]] == [0.1, 0.4, 1, 2.5, 10]


def test_the_sweep_averages_seeds_alone_and_leaves_a_gap_for_a_missing_run(tmp_path):
    runs = [
        run(alpha=1, values={"top1.projection": 0.5}),
        run(alpha=1, seed=1, values={"top1.projection": 0.75}),
        run(alpha=1, tag="-lr2", values={"top1.projection": 0.25}),
        run(lam=100.0, alpha=10, status="missing"),
    ]
    lines = drawn(draw_sweep(read_results(write_study(tmp_path, runs))).figure.axes[0])
    assert lines["β = 1"][0] == [1, 0.625]
    assert math.isnan(lines["β = 1"][1][1])
    assert lines["β = 1, unrecorded setting 2"] == [[1, 0.25]]


def test_the_sweep_shades_one_deviation(tmp_path):
    seeds = {0.1: (0.5, 0.51, 0.52), 1: (0.7, 0.72, 0.74), 10: (0.4, 0.41, 0.42)}
    runs = [
        run(lam=10.0 * alpha, alpha=alpha, seed=seed, values={"top1.projection": top1})
        for alpha, values in seeds.items()
        for seed, top1 in enumerate(values)
    ]
    figure = draw_sweep(read_results(write_study(tmp_path, runs))).figure
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    assert sorted({y for x, y in band if x == 1}) == pytest.approx([0.7, 0.74])


def test_a_users_loss_has_a_line_for_each_value_of_its_other_parameters(tmp_path):
    runs = [
        run("ideas:Mine", alpha=alpha, tag=f"{alpha}-{gamma}", free_weight="second",
            parameters={"second": 10 * alpha, "gamma": gamma})
        for alpha in (0.1, 1, 10)
        for gamma in (1, 2)
    ]  # fmt: skip
    lines = drawn(draw_sweep(read_results(write_study(tmp_path, runs))).figure.axes[0])
    for gamma in (1, 2):
        assert [alpha for alpha, _ in lines[f"second varies, loss.gamma = {gamma}"]] == [0.1, 1, 10]
