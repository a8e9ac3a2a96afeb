"""Grids, names, settings errors and what reaches a stage, without running a job."""

import os
from collections import Counter
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniature import CONFIG, ROOT, run_in_process, stripes, write_images

from pacssl.config.loading import read_config
from pacssl.jobs import planning
from pacssl.jobs.planning import plan_study
from pacssl.report.results_files import read_results
from pacssl.runner.work import work_left
from pacssl.study.study import Study
from pacssl.utils.errors import InputError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "stripes.npz")


def plan(**config):
    return Study(CONFIG | config)


@cache
def shipped(name):
    return Study(read_config(ROOT / "config" / f"{name}.yaml"))


def changed_stages(before, after):
    """Those whose own settings or code differ."""
    old = [(task.stage, task.settings, task.code) for task in before.tasks.values()]
    stages = {t.stage for t in after.tasks.values() if (t.stage, t.settings, t.code) not in old}
    return stages - {"results", "table", "figure", "report"}


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda p: p.stem)
def test_shipped_configs_plan_without_data(path):
    assert shipped(path.stem).runs


def test_the_demo_has_every_cell_and_its_sweep_reuses_them():
    runs = shipped("config").runs
    tabled = Counter(run.recipe.loss.name for run in runs if run.in_tables)
    assert tabled == {"vicreg": 7, "scl": 1, "bt": 1, "simclr": 4}
    assert sum(run.in_tables and run.alpha is not None for run in runs) == 4


def test_the_papers_searches_pay_for_their_candidates():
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


@pytest.mark.parametrize(
    ("loss", "beta", "lam"),
    [({"beta": 0.5}, 0.5, 1.5), ({"name": "scl"}, 1, 3), ({"name": "bt"}, 1 / 3, 1)],
)
def test_the_sl_ratio_follows_the_number_of_classes(loss, beta, lam):
    settings = plan(loss=loss | {"ratio": "sl"}).runs[0].recipe.loss
    assert (settings.parameters["beta"], settings.parameters["lambda"]) == pytest.approx(
        (beta, lam)
    )


def test_equal_settings_share_a_run_however_they_are_spelt():
    spellings = [{"name": "vicreg", "lambda": 3}, {"name": "vicreg", "beta": "1.0", "ratio": 1}]
    experiments = [{"loss": loss} for loss in spellings] + [{"prior": {"eta": "1e-6"}}]
    (run,) = plan(experiments=experiments).runs
    assert run.name.startswith("stripes-vicreg-b1-l3-crop-s0-")


@pytest.mark.parametrize(
    ("default", "experiment", "read", "expected"),
    [
        ({"loss": "bt"}, {"loss": {"beta": 0.5}}, "loss.name", ["bt"]),
        ({"loss": ["bt", "scl"]}, {"loss": {"beta": 1}}, "loss.name", ["bt", "scl"]),
        ({"encoder": "resnet18"}, {"encoder": {"dim": 4}}, "encoder.name", ["resnet18"]),
        ({}, {"encoder": "resnet18"}, "encoder.dim", [8]),
        ({}, {"prior": [{"sigma": 0.1}, {"sigma": 0.2}]}, "prior.epochs", [4, 4]),
        ({}, {"training": {"epochs": [5, 6]}}, "prior.epochs", [5, 6]),
        ({"seed": [1, 2]}, {"seed": 3}, "seed", [3]),
    ],
)
def test_an_experiment_replaces_only_the_keys_that_it_gives(default, experiment, read, expected):
    runs = plan(**default, experiments=[experiment]).runs
    assert [attrgetter(read)(run.recipe) for run in runs] == expected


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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sead": 1}, "sead: unknown key. Did you mean seed?"),
        ({"loss": {"lamda": 1}}, "loss: vicreg has no lamda. Did you mean lambda?"),
        ({"certificate": {"delta": 1.5}}, "certificate.delta: must be less than 1, not 1.5"),
        ({"batch_size": 300}, "batch_size: the prior split of stripes has 2"),
        ({"datasets": [{"name": "x", "path": "absent"}]}, "absent"),
        ({"loss": {"name": "scl", "beta": 2}}, "scl has beta = 1"),
        ({"loss": {"name": "simclr", "ratio": "sl"}}, "loss.ratio: simclr has no ratio"),
        ({"loss": {"name": "byol"}}, "use one of vicreg, scl, bt, simclr"),
        ({"seed": []}, "seed: the list is empty"),
        ({"prior": 3}, "prior: expected a block"),
        ({"encoder": "nowhere:Net"}, "Cannot find the module nowhere"),
        ({"loss": "nowhere:Loss"}, "Cannot import nowhere:Loss"),
        ({"loss": "json:loads"}, "must be a subclass of pacssl.Loss"),
        ({"augment": {"name": "json:loads"}}, "must be a subclass of pacssl.Augmentation"),
        ({"experiments": [{}, {"dataset": "x"}]}, "experiment 2, dataset: x is not among stripes"),
        ({"encoder": {"arguments": {"widht": 3}}}, "small has no argument widht"),
        ({"sweep": {"alphas": [1]}}, "sweep: add `experiments`"),
        ({"experiments": [{"loss": "bt"}]}, "loss: no run would use it"),
        ({"study": "../up"}, "study: "),
    ],
)
def test_a_bad_setting_names_its_key(change, message):
    with pytest.raises(InputError) as error:
        plan(**change)
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("budget: Café, réduit\t\r\nseed: 1\r\n".encode(encoding))
    assert read_config(tmp_path / "c.yaml") == {"budget": "Café, réduit", "seed": 1}


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("prior: {epochs: 1}\nprior: {sigma: 1}\n")
    with pytest.raises(InputError, match="line 2: prior is given twice"):
        read_config(tmp_path / "c.yaml")


