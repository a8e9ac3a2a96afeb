"""What the Snakefile does before any job runs, and what `--rerun-triggers` cannot hide."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from miniature import CONFIG, run_in_process, write_images

from pacssl import InputError
from pacssl.jobs import planning
from pacssl.jobs.planning import changes_by_trigger, check_rerun_triggers, plan_study
from pacssl.study.study import Study


@pytest.fixture(autouse=True)
def images_file(folder):
    write_images(folder / "stripes.npz")


def test_a_clusters_job_inherits_the_plan_and_looks_at_no_images(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    study, _ = plan_study(CONFIG, Path("results/mini"))
    (tmp_path / "stripes.npz").unlink()
    monkeypatch.setattr(planning, "_PICKLED_HERE", set())  # as in another process
    assert list(plan_study(CONFIG, Path("results/mini"))[0].tasks) == list(study.tasks)


def test_a_study_without_custom_code_is_planned_without_torch():
    program = f"""if True:
        import sys
        from pathlib import Path
        from pacssl.jobs.planning import plan_study
        study, _ = plan_study({CONFIG}, Path("results/mini"))
        print(all(task.code for task in study.wanted()), "torch" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"True False\n"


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
