"""Snakemake's `--rerun-triggers` cannot hide a stale result."""

import pytest
from miniature import CONFIG, run_in_process, write_images

from pacssl import InputError
from pacssl.jobs.triggers import changes_by_trigger, check_rerun_triggers
from pacssl.study.study import Study


def test_changes_are_sorted_by_snakemakes_triggers(folder):
    config = CONFIG | {"prior": {"epochs": 1}, "measure": {"passes": 0, "test_passes": 1}}
    write_images("stripes.npz", 200)
    run_in_process(folder, config)
    write_images("stripes.npz", 201)
    stricter = Study(config | {"certificate": {"delta": 0.01}})
    tasks = {task.stage: task for task in stricter.wanted()}
    assert changes_by_trigger(tasks["data"])["input"] == ["the data's files changed"]
    for stage in ("data", "results"):
        check_rerun_triggers(tasks[stage], {"mtime"})
    with pytest.raises(InputError, match=r"leaves out `params`.*delta changed from 0.04 to 0.01"):
        check_rerun_triggers(tasks["certificate"], {"mtime", "code"})
