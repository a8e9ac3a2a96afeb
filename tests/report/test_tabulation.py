"""The tables, from made-up numbers to their files."""

import csv
import math
import subprocess
import sys

import pytest
from report.synthetic import (
    AWKWARD,
    paper_grid,
    researchers_grid,
    run,
    sweep_grid,
    tabulate,
    without_average,
)

from pacssl.report.layouts import LAYOUTS
from pacssl.report.metrics import parse_metric


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def row(path, label):
    return next(texts[2:] for texts in read(path) if texts[1] == label)


def certified(tables, label):
    """Of the first setting: each predictor's bound and its test value."""
    rows = read(tables / "headline.csv")
    return [texts[2:8] for texts in rows if label in texts[:2]]


def names(tables):
    return " ".join(sorted({path.stem for path in tables.glob("*.csv")}))


@pytest.fixture(scope="module")
def both_papers(tmp_path_factory):
    runs = paper_grid() + paper_grid(dataset="cifar10") + sweep_grid()
    return tabulate(tmp_path_factory.mktemp("study"), runs, title=AWKWARD)


def test_every_table_comes_in_three_formats_and_its_caption_has_the_budget(both_papers):
    ours = "certificates comparison further glossary headline"
    assert names(both_papers) == f"a2 a3 a4 a5 a6 b2 b3 b4 b5 b6 {ours}"
    assert len(list(both_papers.iterdir())) == 60
    for path in both_papers.iterdir():
        has_notes = (
            path.name != f"{path.name.partition('.')[0]}.tex" and "glossary" not in path.name
        )
        assert ("a few epochs" in path.read_text("utf-8")) == has_notes


def test_rows_follow_the_papers(both_papers):
    counts = {"a2": 9, "a3": 6, "a4": 9, "a5": 6, "a6": 4, "b2": 8, "b3": 6, "b4": 8, "b5": 7}
    for name, count in counts.items():
        assert sum(bool(texts[1]) for texts in read(both_papers / f"{name}.csv")[1:]) == count
    assert row(both_papers / "b2.csv", "Test loss") == ["4.0100"] * 4 + ["0.0700"] * 4


def test_a_probes_loss_stands_only_beside_its_own_accuracy():
    for layout in LAYOUTS.values():
        for lines in layout.sections.values():
            keys = [line.metrics[0] for line in lines if line.metrics[0].startswith("probe.")]
            if any(key.endswith(".loss") for key in keys):
                assert len({key.rpartition(".")[0] for key in keys}) == 1


def test_the_glossary_tells_certificates_from_the_rest(both_papers):
    kinds = {texts[1]: texts[0] for texts in read(both_papers / "glossary.csv")[1:]}
    assert set(kinds) == {texts[8] for texts in read(both_papers.parent / "results.csv")[1:]}
    assert [kinds[key] for key in ("drawn.loss", "test_loss", "published.kl")] == [
        "Certificate", "Estimate", "Published",
    ]  # fmt: skip
    assert parse_metric("test_zero_one").description == (
        "Posterior's average: on the test split. Contrastive 0-1 risk"
    )


def test_columns_follow_the_papers(both_papers):
    assert read(both_papers / "a4.csv")[0][2:] == [
        "VICReg, β = 0.1, λ = 1", "VICReg, β = 0.5, λ = 5", "VICReg, β = 1, λ = 10",
        "SCL, β = 1, λ = 1", "BT, β = 1, λ = 1", "VICReg, β = 1, λ = 1",
    ]  # fmt: skip
    cropping = [text.rpartition(", ")[2] for text in read(both_papers / "a3.csv")[0][2:]]
    assert cropping == ["no crop", "crop"] * 3
    temperatures = [text.rpartition(" ")[2] for text in read(both_papers / "b2.csv")[0][2:]]
    assert temperatures == ["1", "0.7", "0.5", "0.2"] * 2
    assert row(both_papers / "a5.csv", "σ′ (refined)") == ["0.9200", "0.5300"] * 3


