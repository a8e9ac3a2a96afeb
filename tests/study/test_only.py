"""`only` plans what some tables need, and keeps what is finished."""

import json
from collections import Counter
from pathlib import Path

import pytest
from miniature import CONFIG, ROOT, run_in_process, write_images
from pacssl.study.selection import targeted

from pacssl.errors import InputError
from pacssl.settings.file import read_config
from pacssl.study.cost import costs
from pacssl.study.plan import Plan

FAST = read_config(ROOT / "config" / "paper-fast.yaml")
pytestmark = pytest.mark.usefixtures("folder")


def test_a_table_gets_its_own_runs_which_the_whole_study_would_make_too():
    part, whole = Plan(FAST | {"only": "a4"}), Plan(FAST)
    cells = {(r.data.settings.name, r.recipe.augment.crop, r.recipe.loss.name) for r in part.runs}
    assert cells == {("mnist", True, loss) for loss in ("vicreg", "scl", "bt")}
    assert len(part.runs) == 6 and not part.has_sweep
    assert Counter(t.stage for t in costs(part) if t.trains) == {"prior": 4, "posterior": 4}
    assert all(t.settings == whole.tasks[key].settings for key, t in part.tasks.items() if t.name)


def test_the_sweep_alone_is_not_certified():
    plan = Plan(FAST | {"only": ["a1"]})
    assert {stage for stage, name in plan.tasks if name} == {"data", "prior", "posterior", "probe"}
    assert len(plan.runs) == 2 * 5 * 7 and plan.has_sweep


def test_a_twin_takes_the_unfinished_training_of_a_run_that_is_not_asked_for():
    sweep = {"alphas": [1], "experiments": [{"loss": {"beta": 0.5}}]}
    config = {"datasets": ["mnist"], "loss": {"ratio": "sl"}, "sweep": sweep}
    tabled, swept = (run.name for run in Plan(config).runs)
    assert [run.name for run in Plan(config | {"only": "a1"}).runs] == [swept]
    prior = Plan(config).tasks["prior", tabled].record
    prior.parent.mkdir(parents=True)
    prior.with_suffix(".checkpoint").touch()
    training = [(t.stage, t.name) for t in costs(Plan(config | {"only": "a1"})) if t.trains]
    assert training == [("prior", tabled), ("posterior", swept)]


def test_narrow_runs_add_up_and_say_what_they_remove(folder):
    write_images(folder / "stripes.npz", 200)
    config = {key: value for key, value in CONFIG.items() if key != "loss"} | {
        "prior": {"epochs": 1},
        "measure": {"passes": 0},
        "experiments": [
            {"loss": "bt"},
            {"loss": "simclr", "encoder": {"head": ["mlp", "truncate"]}},
        ],
    }

    def tables(only):
        study = run_in_process(folder, config | {"only": only}, "tables")
        runs = json.loads((study / "study.json").read_text())["runs"]
        assert {run["status"] for run in runs} == {"complete"}
        return {path.stem for path in study.glob("tables/*.csv")} - {"certificates", "comparison"}

    def waiting(**more):
        return {t.stage for t in Plan(config | more).tasks.values() if t.name and not t.settled}

    assert tables("a6") == {"a6"} and not list(folder.glob("results/*/runs/*/drawn.json"))
    assert tables("heads") == {"a6", "heads"} and not waiting(only="a6")
    assert waiting() == {"pilot", "holdout", "drawn", "sigma", "certificate"}  # of the first run
    assert not [line for line in Plan(config | {"only": "a6"}).changes() if "`only`" in line]
    stale = Plan(config | {"only": "a6", "certificate": {"delta": 0.01}})
    assert [line.rpartition(": ")[2] for line in stale.changes()[-2:]] == ["2.", "heads."]


@pytest.mark.parametrize(
    ("only", "message"),
    [("a4,a9", "no 'a9'. Use any of a1, a2, a3"), (["b4"], "no run for b4. It gives a4, a5, a6,")],
)
def test_a_wrong_name_gets_the_right_ones(only, message):
    with pytest.raises(InputError, match=message):
        Plan({"datasets": ["mnist"], "only": only})


def test_targets_name_tables_and_figures():
    targets = ["all", "./s/tables/a4.tex", "s/figures/a1.pdf", "t/tables/a2.md", "s/report.html"]
    assert targeted(targets, Path("s")) == {"s/tables/a4.tex": "a4", "s/figures/a1.pdf": "a1"}
    with pytest.raises(InputError, match="The figures are a1, bounds"):
        targeted(["s/figures/a4.png"], Path("s"))
