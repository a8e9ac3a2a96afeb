"""The figure of the training curves."""

import pandas as pd
from report.synthetic import run, write_study

from pacssl.report.figures.training_figure import draw_training
from pacssl.report.results import read_results
from pacssl.utils.storage import file_digest, read_record, write_record

TERMS = {"simclr": {"alignment": -1, "denominator": 2}}


def with_new_columns(folder, runs):
    curves = pd.read_csv(write_study(folder, runs) / "curves.csv")
    for entry in runs:
        rows = curves.run == entry["name"]
        for name, share in TERMS.get(entry["loss"], {"invariance": 0.2, "contrast": 0.8}).items():
            curves.loc[rows, f"term.{name}"] = share * curves.loss
    curves["effective_rank"], curves["accuracy"] = 60 / curves.loss, 1 / (1 + curves.loss)
    curves.to_csv(folder / "curves.csv", index=False)
    study = read_record(folder / "study.json", "study")
    study["files"]["curves.csv"] = file_digest(folder / "curves.csv")
    write_record(folder / "study.json", "study", study)
    return read_results(folder)


def test_an_old_study_shows_its_loss_with_the_posterior_after_the_prior(tmp_path):
    (axes,) = draw_training(read_results(write_study(tmp_path, [run()]))).figure.axes
    epochs = {line.get_label(): line.get_xdata().tolist() for line in axes.lines}
    assert epochs == {"prior": list(range(1, 9)), "posterior": [9, 10]}


def test_each_loss_shows_its_own_terms(tmp_path):
    figure = draw_training(
        with_new_columns(tmp_path, [run(), run(lam=1.0), run("simclr", tau=0.5)])
    ).figure
    assert [[axes.get_ylabel() for axes in band.axes] for band in figure.subfigs] == [
        ["loss", "invariance", "contrast", "effective rank", "accuracy (%)"],
        ["loss", "alignment", "denominator", "effective rank", "accuracy (%)"],
    ]
    loss, alignment = (axes.lines[0].get_ydata() for axes in figure.subfigs[1].axes[:2])
    assert (alignment == -loss).all()
    names = [text.get_text() for text in figure.subfigs[0].legends[0].texts]
    assert names == ["VICReg, β = 1, λ = 10", "VICReg, β = 1, λ = 1"]


def test_many_runs_fit_one_page(tmp_path):
    runs = [run(lam=1.0 + n, dataset=f"set-{n % 10}") for n in range(100)]
    figure = draw_training(with_new_columns(tmp_path, runs)).figure
    assert figure.get_figheight() <= 8
    assert len(figure.axes[0].lines) == 2 * len(runs)


def test_a_study_without_curves_says_so(tmp_path):
    assert (
        "Nothing"
        in draw_training(read_results(write_study(tmp_path, []))).figure.texts[0].get_text()
    )