def test_published_values_never_stand_among_certified_ones(tmp_path):
    runs = paper_grid()
    for one in runs:
        marks = {"published": 111.0, "certified": 222.0}
        one["values"] = {q: marks.get(q.split(".")[0], v) for q, v in one["values"].items()}
    for path in tabulate(tmp_path, runs).glob("[ab]?.csv"):
        rows = read(path)
        assert all(texts[0].startswith("Published") for texts in rows if "111.000" in texts)
        assert not any("222.000" in texts for texts in rows)
        if any("transfer bound" in texts[0] for texts in rows[:-1]):
            assert any("the loss of the map W = 0" in texts[0] for texts in rows)
    assert "111.000" not in (tmp_path / "tables/headline.csv").read_text("utf-8")
    assert "111.000" not in (tmp_path / "tables/certificates.csv").read_text("utf-8")


def test_seeds_give_the_largest_certificate_and_the_mean_measurement(tmp_path):
    values = [
        {"certified.loss": 1.0, "test_loss": 0.7},
        {"certified.loss": 1.20001, "test_loss": 0.9},
    ]
    tables = tabulate(tmp_path, [run(seed=i, values=v) for i, v in enumerate(values)])
    assert certified(tables, "Pretext loss")[0][4:] == ["1.2001", "0.8000 ± 0.1414"]
    assert "a mean of certificates is not a" in (tables / "headline.csv").read_text("utf-8")


def test_only_seeds_are_averaged_and_only_selected_runs_shown(tmp_path):
    runs = [
        run(tag="-lr1", values={"test_loss": 0.5}),
        run(tag="-lr2", values={"test_loss": 0.7}),
        run(tag="-lr3", selected=False),
    ]
    tables = tabulate(tmp_path, runs)
    assert row(tables / "a4.csv", "Pretext test loss") == ["0.5000", "0.7000"]
    assert [text[-9:] for text in read(tables / "a4.csv")[0][2:]] == ["setting 1", "setting 2"]
    status = {texts[0]: texts[2] for texts in read(tables / "certificates.csv")}
    assert status[runs[2]["name"]] == "not selected"


def test_incomplete_runs_are_marked_and_stale_numbers_never_shown(tmp_path):
    runs = [
        run(beta=0.1, lam=1.0, status="stale", values={"certified.loss": 0.4242}),
        run(beta=0.5, lam=5.0, collapsed=True),
        run(),
        run(seed=1, status="missing"),
    ]
    tables = tabulate(tmp_path, runs)
    assert [texts[4] for texts in certified(tables, "Pretext loss")] == [
        "missing",
        "0.4801 †",
        "0.8801",
    ]
    status = ["missing: stale", "collapsed †", "1 of 2 seeds missing"]
    assert row(tables / "a4.csv", "Status") == status
    assert not any("0.4242" in path.read_text("utf-8") for path in tables.iterdir())


def test_a_non_finite_seed_is_not_hidden_by_the_others(tmp_path):
    runs = [run(), run(seed=1, values={"published.catoni": math.inf, "test_loss": None})]
    a4 = tabulate(tmp_path, runs) / "a4.csv"
    assert row(a4, "Catoni's bound (iid)") + row(a4, "Pretext test loss") == ["inf", "nan"]


def test_each_bound_stands_beside_its_own_predictors_test_value(tmp_path):
    tables = tabulate(tmp_path, [run()])
    expected = ["0.0900", "0.0600", "0.1300", "0.0800", "0.1401", "0.0700"]
    header, *rows = read(tables / "certificates.csv")
    assert header[4:7] == ["Prior's mean, at most", "Prior's mean, test", "Stored draw, at most"]
    assert next(texts[4:10] for texts in rows if texts[3] == "Top-1 error, no head") == expected
    assert certified(tables, "Top-1 error, no head (%)")[0][:2] == ["9.00", "6.00"]


@pytest.mark.parametrize(("fitted", "shown"), [(0.41, "≤ 0.4100"), (7.0163, "≤ 1.0000")])
def test_a_transfer_bounds_test_value_is_an_estimate_from_above(tmp_path, fitted, shown):
    values = {"test_squared_loss": fitted, "test.holdout.probe_squared_loss": fitted}
    rows = read(tabulate(tmp_path, [run(values=values)]) / "certificates.csv")
    test_values = {texts[3]: texts[5:10:2] for texts in rows}
    assert test_values["Squared loss, transfer bound"] == [shown, "≤ 0.4200", shown]
    assert test_values["Squared loss, stored probe"][0] == f"{fitted:.4f}"


def test_without_the_average_the_fixed_networks_are_still_tabulated(tmp_path):
    tables = tabulate(tmp_path, [*map(without_average, paper_grid())])
    assert certified(tables, "Pretext loss")[0][:4] == ["0.1100", "0.0800", "0.1500", "0.1000"]
    assert "Posterior's average" not in (tables / "certificates.csv").read_text("utf-8")


