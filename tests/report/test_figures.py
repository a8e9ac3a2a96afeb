import math
from pathlib import Path

import pytest
from matplotlib.text import Text
from PIL import Image
from report.synthetic import AWKWARD, run, sweep_grid, without_average, write_study

from pacssl.report import dots, kl_figure, labels_figure, sweep
from pacssl.report.drawings import DRAWINGS, write_figure
from pacssl.report.results import read_results
from pacssl.report.training_figure import training
from pacssl.utils.errors import InputError


def drawn(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


@pytest.mark.parametrize("status", ["complete", "missing"])
def test_all_figures_are_written_even_with_nothing_to_show(tmp_path, status):
    write_study(tmp_path, [run(alpha=1, status=status)], title=AWKWARD, budget=AWKWARD)
    for name in DRAWINGS:
        write_figure(read_results(tmp_path), name, [tmp_path / f"{name}.png"])
        with Image.open(tmp_path / f"{name}.png") as image:
            assert image.width / image.info["dpi"][0] == pytest.approx(6.5, abs=0.01)


@pytest.mark.parametrize("draw", [dots.bounds, dots.sigma])
def test_many_settings_fit_a_page_and_say_what_is_left_out(tmp_path, draw):
    figure = draw(read_results(write_study(tmp_path, [run(lam=1.0 + n) for n in range(50)])))
    assert figure.get_figheight() <= 9
    shown = len(figure.axes[0].get_yticks())
    assert figure.get_supylabel().startswith(f"The first {shown} of 50 settings")


def test_the_lines_against_the_kl_pass_through_the_runs_own_bounds():
    results = read_results(Path(__file__).parents[2] / "results/reference/mnist-method")
    for one in results.study.runs:
        found = kl_figure.bounds_at(one, one.values["kl"], results.study.delta)
        assert len(found) >= 3 and found == pytest.approx({key: one.values[key] for key in found})


def test_the_papers_bounds_are_marked_at_the_papers_kl(tmp_path):
    (axes,) = kl_figure.draw(read_results(write_study(tmp_path, [run()]))).axes
    hollow = [line.get_xydata() for line in axes.lines if line.get_fillstyle() == "none"]
    assert hollow[0].tolist() == [[pytest.approx(1.958e-4 * 12_000), 1.317]]


def test_the_lines_and_ticks_reach_a_kl_far_above_the_papers(tmp_path):
    (axes,) = kl_figure.draw(read_results(write_study(tmp_path, [run(values={"kl": 2e4})]))).axes
    ends = [line.get_xdata()[-1] for line in axes.lines if len(line.get_xdata()) > 1]
    assert ends == pytest.approx([2e4] * 3)
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0.01", "1", "100", "10000"]


def test_bounds_show_each_seed_against_its_own_test_loss(tmp_path):
    runs = [
        run(values={"certified.loss": 1.0, "test_loss": 0.5}),
        run(seed=1, values={"certified.loss": 0.5, "test_loss": 0.75}),
        run(seed=2, status="stale"),
    ]
    axes = dots.bounds(read_results(write_study(tmp_path, runs))).axes[1]
    assert [x for x, _ in drawn(axes)["Posterior's average"]] == [0.5, -0.25]
    assert axes.get_xlim()[0] < -0.25  # a bound below its test value must not fall off the axis
    label = axes.figure.axes[0].get_yticklabels()[0].get_text()
    assert "1 of 3 seeds missing" in label.replace("\n", " ")


def test_a_fixed_network_is_drawn_against_its_own_test_value_or_not_at_all(tmp_path):
    one = without_average(run(values={"holdout.loss": 1.0, "test.holdout.loss": 0.75}))
    del one["values"]["test.drawn.loss"]
    lines = drawn(dots.bounds(read_results(write_study(tmp_path, [one]))).axes[1])
    assert lines["Prior's mean"][0][0] == 0.25
    assert "Stored draw" not in lines


def test_the_label_curve_runs_by_number_and_shows_its_test_values(tmp_path):
    lines = drawn(labels_figure.labels(read_results(write_study(tmp_path, [run()]))).axes[0])
    bounds, tests = (dict(lines[name]) for name in labels_figure.LABEL_CURVES)
    assert list(bounds) == list(tests) == [10, 30, 100, 300, 1000, 3000]
    assert (bounds[30], tests[30]) == pytest.approx((0.29, 0.26))


def test_a_study_without_curves_says_so(tmp_path):
    assert "Nothing" in training(read_results(write_study(tmp_path, []))).texts[0].get_text()


def test_edited_curves_reach_no_figure(tmp_path):
    path = write_study(tmp_path, [run()]) / "curves.csv"
    path.write_text(path.read_text().replace("2.8", "1.8"))
    with pytest.raises(InputError, match=r"curves\.csv is damaged"):
        training(read_results(tmp_path))


def test_sigma_pairs_cropping_with_none(tmp_path):
    axes = dots.sigma(read_results(write_study(tmp_path, [run(), run(crop=False)]))).axes[1]
    assert drawn(axes)["with cropping"] == [[0.53, 0]]
    assert drawn(axes)["without cropping"] == [[0.92, 0]]


def test_sigma_says_why_unlabelled_data_has_none(tmp_path):
    figure = dots.sigma(read_results(write_study(tmp_path, [run()], classes=[])))
    assert "labelled" in figure.texts[0].get_text()


def test_the_sweep_has_a_line_for_each_vicreg_beta_and_one_for_bt(tmp_path):
    vicreg, _, bt = sweep.draw(read_results(write_study(tmp_path, sweep_grid()))).axes[:3]
    assert vicreg.get_legend_handles_labels()[1] == ["β = 0.1", "β = 0.5", "β = 1"]
    assert [alpha for alpha, _ in drawn(bt)["β varies"]] == [0.1, 0.4, 1, 2.5, 10]


def test_the_sweep_averages_seeds_alone_and_leaves_a_gap_for_a_missing_run(tmp_path):
    runs = [
        run(alpha=1, values={"top1.projection": 0.5}),
        run(alpha=1, seed=1, values={"top1.projection": 0.75}),
        run(alpha=1, tag="-lr2", values={"top1.projection": 0.25}),
        run(lam=100.0, alpha=10, status="missing"),
    ]
    lines = drawn(sweep.draw(read_results(write_study(tmp_path, runs))).axes[0])
    assert lines["β = 1"][0] == [1, 0.625]
    assert math.isnan(lines["β = 1"][1][1])
    assert lines["β = 1, unrecorded setting 2"] == [[1, 0.25]]


def test_the_sweep_shades_one_deviation_and_gives_its_verdict(tmp_path):
    seeds = {0.1: (0.5, 0.51, 0.52), 1: (0.7, 0.72, 0.74), 10: (0.4, 0.41, 0.42)}
    runs = [
        run(lam=10.0 * alpha, alpha=alpha, seed=seed, values={"top1.projection": top1})
        for alpha, values in seeds.items()
        for seed, top1 in enumerate(values)
    ]
    figure = sweep.draw(read_results(write_study(tmp_path, runs)))
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    assert sorted({y for x, y in band if x == 1}) == pytest.approx([0.7, 0.74])
    assert figure.axes[0].get_title().endswith("peak near 1: yes")
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