def test_abstention_without_labels_is_refused(tmp_path):
    np.savez("stripes.npz", images=stripes(400)[0])
    with pytest.raises(InputError, match="needs labels"):
        plan(loss="vicreg", certificate={"max_error": 0.1})


def test_prior_fraction_is_an_axis_and_at_zero_the_prior_is_random():
    runs = Study({"datasets": [{"name": "mnist", "prior_fraction": [0, 0.5]}]}).runs
    found = [(r.data.survey.sizes["certificate"], r.recipe.prior.kind, r.candidates) for r in runs]
    assert found == [(60_000, "random", 1), (30_000, "probabilistic", 1)]
    assert len({run.cell for run in runs}) == 2


def test_each_cut_of_a_data_set_says_so_beside_the_title_of_its_images(tmp_path):
    write_images(tmp_path / "stripes.npz")
    data = CONFIG["datasets"][0] | {"title": "Stripes", "imbalance": [1, 2], "prior_fraction": 0.5}
    config = CONFIG | {"datasets": [data], "only": ["a6"], "prior": {"epochs": 1}}
    study = run_in_process(tmp_path, config)
    even, thinned = read_results(study).study.datasets.values()
    assert (even.title, thinned.title) == ("Stripes, imbalance 1", "Stripes, imbalance 2")
    assert thinned.sizes["prior"] < 0.9 * even.sizes["prior"]
    rows = pd.read_csv(study / "results.csv")
    assert set(zip(rows.dataset, rows.imbalance, strict=True)) == {("stripes", 1), ("stripes", 2)}


def test_a_long_tail_is_in_the_title_even_as_the_only_cut():
    (run,) = Study({"datasets": [{"name": "mnist", "imbalance": 10}]}).runs
    assert (run.data.name, run.data.described()["cut"]) == ("mnist", ", imbalance 10")


def test_a_search_over_a_losss_weights_shares_delta():
    losses = [{"beta": [0.5, 1], "lambda": [1, 10]}, {"name": "simclr", "tau": [0.2, 0.5, 1]}]
    config = {"datasets": ["mnist"], "loss": losses}
    assert [run.candidates for run in Study(config | {"search_loss": True}).runs] == [4] * 4 + [
        3
    ] * 3
    assert {run.candidates for run in Study(config).runs} == {1}


def test_a_clusters_job_inherits_the_plan_and_looks_at_no_images(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    made, _ = plan_study(CONFIG, Path("results/mini"))
    (tmp_path / "stripes.npz").unlink()
    monkeypatch.setattr(planning, "_HANDED_DOWN", set())  # as in another process
    assert list(plan_study(CONFIG, Path("results/mini"))[0].tasks) == list(made.tasks)
