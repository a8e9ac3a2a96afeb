"""What the second release stored still opens. The fixtures were written by commit eb86c69."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import numbers, run_in_process

import pacssl
from pacssl.cli import run as run_command
from pacssl.cli.main import main
from pacssl.data.preparing import prepare
from pacssl.store.finished_runs import open_run, read_data_settings
from pacssl.store.records import read_stage_record
from pacssl.study.study import Study

VERSION = 2
STUDY = Path("results/finished")


def pixels(study):
    digests = read_stage_record(next(study.glob("data/*/dataset.json"))).content["pixels"]
    return digests["prior"], digests["train"]


@pytest.mark.parametrize("predictor", ["prior-mean", "drawn", "posterior"])
def test_a_finished_run_gives_the_outputs_that_it_gave(release, predictor):
    model = pacssl.load(STUDY, predictor, seed=0)
    release.assert_same_embeddings(model, predictor)
    assert len(model.certificates) == (0 if predictor == "posterior" else 2)


def test_its_images_are_cut_again_as_they_were(release, tmp_path):
    run = open_run(STUDY)
    assert (
        prepare(read_data_settings(run), tmp_path / "again", tmp_path, {}).checksum
        == run.data_checksum
    )


@pytest.mark.parametrize("change", [None, "data deleted", "label corrected"])
def test_under_keep_weights_it_keeps_its_split_and_trains_nothing(release, trained, change):
    before, loss = pixels(STUDY), numbers(STUDY)["holdout.loss"]
    if change == "data deleted":
        shutil.rmtree(STUDY / "data")
    elif change:
        arrays = dict(np.load("stripes.npz"))
        arrays["labels"][0] = (arrays["labels"][0] + 1) % 3
        np.savez("stripes.npz", **arrays)
    run_in_process(Path(), release.config, "table")
    assert not trained
    assert pixels(STUDY) == before
    assert numbers(STUDY)["holdout.loss"] == pytest.approx(loss, rel=0.2)
    model = pacssl.load(STUDY, "drawn")
    release.assert_same_embeddings(model, "drawn")
    assert model.certificates["drawn.loss"].format_version == 4


def test_without_keep_weights_it_is_split_anew_and_the_old_weights_stay(release):
    before, old = pixels(STUDY), next(STUDY.glob("priors/*/prior.safetensors")).read_bytes()
    run_in_process(Path(), release.config | {"keep_weights": False}, "prior")
    assert pixels(STUDY) != before
    assert old != next(STUDY.glob("priors/*/prior.safetensors")).read_bytes()
    assert old in {path.read_bytes() for path in STUDY.glob("priors/*/kept/*.safetensors")}


@pytest.mark.parametrize("release", [1, 2], indirect=True)
def test_run_with_data_and_keep_weights_fits_the_recipe_that_the_study_has(release, monkeypatch):
    shutil.copytree(STUDY, old := Path("out/results/stripes"))
    before = sorted(old.glob("priors/*")) + sorted(old.glob("runs/*"))
    configs = []
    monkeypatch.setattr(run_command, "_run_workflow", lambda _, config: configs.append(config) or 0)
    main(["run", "--data", "stripes.npz", "--out", "out", "--", "--config", "keep_weights=True"])
    plan = Study(configs[0] | {"keep_weights": True}, Path("out"))
    trainings = [task for task in plan.wanted() if task.trains]
    assert [task.record.parent for task in trainings] == before
    assert all(task.up_to_date for task in trainings)
