"""Which runs and stages each table and figure needs."""

import pytest
from report.synthetic import paper_grid, run, sweep_grid

from pacssl.report.layouts import OUTPUTS, required_stages
from pacssl.report.study_file import RunEntry

RANDOM = run("simclr", tau=0.5, tag="-random", prior_kind="random")
TRUNCATED = run("simclr", tau=0.5, tag="-truncated", head="truncate")
INFORMED = run("simclr", tau=0.5, prior_kind="probabilistic")
STUDY = [*paper_grid(), *paper_grid(dataset="cifar10"), *sweep_grid(), RANDOM, TRUNCATED]
BOTH = {"certificate", "probe"}


def needs(name, runs):
    return required_stages(name, [RunEntry(**one) for one in runs])


@pytest.mark.parametrize(
    ("name", "count", "stages"),
    [
        ("a1", 50, {"probe"}),
        ("a4", 6, BOTH | {"own_bounds"}),
        ("a5", 6, BOTH),
        ("a6", 12, {"probe"}),
        ("b4", 4, {"certificate", "own_bounds"}),
        ("b6", 4, BOTH),
        ("comparison", 26, BOTH),
        ("certificates", 28, {"certificate"}),
        ("bounds", 28, {"certificate", "own_bounds"}),
    ],
)
def test_an_output_needs_only_the_runs_and_stages_that_it_shows(name, count, stages):
    assert list(needs(name, STUDY).values()) == [stages] * count


def test_a_search_needs_its_certificates_even_for_a_table_of_probes():
    candidates = [run() | {"name": name} for name in ("one", "other")]
    assert needs("a6", candidates) == {"one": BOTH, "other": BOTH}


def test_a_changed_prior_or_head_is_set_against_the_same_setting_without_the_change():
    assert set(needs("priors", STUDY)) == {INFORMED["name"], RANDOM["name"]}
    assert set(needs("heads", STUDY)) == {INFORMED["name"], TRUNCATED["name"]}
    assert not needs("priors", [RANDOM])
    assert set(needs("b4", [RANDOM])) == {RANDOM["name"]}


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_picks_the_same_runs_once_the_others_are_left_out(name):
    required = needs(name, STUDY)
    assert required
    assert needs(name, [one for one in STUDY if one["name"] in required]) == required
