"""The cost model against a count of the images that really pass through the network."""

from collections import Counter

import pytest
from miniature import CONFIG, run_in_process, write_images
from pacssl.study.cost import costs
from pacssl.study.job import Job

from pacssl.models.network import Network
from pacssl.study.plan import Plan


def test_each_stage_does_the_work_that_is_counted(folder, monkeypatch):
    write_images(folder / "stripes.npz")
    config, stages, seen = CONFIG | {"prior": {"epochs": 2}}, [], Counter()
    call, run = Network.__call__, Job.run

    def counting(network, images):
        seen[stages[-1]] += len(images)
        return call(network, images)

    monkeypatch.setattr(Network, "__call__", counting)
    monkeypatch.setattr(Job, "run", lambda job: (stages.append(job.stage), run(job)))
    run_in_process(folder, config, "sigma")
    works = {task.stage: cost.work for task, cost in costs(Plan(config)).items() if cost.recipe}
    counted = {stage: w.trained + w.shrunk + w.views + w.clean for stage, w in works.items()}
    assert len(counted) == 8 and counted == pytest.approx(seen, rel=0.2)
    assert (counted["prior"], counted["posterior"]) == (seen["prior"], seen["posterior"])
