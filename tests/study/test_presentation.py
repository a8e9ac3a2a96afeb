"""`only` plans what some tables need, and keeps what is finished."""

import json
from collections import Counter

import pytest
from miniature import CONFIG, ROOT, run_in_process, write_images

from pacssl.config.loading import read_config
from pacssl.study.study import Study
from pacssl.utils.errors import InputError

FAST = read_config(ROOT / "config" / "paper-fast.yaml")
pytestmark = pytest.mark.usefixtures("folder")


def test_a_table_gets_its_own_runs_which_the_whole_study_would_make_too():
    part, whole = Study(FAST | {"only": "a4"}), Study(FAST)
    runs = {
        task.run.name: task.run for task in part.wanted() if task.stage == "certificate"
    }.values()
    cells = {(r.data.settings.name, r.recipe.augment.crop, r.recipe.loss.name) for r in runs}
    assert cells == {("mnist", True, loss) for loss in ("vicreg", "scl", "bt")} and len(runs) == 6
    assert Counter(t.stage for t in part.wanted() if t.trains) == {"prior": 4, "posterior": 4}
    assert all(t.settings == whole.tasks[t.stage, t.name].settings for t in part.wanted() if t.run)
    assert part.tasks["table", "a4"].settings == whole.tasks["table", "a4"].settings


def test_the_sweep_alone_is_not_certified():
    stages = Counter(task.stage for task in Study(FAST | {"only": ["a1"]}).wanted() if task.run)
    assert set(stages) == {"data", "prior", "posterior", "probe"} and stages["probe"] == 2 * 5 * 7


def test_a_run_takes_the_unfinished_training_of_an_equivalent_run_that_is_not_asked_for():
    sweep = {"alphas": [1], "experiments": [{"loss": {"beta": 0.5}}]}
    config = {"datasets": ["mnist"], "loss": {"ratio": "sl"}, "sweep": sweep}
    tabled, swept = (run.name for run in Study(config).runs)
    prior = Study(config).tasks["prior", swept].record
    prior.parent.mkdir(parents=True)
    prior.with_suffix(".checkpoint").touch()
    training = [(t.stage, t.name) for t in Study(config | {"only": "a4"}).wanted() if t.trains]
    assert training == [("prior", swept), ("posterior", tabled)]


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
        study = run_in_process(folder, config | {"only": only}, "table")
        runs = json.loads((study / "study.json").read_text())["runs"]
        assert {run["status"] for run in runs} == {"complete"}
        return {path.stem for path in study.glob("tables/*.csv")} & {"a6", "heads"}

    def waiting(**more):
        return {t.stage for t in Study(config | more).wanted() if t.run and not t.up_to_date}

    assert tables("a6") == {"a6"} and not list(folder.glob("results/*/runs/*/drawn.json"))
    assert tables("heads") == {"a6", "heads"} and not waiting(only="a6")
    assert waiting() == {"pilot", "holdout", "drawn", "sigma", "certificate"}  # of the first run
    assert not [line for line in Study(config | {"only": "a6"}).changes() if "`only`" in line]
    stale = Study(config | {"only": "a6", "certificate": {"delta": 0.01}})
    left_out, removed = stale.changes()[-2:]
    assert "of 2 runs" in left_out and "heads" in removed and "a6" not in removed


def test_an_edited_style_sheet_changes_only_the_figures(folder):
    def settings(size, **more):
        (folder / "paper.mplstyle").write_text(f"font.size: {size}")
        study = Study({"datasets": ["mnist"], "figure_style": "paper.mplstyle"} | more)
        return {key: task.settings for key, task in study.tasks.items()}

    first = settings(8)
    for other, stages in ((settings(9), {"figure"}), (settings(8, table_width=400), {"table"})):
        assert {key[0] for key in first if first[key] != other[key]} == stages


@pytest.mark.parametrize(
    ("only", "message"),
    [("a4,a9", "no 'a9'. Use any of a1, a2, a3"), (["b4"], "no run for b4. It gives a4, a5, a6,")],
)
def test_a_wrong_name_is_answered_with_the_valid_ones(only, message):
    with pytest.raises(InputError, match=message):
        Study({"datasets": ["mnist"], "only": only})
