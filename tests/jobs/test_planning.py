"""What the Snakefile does before any job runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from miniature import CONFIG, write_images

from pacssl.jobs import planning
from pacssl.jobs.planning import plan_study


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
