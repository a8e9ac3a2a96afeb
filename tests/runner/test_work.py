"""The work that is counted for each job, against the images that really pass the encoder."""

import shutil
from collections import Counter

import pytest
from miniature import CONFIG, run_in_process, write_images

from pacssl.models.encoder import Encoder
from pacssl.runner.forecast import outdated_tasks
from pacssl.runner.work import work_left
from pacssl.stages.running import run_tasks
from pacssl.store.contents import MeasurementRecord
from pacssl.store.records import read_stage_record
from pacssl.store.tensor_files import CheckpointFile
from pacssl.study.study import Study

SHORT = CONFIG | {"prior": {"epochs": 1}}


def work_by_stage(config):
    study = Study(config)
    return {task.stage: work for task, work in work_left(study, outdated_tasks(study)).items()}


def test_checkpoints_and_kept_results_are_not_counted_again(folder, monkeypatch):
    write_images(folder / "stripes.npz")
    whole, save = work_by_stage(SHORT), CheckpointFile.save

    def stop_after_three(checkpoint, state, done):
        save(checkpoint, state, done)
        if done == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("PACSSL_CHECKPOINT_SECONDS", "0")
        patch.setattr(CheckpointFile, "save", stop_after_three)
        run_in_process(folder, SHORT, "prior")
    assert work_by_stage(SHORT)["prior"].trained == whole["prior"].trained - 3 * 2 * 20

    results = run_in_process(folder, SHORT, "prior")
    assert work_by_stage(SHORT).keys() == whole.keys() - {"data", "prior"}
    next(results.glob("priors/*/prior.json")).unlink()
    shutil.rmtree(results / "data")
    now = work_by_stage(SHORT)
    assert not now["prior"].trained and now["posterior"].trained and "data" in now


def test_each_stage_does_the_work_that_is_counted(folder, monkeypatch):
    write_images(folder / "stripes.npz")
    measure = {"passes": 2, "test_passes": 1, "units_per_draw": 10}
    config = CONFIG | {"prior": {"epochs": 2}, "measure": measure}
    study, call, seen = Study(config), Encoder.features, Counter()
    left = work_left(study, study.wanted())
    counted = {task.stage: n for task, work in left.items() if (n := work.trained + work.forward)}

    def counting(encoder, images):
        seen[task.stage] += len(images)
        return call(encoder, images)

    monkeypatch.setattr(Encoder, "features", counting)
    for task in (task for task in left if task.stage in {"data", *counted}):
        run_tasks(study, [task])
    assert len(counted) == 8 and counted == pytest.approx(seen, rel=0.25)
    assert (counted["prior"], counted["posterior"]) == (seen["prior"], seen["posterior"])
    ((task, work),) = ((task, work) for task, work in left.items() if work.draws)
    many_draws = read_stage_record(task.record).content_as(MeasurementRecord).many_draws
    assert work.draws == many_draws.terms["zero_one"].monte_carlo.draws
