"""The figures of the bounds and of σ."""

import pytest
from report.synthetic import drawn, run, without_average, write_study

from pacssl.report.figures.dot_plots import draw_bounds, draw_sigma
from pacssl.report.results import read_results


@pytest.mark.parametrize("draw", [draw_bounds, draw_sigma])
def test_many_settings_fit_a_page_and_say_what_is_left_out(tmp_path, draw):
    drawing = draw(read_results(write_study(tmp_path, [run(lam=1.0 + n) for n in range(50)])))
    assert drawing.figure.get_figheight() <= 8
    shown = len(drawing.figure.axes[0].get_yticks())
    assert f"The first {shown} of 50 settings are shown." in drawing.sentences


def test_any_number_of_own_bounds_get_hollow_marks(tmp_path):
    own = {f"own._bound_{n}": 2.0 + n for n in range(12)}
    drawing = draw_bounds(read_results(write_study(tmp_path, [run(values=own | {"test_loss": 1})])))
    marks = [line for line in drawing.figure.axes[1].lines if line.get_label().startswith("own")]
    assert [line.get_xdata()[0] for line in marks] == list(range(1, 13))
    assert {line.get_fillstyle() for line in marks} == {"none"}
    assert "own: _bound_11" in [text.get_text() for text in drawing.figure.legends[0].texts]
    assert any(sentence.startswith("Own bounds") for sentence in drawing.sentences)


def test_bounds_show_each_seed_against_its_own_test_loss(tmp_path):
    runs = [
        run(values={"certified.loss": 1.0, "test_loss": 0.5}),
        run(seed=1, values={"certified.loss": 0.5, "test_loss": 0.75}),
        run(seed=2, status="stale"),
    ]
    axes = draw_bounds(read_results(write_study(tmp_path, runs))).figure.axes[1]
    assert [x for x, _ in drawn(axes)["Posterior's average"]] == [0.5, -0.25]
    assert axes.get_xlim()[0] < -0.25  # a bound below its test value must not fall off the axis
    label = axes.figure.axes[0].get_yticklabels()[0].get_text()
    assert "1 of 3 seeds missing" in label.replace("\n", " ")


def test_a_fixed_network_is_drawn_against_its_own_test_value_or_not_at_all(tmp_path):
    one = without_average(run(values={"holdout.loss": 1.0, "test.holdout.loss": 0.75}))
    del one["values"]["test.drawn.loss"]
    lines = drawn(draw_bounds(read_results(write_study(tmp_path, [one]))).figure.axes[1])
    assert lines["Prior's mean"][0][0] == 0.25
    assert "Stored draw" not in lines


def test_sigma_pairs_cropping_with_none(tmp_path):
    axes = draw_sigma(read_results(write_study(tmp_path, [run(), run(crop=False)]))).figure.axes[1]
    assert drawn(axes)["with cropping"] == [[0.53, 0]]
    assert drawn(axes)["without cropping"] == [[0.92, 0]]


def test_sigma_says_why_unlabelled_data_has_none(tmp_path):
    figure = draw_sigma(read_results(write_study(tmp_path, [run()], classes=[]))).figure
    assert "labelled" in figure.texts[0].get_text()
