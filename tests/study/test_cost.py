"""The cost model against a count of the images that really pass through the network."""

from collections import Counter

import pytest
from miniature import CONFIG, write_images

from pacssl.models.network import Network
from pacssl.runner.work import work_left
from pacssl.stages.running import run_tasks
from pacssl.store.contents import MeasurementRecord
from pacssl.store.records import read_stage_record
from pacssl.study.study import Study


def test_each_stage_does_the_work_that_is_counted(folder, monkeypatch):
    write_images(folder / "stripes.npz")
    measure = {"passes": 2, "test_passes": 1, "units_per_draw": 10}
    config = CONFIG | {"prior": {"epochs": 2}, "measure": measure}
    plan, call, seen = Study(config), Network.__call__, Counter()
    left = work_left(plan, plan.wanted())
    counted = {task.stage: n for task, work in left.items() if (n := work.trained + work.forward)}

    def counting(network, images):
        seen[task.stage] += len(images)
        return call(network, images)

    monkeypatch.setattr(Network, "__call__", counting)
    for task in (task for task in left if task.stage in {"data", *counted}):
        run_tasks(plan, [task])
    assert len(counted) == 8 and counted == pytest.approx(seen, rel=0.25)
    assert (counted["prior"], counted["posterior"]) == (seen["prior"], seen["posterior"])
    ((task, work),) = ((task, work) for task, work in left.items() if work.draws)
    often = read_stage_record(task.record).content_as(MeasurementRecord).many_draws
    assert work.draws == often.observed.terms["zero_one"].monte_carlo.draws
