"""The runs of a study become its results, and each search gets its winner."""

import csv

import pytest
from report.synthetic import run

from pacssl.report.results import build_results, read_results, write_results
from pacssl.report.study_file import DatasetEntry, RunEntry
from pacssl.report.tabulation import build_table, write_table
from pacssl.stages.drawing import write_figure

SETTINGS = {"study": "example", "certificate": {"delta": 0.04, "joint": False}}
DATA = {"mnist-5k": DatasetEntry(classes=["a", "b"], prior_fraction=0.8)}


def results_of(folder, *runs):
    return build_results(folder, SETTINGS, DATA, [RunEntry(**one) for one in runs])


def test_what_is_written_reads_back_whole(tmp_path):
    curves = {"prior": [{"epoch": 1, "loss": 0.1 + 0.2}, {"epoch": 2, "loss": 0.2, "term.x": 3}]}
    results = results_of(tmp_path, run(curves=curves, alpha=2.5, encoder="=net"), run(seed=1))
    write_results(results, *(tmp_path / n for n in ("results.csv", "curves.csv", "study.json")))
    for before, after in zip(results.study.runs, read_results(tmp_path).study.runs, strict=True):
        assert (after.values, after.curves) == (before.values, before.curves)
    first = next(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    added = [first[key] for key in ("study", "encoder", "alpha", "prior_fraction")]
    assert added == ["example", "'=net", "2.5", "0.8"]


def test_the_best_finished_candidate_is_selected_and_stale_numbers_are_dropped(tmp_path):
    candidates = [
        run(values={"certified.loss": bound}, status=status) | {"name": str(bound)}
        for bound, status in ((0.9, "complete"), (0.8, "complete"), (0.1, "stale"))
    ]
    runs = results_of(tmp_path, *candidates).study.runs
    assert [one.selected for one in runs] == [False, True, False]
    assert not runs[2].values


def test_a_search_of_the_loss_is_won_by_error_and_each_seeds_winner_is_named(tmp_path):
    errors = {(0, 1.0): 0.2, (0, 2.0): 0.1, (1, 1.0): 0.1, (1, 2.0): 0.2}
    runs = [
        run(lam=lam, seed=seed, by_error=True, values={"holdout.top1_error": error}) | {"cell": "c"}
        for (seed, lam), error in errors.items()
    ]
    results = results_of(tmp_path, *runs)
    assert [one.selected for one in results.study.runs] == [False, True, True, False]
    assert build_table(results, "a4").flat_header[1] == "VICReg, β = 1, λ = 2 or β = 1, λ = 1"


@pytest.mark.parametrize(
    ("write", "name", "ends", "setting"),
    [
        (write_table, "a4", ("csv", "md", "tex"), 345),
        (write_table, "b3", ("csv", "md", "tex"), 345),
        (write_figure, "a1", ("png", "pdf"), {}),
    ],
)
def test_an_output_touches_no_file_but_its_own(tmp_path, write, name, ends, setting):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "a2.csv").write_text("mine")
    files = [f"x.{end}" for end in (*ends, "caption.tex")]
    write(results_of(tmp_path, run()), name, [tmp_path / file for file in files], setting)
    assert {path.name for path in tmp_path.rglob("*.*")} == {"a2.csv", *files}