def test_a_users_loss_is_tabulated_without_being_imported(tmp_path):
    mine = run("absent:MyLoss", loss_title="My loss", parameters={"gamma": 2.0, "mode": "soft"})
    assert read(tabulate(tmp_path, [mine, run()]) / "a4.csv")[0][2:] == [
        "VICReg, β = 1, λ = 10",
        "My loss, gamma = 2, mode = soft",
    ]


def test_the_users_own_data_gets_the_papers_main_tables(tmp_path):
    tables = tabulate(tmp_path, paper_grid(dataset="cats"), title="Cats")
    assert names(tables).startswith("a2 a3 a6 b2 b3 certificates")
    assert len(row(tables / "a2.csv", "Pretext test loss")) == 6
    assert "Differs" not in (tables / "a2.md").read_text("utf-8")


def test_comparison_gives_printed_and_corrected_values_and_what_differs(tmp_path):
    rows = read(tabulate(tmp_path, [run(prior_kind="deterministic")]) / "comparison.csv")
    assert "prior kind deterministic (probabilistic)" in rows[1][-1]
    assert rows[1][1:6] == ["Test loss", "A, Table 4", "0.8100", "0.790", "0.770"]
    assert "prior epochs 8 (100)" in rows[1][-1]
    assert "certificate images 1000 (12000)" in rows[1][-1]


def test_users_text_stays_text(both_papers):
    assert read(both_papers / "certificates.csv")[1][1] == "'" + " ".join(AWKWARD.split())
    markdown = (both_papers / "certificates.md").read_text("utf-8")
    assert "<b>" not in markdown
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    assert {line.replace("\\|", "").count("|") for line in lines} == {9}


def test_a_negative_bound_stays_a_number_in_a_spreadsheet(tmp_path):
    a4 = tabulate(tmp_path, [run(values={"published.transfer": -0.25})]) / "a4.csv"
    assert row(a4, "From Corollary 5") == ["-0.2500"]


def test_the_papers_title_is_only_for_the_papers_experiment(both_papers, tmp_path):
    for name, authors in (("a4", "Wasserer et al., Table 4"), ("b3", "Ghoshdastidar, Table 3")):
        assert authors in (both_papers / f"{name}.caption.tex").read_text().splitlines()[0]
    others = {
        "data": run(dataset="cats"),
        "loss": run("ideas:Mine", recipe={"loss": {"name": "ideas:Mine"}}),
        "objective": run(recipe={"posterior": {"objective": "ideas:mine"}}),
        "bound": run(values={"own.mine": 1.0}),
    }
    for name, one in others.items():
        (path,) = tabulate(tmp_path / name, [one]).glob("a[24].caption.tex")
        assert "Table" not in path.read_text() and "Differs" not in path.read_text()


def test_a_users_bounds_get_rows_that_do_not_pass_for_certificates(tmp_path):
    simclr = run("simclr", tau=1.0, dataset="cats", values={"own.other": 4.00001})
    tables = tabulate(tmp_path, [*researchers_grid(), simclr])
    assert row(tables / "a4.csv", "_tight_2") == ["1.2441 ± 0.0100"] * 4
    assert row(tables / "b2.csv", "other") == ["4.0001", "–"]
    assert "textbf" not in (tables / "a4.tex").read_text()
    assert "has not checked that they hold" in (tables / "a4.caption.tex").read_text()
    assert ["Own bound", "own.other"] in [texts[:2] for texts in read(tables / "glossary.csv")]
    assert "tight" not in (tables / "certificates.tex").read_text()


def test_objectives_are_told_apart_even_where_the_losses_differ(tmp_path):
    runs = [run(recipe={"posterior": {"objective": "ideas:mine"}}), run("bt")]
    headings = read(tabulate(tmp_path, runs) / "a4.csv")[0][2:]
    assert [text.rpartition(", ")[2] for text in headings] == [
        "mine objective",
        "classic objective",
    ]
    assert "objective ideas:mine" in (tabulate(tmp_path, runs[:1]) / "a4.caption.tex").read_text()


def test_text_outputs_load_no_heavy_library():
    code = (
        "import sys, pacssl.stages.reporting;"
        "assert not {'torch', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
