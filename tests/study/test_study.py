"""The tasks of the shipped configs, and which settings reach which stage."""

from collections import Counter
from functools import cache

import pytest
from miniature import CONFIG, ROOT, write_images

from pacssl.config.loading import read_config
from pacssl.runner.work import work_left
from pacssl.study.study import Study


@pytest.fixture(autouse=True)
def images_file(folder):
    write_images(folder / "stripes.npz")


def plan(**config):
    return Study(CONFIG | config)


@cache
def shipped(name):
    return Study(read_config(ROOT / "config" / f"{name}.yaml"))


def changed_stages(before, after):
    """The stages of runs whose own settings or code differ between two studies."""
    old = [(task.stage, task.settings, task.code) for task in before.tasks.values()]
    stages = {t.stage for t in after.tasks.values() if (t.stage, t.settings, t.code) not in old}
    return stages - {"results", "table", "figure", "report"}


@pytest.mark.parametrize("path", sorted((ROOT / "config").rglob("*.yaml")), ids=lambda p: p.stem)
def test_shipped_configs_plan_without_data(path):
    assert shipped(str(path.relative_to(ROOT / "config").with_suffix(""))).runs


def test_the_demo_has_every_cell_and_its_sweep_reuses_them():
    runs = shipped("config").runs
    tabled = Counter(run.recipe.loss.name for run in runs if run.in_tables)
    assert tabled == {"vicreg": 7, "scl": 1, "bt": 1, "simclr": 4}
    assert sum(run.in_tables and run.alpha is not None for run in runs) == 4


def test_the_papers_searches_share_delta_among_their_candidates():
    runs = shipped("paper").runs
    paid = {(run.recipe.loss.name == "simclr", run.candidates) for run in runs if run.in_tables}
    assert paid == {(False, 3), (True, 48)}
    assert sum(run.alpha is not None for run in runs) == 2 * 5 * 7 * 5


def test_the_fast_config_costs_under_a_fiftieth():
    fast, full = (
        sum(work.nominal_seconds(t.run) for t, work in work_left(plan, plan.wanted()).items())
        for plan in map(shipped, ("paper-fast", "paper"))
    )
    assert 0 < 50 * fast < full


def test_the_fast_config_has_the_papers_cells_and_differs_in_training_alone():
    def cells(name):
        return {
            (
                run.data.folder,
                run.in_tables,
                run.alpha,
                run.recipe.prior.kind == "random",
                run.recipe.model_dump_json(exclude={"prior", "posterior"}),
            )
            for run in shipped(name).runs
            if run.recipe.seed == 0
        }

    fast, full = cells("paper-fast"), cells("paper")
    assert {cell[:1] + cell[3:] for cell in fast} == {cell[:1] + cell[3:] for cell in full}
    assert fast <= full and sum(in_tables for _, in_tables, *_ in fast) == 2 * (9 + 4 + 2)


def test_sweep_runs_skip_the_stages_that_they_do_not_need():
    sweep = {"alphas": [2], "experiments": [{"loss": {"name": "scl"}}]}
    stages = {t.stage for t in plan(experiments=[], loss=None, sweep=sweep).wanted() if t.run}
    assert stages == {"data", "prior", "posterior", "probe"}


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"certificate": {"delta": 0.01}}, {"certificate"}),
        ({"measure": CONFIG["measure"] | {"passes": 7}}, {"measure"}),
        ({"measure": CONFIG["measure"] | {"fixed_passes": 2}}, {"holdout", "drawn"}),
        ({"augment": {"blur_probability": 0}, "posterior": {"eta": 1}}, set()),
        ({"probe": {"epochs": 7}}, {"probe"}),
        (
            {"posterior": {"eta": 2}},
            {"posterior", "drawn", "probe", "sigma", "measure", "certificate"},
        ),
        ({"threads": 2, "device": "cpu", "budget": "Small."}, set()),
    ],
)
def test_a_setting_reaches_exactly_the_stages_that_use_it(change, stages):
    assert changed_stages(plan(), plan(**change)) == stages


def test_delta_remeasures_simclr_and_never_retrains():
    loss = {"name": "simclr"}
    after = plan(loss=loss, certificate={"delta": 0.01})
    assert changed_stages(plan(loss=loss), after) == {"measure", "certificate"}


def test_the_long_measurement_can_be_turned_off():
    stages = {stage for stage, _ in plan(measure={"passes": 0}).tasks}
    assert {"holdout", "drawn", "certificate"} <= stages and "measure" not in stages


def test_an_edit_to_what_a_users_encoder_imports_retrains(tmp_path, monkeypatch):
    plans = []
    for width in (1, 2):
        (folder := tmp_path / f"version{width}").mkdir()
        (folder / "nets.py").write_text("from layers import Net\n")
        (folder / "layers.py").write_text(f"Net = {width}\n")
        monkeypatch.syspath_prepend(folder)
        plans.append(plan(encoder="nets:Net"))
        changed_stages(plans[-1], plans[-1])  # reads the code now
    assert "prior" in changed_stages(*plans) and "data" not in changed_stages(*plans)
