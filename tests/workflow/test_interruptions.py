"""However a study is stopped, its jobs end or finish cleanly, and it goes on without loss."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from miniature import CONFIG, Project, run_in_process

from pacssl.study.journal import Journal
from pacssl.study.standing import is_driven, standings

SAVES_OFTEN = {"PACSSL_CHECKPOINT_SECONDS": "0"}
ENDLESS = CONFIG | {"prior": {"epochs": 10_000}}


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


def once_training(project, process):
    """The processes below `process`, as soon as the prior has a checkpoint."""
    while not any(project.study.glob("priors/*/prior.checkpoint")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    return psutil.Process(process.pid).children(recursive=True)


def states(project):
    journal = Journal(project.study)
    jobs = {job.entry.stage: job.state for job in standings(journal)}
    return is_driven(journal), jobs["data"], jobs["prior"], jobs["pilot"]


def weights(study):
    return json.loads(next(study.glob("priors/*/prior.json")).read_text())["weights"]


def test_a_killed_training_resumes_and_ends_bit_for_bit_the_same(project, tmp_path):
    process = project.start("--until", "prior", environment=SAVES_OFTEN)
    jobs = once_training(project, process)
    os.killpg(process.pid, signal.SIGSTOP)
    before = states(project)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    psutil.wait_procs(jobs, timeout=1)
    assert before == (True, "done", "running", "waiting")
    assert states(project) == (False, "done", "failed", "waiting")
    assert not any(project.study.glob("priors/*/prior.json"))
    project.run("--until", "prior", "--nolock")
    assert "Resuming after step" in next(project.study.glob("priors/*/prior.log")).read_text()
    assert not any(project.study.glob("priors/*/*.checkpoint"))
    assert weights(project.study) == weights(
        run_in_process(tmp_path, CONFIG | {"study": "unbroken"}, "prior")
    )


def test_a_job_that_outlives_snakemake_is_not_repeated(project):
    process = project.start("--until", "prior", environment=SAVES_OFTEN)
    orphans = once_training(project, process)
    process.kill()
    process.communicate()  # until the orphans close its output
    assert orphans and any(project.study.glob("priors/*/prior.json"))
    assert states(project) == (False, "done", "done", "waiting")
    project.run("--unlock")
    assert "reusing a kept result" in project.run("--until", "prior")


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["SIGTERM", "Ctrl-C"],
)
def test_pacssl_run_ends_its_jobs_without_a_traceback(project, send, number):
    (project.folder / "endless.yaml").write_text(json.dumps(ENDLESS))
    process = subprocess.Popen(
        [sys.executable, "-m", "pacssl", "run", "endless.yaml"],
        cwd=project.folder,
        env=os.environ | SAVES_OFTEN,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        once_training(project, process)
        send(process.pid, number)
        output = process.communicate(timeout=120)[0]  # a job that lived on would hold it open
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 128 + number
    assert "Traceback" not in output and "Stopped." in output
    assert not any(project.folder.glob(".snakemake/locks/*"))
