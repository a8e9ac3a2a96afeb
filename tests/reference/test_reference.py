"""The committed results still verify, and the docs say what they say."""

import math

import pytest
from report import synthetic
from scipy.stats import binom

from pacssl import verify
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES
from pacssl.report.dots import FORMULAS
from pacssl.report.paper_tables import all_tables
from pacssl.report.results import guarantees, read_results
from tools import reference_tables
from tools.publish import PAGES, REFERENCE, linked
from tools.results_page import filled


@pytest.fixture(scope="module", params=sorted(REFERENCE.iterdir()), ids=lambda path: path.name)
def results(request):
    return read_results(request.param)


def test_every_certified_number_has_a_record_that_verifies(results):
    runs = results.study.runs
    stated = {(run.name, g.bound): run.values[g.bound] for run in runs for g in guarantees([run])}
    records = {path: verify(path) for path in results.folder.glob("runs/*/certificates/*.json")}
    found = {(path.parents[1].name, c.quantity): c.bound for path, c in records.items()}
    assert found == pytest.approx(stated)
    assert found or results.sweep_cells()  # Figure 1 alone needs no certificate


def test_no_bound_lies_below_its_own_predictors_test_value_beyond_noise(results):
    for run in results.study.runs:
        images = results.study.datasets[run.dataset].sizes["test"]
        for found in guarantees([run]) if images else ():
            if found.quantity.name in CLASSIFIER_QUANTITIES:
                continue  # a classifier's decisions are not measured on the test split
            tested = run.values[found.test]
            noise = math.sqrt(tested * (1 - tested) / images) if found.quantity.error else 0
            assert run.values[found.bound] >= tested - 3 * noise, (run.name, found.bound)


def test_no_published_bound_on_the_loss_is_tighter_than_ours(results):
    for values in (run.values for run in results.study.runs if "certified.loss" in run.values):
        published = [values[key] for name in FORMULAS if (key := f"published.{name}") in values]
        assert values["certified.loss"] <= min(published)


def test_few_passes_certify_the_main_cell_within_a_small_slack():
    run = reference_tables.main_run("mnist-main").values
    assert 0 < run["certified.loss"] - run["empirical_loss"] <= 0.07


@pytest.mark.parametrize(("study", "accuracy"), [("mnist-main", 0.958), ("cifar10-main", 0.706)])
def test_the_main_cells_reach_paper_a_s_accuracy_as_the_docs_say(study, accuracy):
    run = reference_tables.main_run(study).values
    assert run["probe.projection.supje.adam_unit.top1"] >= accuracy


def test_a_study_has_the_figures_that_the_docs_show_and_no_others(results):
    shown = {results.folder / name for name in linked(results.folder.name)}
    assert all(file.exists() for file in shown)
    assert set(results.folder.glob("figures/*")) <= shown


def test_the_same_tables_are_still_made(results):
    stored = {path.stem for path in results.folder.glob("tables/*.md")}
    assert {table.name for table in all_tables(results)} >= stored


def test_the_docs_can_tabulate_each_predictor(tmp_path, monkeypatch):
    synthetic.write_study(tmp_path / "trial", [synthetic.run()])
    monkeypatch.setattr(reference_tables, "REFERENCE", tmp_path)
    (loss,), (errors,) = (reference_tables.TABLES[t]("trial") for t in ("loss", "each_top1_error"))
    assert list(loss.values())[1:3] == ["0.8100", "**0.8801**"]
    assert list(errors.values())[2::2] == ["0.0600", "0.0800", "0.0700"]


@pytest.mark.parametrize("study", ["mnist-main", "cifar10-main"])
def test_the_bound_on_each_split_is_where_so_few_errors_become_unlikely(study):
    rows = reference_tables.TABLES["both_splits"](study)
    assert [row["Split"] for row in rows] == ["Certificate", "Test"]
    for row in rows:
        n, bound = int(row["Images"].replace(",", "")), float(row["**At most**"].strip("*"))
        errors = round(float(row["Top-1 error"]) * n)
        assert binom.cdf(errors, n, bound) <= 0.04 < binom.cdf(errors, n, bound - 1e-4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_tables_come_from_the_records(page):
    text = page.read_text()
    assert "<!-- end -->" in text and filled(text) == text
