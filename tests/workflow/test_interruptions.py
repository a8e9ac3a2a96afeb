"""However a study is stopped, its jobs end or finish cleanly, and it goes on without loss."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from miniature import CONFIG, ROOT, run_in_process, write_images

from pacssl.cli.main import main
from pacssl.runner.journal import Journal

RUN = ["run", "mini.json"]
SNAKEMAKE = ["snakemake", "-s", ROOT / "Snakefile", "--configfile", "mini.json", "--cores", "1"]


@contextmanager
def training(out, *command, **config):
    """The process of a study whose prior has a checkpoint."""
    write_images("stripes.npz")
    Path("mini.json").write_text(json.dumps(CONFIG | config))
    process = subprocess.Popen(
        [sys.executable, "-m", *command],
        env=os.environ | {"PACSSL_CHECKPOINT_SECONDS": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        while not any(out.glob("results/mini/priors/*/prior.checkpoint")):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.002)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def states(study):
    journal = Journal(study)
    jobs = {job.stage: job.state for job in journal.jobs()}
    return bool(journal.live_runs()), jobs["data"], jobs["prior"], jobs["pilot"]


def weights(study):
    return json.loads(next(study.glob("priors/*/prior.json")).read_text())["weights"]


def test_after_a_kill_the_same_command_ends_bit_for_bit_the_same(folder, capsys):
    out = folder / "out {1}"
    study, command = out / "results/mini", [*RUN, "--out", out.name, "--", "--until", "prior"]
    with training(out, "pacssl", *command) as process:
        os.killpg(process.pid, signal.SIGSTOP)
        assert states(study) == (True, "done", "running", "waiting")
        assert main(command) == 1
        assert "Another run is at work on out {1}/results/mini" in capsys.readouterr().err
        (snakemake,) = psutil.Process(process.pid).children()
    psutil.wait_procs([snakemake], timeout=1)
    assert states(study) == (False, "done", "failed", "waiting")
    assert main(command) == 0
    assert "Resuming after step" in next(study.glob("priors/*/prior.log")).read_text()
    assert not any(study.glob("priors/*/*.checkpoint"))
    assert weights(study) == weights(run_in_process(folder, CONFIG, "prior"))


def test_a_job_that_outlives_snakemake_is_not_repeated(folder):
    study = folder / "results/mini"
    with training(folder, *SNAKEMAKE, "--until", "prior") as process:
        process.kill()
        process.communicate()  # until the orphans close its output
    assert states(study) == (False, "done", "done", "waiting")
    assert any(folder.glob(".snakemake/locks/*"))
    assert main([*RUN, "--", "--until", "prior"]) == 0
    assert "reusing a kept result" in next(study.glob("priors/*/prior.log")).read_text()


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["Ctrl-C", "killed"],
)
def test_the_jobs_end_with_pacssl_run(folder, send, number):
    with training(folder, "pacssl", *RUN, prior={"epochs": 10_000}) as process:
        send(process.pid, number)
        output, deadline = process.communicate(timeout=120)[0], time.monotonic() + 120
        while (found := states(folder / "results/mini"))[0] or found[2] == "running":
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert "Traceback" not in output and not any(folder.glob(".snakemake/locks/*"))
    if number == signal.SIGINT:
        assert process.returncode == 130 and "Stopped." in output
