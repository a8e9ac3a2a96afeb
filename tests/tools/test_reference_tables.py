"""The published results still verify, and the docs show what they hold."""

import math

import pytest
from report import synthetic
from scipy.stats import binom

from pacssl.certificates.certificate import STUDY_FILE
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES
from pacssl.report.metrics import FORMULAS
from pacssl.report.results import certificate_rows, read_results
from pacssl.report.tabulation import build_all_tables
from tools import reference_tables, table_parts
from tools.publish import PAGES, REFERENCE, linked_files
from tools.results_page import fill_tables


@pytest.fixture(scope="module", params=sorted(REFERENCE.iterdir()), ids=lambda path: path.name)
def results(request):
    return read_results(request.param)


def test_every_certified_number_has_a_record_that_verifies(results):
    rows = certificate_rows(results.study.runs)
    assert rows or results.sweep_cells()  # Figure 1 alone needs no certificate
    for row in rows:
        assert results.verify_certificate(row).bound == pytest.approx(row.value)
    file = results.folder / STUDY_FILE
    assert len(file.read_bytes().splitlines()) == len(rows) if rows else not file.exists()


def test_no_bound_lies_below_its_own_predictors_test_value_beyond_noise(results):
    for row in certificate_rows(results.study.runs):
        images = results.data(row.run).sizes["test"]
        # A classifier's decisions are not measured on the test split.
        if images and row.metric.quantity_name not in CLASSIFIER_QUANTITIES:
            tested = row.test_value
            noise = math.sqrt(tested * (1 - tested) / images) if row.metric.quantity.error else 0
            assert row.value >= tested - 3 * noise, (row.run.name, row.metric.name)


def test_no_published_bound_on_the_loss_is_tighter_than_ours(results):
    looser = []
    for values in (run.values for run in results.study.runs if "certified.loss" in run.values):
        published = [values[key] for name in FORMULAS if (key := f"published.{name}") in values]
        if values["certified.loss"] > min(published):
            looser.append(round(values["kl"]))
    # The docs name the two exceptions, by their KL.
    assert looser == ([689, 1107] if results.study.name == "mnist-search-full" else [])


def test_few_passes_certify_the_main_cell_within_a_small_slack():
    run = reference_tables.main_run("mnist-main").values
    assert 0 < run["certified.loss"] - run["empirical_loss"] <= 0.07


@pytest.mark.parametrize(("study", "accuracy"), [("mnist-main", 0.958), ("cifar10-main", 0.706)])
def test_the_main_cells_reach_paper_a_s_accuracy_as_the_docs_say(study, accuracy):
    run = reference_tables.main_run(study).values
    assert run["probe.projection.supje.adam_unit.top1"] >= accuracy


def test_a_study_has_the_figures_that_the_docs_show_and_no_others(results):
    shown = {results.folder / name for name in linked_files(results.folder.name)}
    assert all(file.exists() for file in shown)
    assert set(results.folder.glob("figures/*")) <= shown


def test_the_same_tables_are_still_made(results):
    stored = {path.stem for path in results.folder.glob("tables/*.md")}
    assert {table.name for table in build_all_tables(results)} >= stored


def test_the_docs_can_tabulate_each_predictor(tmp_path, monkeypatch):
    synthetic.write_study(tmp_path / "example", [synthetic.run()])
    monkeypatch.setattr(table_parts, "REFERENCE", tmp_path)
    (loss,), (errors,) = (
        reference_tables.TABLES[t]("example") for t in ("loss", "each_top1_error")
    )
    assert list(loss.values())[1:3] == ["0.8100", "**0.8801**"]
    assert list(errors.values())[2::2] == ["0.0600", "0.0800", "0.0700"]


def test_the_docs_round_transfer_bounds_up_and_estimates_to_the_nearest(tmp_path, monkeypatch):
    names = ("published.transfer_from_test", "published.bao_from_test", "sigma")
    run = synthetic.run("simclr", tau=0.5, values=dict.fromkeys(names, 0.1231))
    synthetic.write_study(tmp_path / "example", [run])
    monkeypatch.setattr(table_parts, "REFERENCE", tmp_path)
    (row,) = reference_tables.TABLES["evidence"]("example")
    assert [row["Transfer bound"], row["Bao et al."], row["σ"]] == ["0.124", "0.124", "0.123"]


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
    assert "<!-- end -->" in text and fill_tables(text) == text
