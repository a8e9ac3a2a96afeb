"""The summary of a study in the terminal, with its findings."""

import pytest
from report.synthetic import (
    paper_grid,
    run,
    sweep_grid,
    write_study,
)

from pacssl.report.findings import describe_findings
from pacssl.report.pages.summary import summarise_study
from pacssl.report.results import read_results


def words(folder):
    return " ".join(summarise_study(folder).split())


def test_no_sentence_states_the_least_of_several_bounds(tmp_path):
    values = [{"holdout.top1_error": 0.0777, "drawn.top1_error": 0.0711}, {}]
    results = read_results(
        write_study(tmp_path, [run(seed=s, values=v) for s, v in enumerate(values)])
    )
    text = " ".join(describe_findings(results))
    assert "each of 2 runs gets at most 9.40%" in text and "7.77" not in text and "7.11" not in text


def test_a_collapsed_run_is_not_recommended(tmp_path):
    text = words(write_study(tmp_path, [run(collapsed=True)]))
    assert "collapsed" in text
    assert "images wrong" not in text and "Use the" not in text


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "0 of 5 cases for the stored draw, and 0 of 5 cases for"),
        ({"kl": 0.0, "drawn.loss": 0.5}, "equals the prior"),
        ({"drawn.loss": 0.83 - 1e-12}, "0 of 5 cases for the stored draw"),
        ({"drawn.loss": 0.82}, "1 of 5 cases for the stored draw"),
        ({"certified.zero_one": 0.08}, "1 of 5 cases for the posterior's average"),
        ({}, "as tight as every published formula in 1 of 1"),
        ({"published.catoni": 0.85}, "as tight as every published formula in 0 of 1"),
    ],
)
def test_the_numbers_decide_whether_the_posterior_improves_a_bound(tmp_path, values, expected):
    assert expected in words(write_study(tmp_path, [run(values=values)]))


def test_the_unit_is_named_with_what_was_left_out(tmp_path):
    population = {"unit": "group", "grouped_by": "patient", "left_out": {"labelled Skip": 7}}
    text = words(write_study(tmp_path, [run()], data={"population": population}))
    assert "n = 1,000 groups" in text and "the same patient" in text and "7 labelled Skip" in text


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"test.drawn.top1_error": 0.2}, "refute 1 bound"),
        ({"test.holdout.top1_error": 0.1}, "by up to 1.2 standard errors"),
        ({"drawn.zero_one": 1.0}, "says nothing"),
        ({"holdout.probe_cross_entropy": 2.4}, "says nothing"),
    ],
)
def test_a_bound_that_is_exceeded_or_vacuous_is_pointed_out(tmp_path, values, expected):
    assert expected not in words(write_study(tmp_path, [run()]))
    assert expected in words(write_study(tmp_path, [run(values=values)]))


def test_unlabelled_data_gets_no_word_on_probes(tmp_path):
    only = run() | {"values": {"n": 50, "holdout.loss": 0.9, "test.holdout.loss": 0.8}}
    text = words(write_study(tmp_path, [only], classes=[], joint=True))
    assert "loss of at most 0.9000 (test split: 0.8000)" in text
    assert "hold together" in text
    assert "probe" not in text.replace(str(tmp_path), "")


def test_many_runs_get_a_line_each_for_error_and_loss(tmp_path):
    lines = summarise_study(write_study(tmp_path, paper_grid() + sweep_grid())).splitlines()
    assert sum(line.startswith(("VICReg,", "SCL,", "BT,", "SimCLR,")) for line in lines) == 26
    assert max(len(line) for line in lines if str(tmp_path) not in line) <= 100


@pytest.mark.parametrize(
    ("data", "changes", "pointed"),
    [
        ({}, {}, True),
        ({"own": False}, {}, False),
        ({"shape": [32, 32, 1]}, {}, False),
        ({"sizes": {"prior": 15_000, "certificate": 5000, "test": 1000}}, {}, False),
        ({}, {"pretrained": True}, False),
    ],
)
def test_few_own_photos_are_pointed_to_a_pretrained_encoder(tmp_path, data, changes, pointed):
    write_study(
        tmp_path,
        [run(**changes), run(seed=1, **changes)],
        data={"own": True, "shape": [32, 32, 3]} | data,
    )
    assert summarise_study(tmp_path).endswith("\n--encoder facebook/dinov2-small") == pointed
