"""The shipped profile against stand-ins for Slurm's commands, which mostly run no job."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from unittest.mock import Mock

import pytest
from miniature import CONFIG, ROOT, run_in_process, write_images

from pacssl.store.layout import STAGES

plugin = pytest.importorskip("snakemake_executor_plugin_slurm")

PROFILE = ROOT / "workflow" / "profiles" / "slurm"
COMMANDS = {
    "squeue": 'cat "$0.says"',
    "sacct": 'case "$*" in *JobIdRaw*) echo "1|CANCELLED by 1000";; *) exit 1;; esac',
    "sbatch": 'n=1; until mkdir "$0.$n" 2>/dev/null; do n=$((n + 1)); done\n'
    'printf "%s\\0" "$@" >"$0.$n/arguments"; echo $n',
    "scontrol": "echo 'MinJobAge = 300 sec'",
    "sinfo": "echo 'main*'",
    "sacctmgr": "echo 1234",
    "scancel": "true",
}


class MockSlurm:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir()
        for name, script in COMMANDS.items():
            (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.bin / name).chmod(0o755)

    def set_states(self, states):
        """Set the states that squeue gives for jobs 1, 2 and so on. With None, it fails."""
        file = self.bin / "squeue.says"
        file.unlink(missing_ok=True)
        if states is not None:
            file.write_text("".join(f"{n}|{state}\n" for n, state in enumerate(states, 1)))

    def snakemake(self, *arguments, status=1, **config):
        """Run a study whose data is ready. It fails if no job runs, but it must end."""
        write_images(self.folder / "stripes.npz", 200)
        run_in_process(self.folder, CONFIG | config, "data")
        (self.folder / "study.json").write_text(json.dumps(CONFIG | config))
        command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile"]
        command += ["--configfile", "study.json", "--profile", PROFILE, "--scheduler=greedy"]
        command += ["--pacssl-slurm-init-seconds-before-status-checks=1", *arguments]
        command += ["--seconds-between-status-checks=1"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done.stderr

    def submissions(self):
        files = sorted(self.bin.glob("sbatch.*/arguments"))
        return [" ".join(file.read_text().split("\0")) for file in files]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    slurm = MockSlurm(tmp_path)
    monkeypatch.setenv("PATH", f"{slurm.bin}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PACSSL_RUNS_PER_JOB", raising=False)
    return slurm


def read_profile():
    from snakemake.profiles import ProfileConfigFileParser

    with (PROFILE / "config.yaml").open() as file:
        return ProfileConfigFileParser().parse(file)


@pytest.fixture
def executor(slurm):
    """The executor that the profile gives Snakemake, without its polling thread."""
    from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

    profile = read_profile()
    kind = ExecutorPluginRegistry().get_plugin(profile["executor"]).executor
    given = {k: v for k, v in profile.items() if k.startswith("pacssl-slurm-")}
    options = {k.removeprefix("pacssl-slurm-").replace("-", "_"): v for k, v in given.items()}
    settings = plugin.ExecutorSettings(**options, delete_logfiles_older_than=0)
    executor = kind.__new__(kind)
    executor.workflow, executor.logger = Mock(executor_settings=settings), Mock()
    executor.workflow.remote_execution_settings.seconds_between_status_checks = 1
    executor._tmpdir, executor._next_seconds_between_status_checks = slurm.folder, None
    executor.status_rate_limiter = asyncio.Lock()
    executor.__post_init__()
    return executor


def outcome(executor, slurm, checks, job=None):
    """What becomes of job 1 over some checks, each with its answer from squeue."""
    log = {"slurm_logfile": slurm.folder / "1.log"}
    active = [plugin.SubmittedJobInfo(job or Mock(jobid=7, attempt=1), "1", log)]

    async def check():
        return [job async for job in executor.check_active_jobs(active)]

    for answer in checks:
        slurm.set_states(answer)
        active = asyncio.run(check())
    scheduler = executor.workflow.scheduler
    return (
        ["waiting"] * len(active)
        + ["succeeded"] * scheduler.finish_callback.call_count
        + ["failed"] * scheduler.error_callback.call_count
    )


FORGOTTEN, NO_ANSWER = [], None
ENDS = ["CANCELLED", "PREEMPTED", "NODE_FAIL", "TIMEOUT", "OUT_OF_MEMORY"]


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        *(([[end]], "failed") for end in ENDS),
        ([["COMPLETED"]], "succeeded"),
        ([["COMPLETING"], ["REQUEUED"], *[["PENDING"]] * 4, ["COMPLETED"]], "succeeded"),
        ([NO_ANSWER] * 5, "waiting"),
        ([NO_ANSWER, ["COMPLETED"]], "succeeded"),
        ([FORGOTTEN, FORGOTTEN, ["RUNNING"]] * 2, "waiting"),
        ([FORGOTTEN] * 3, "failed"),
    ],
)
def test_a_job_is_waited_for_only_while_it_may_still_run(executor, slurm, checks, expected):
    assert outcome(executor, slurm, checks) == [expected]


@pytest.mark.parametrize(("attempt", "expected"), [(1, "succeeded"), (2, "failed")])
def test_a_forgotten_job_is_judged_by_the_success_marker_of_its_attempt(
    executor, slurm, attempt, expected
):
    subprocess.run(shlex.split(executor.get_job_exec_suffix(Mock(jobid=7, attempt=1))), check=True)
    job = Mock(jobid=7, attempt=attempt)
    assert outcome(executor, slurm, [FORGOTTEN] * 3, job) == [expected]


def test_a_users_squeue_defaults_hide_no_job(executor, slurm, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    (slurm.bin / "squeue").write_text('#!/bin/sh\n[ "$SQUEUE_PARTITION" ] || cat "$0.says"\n')
    assert outcome(executor, slurm, [["RUNNING"]] * 3) == ["waiting"]


def test_a_shared_job_that_cannot_be_submitted_fails_and_says_why(executor):
    group = Mock(spec=["name", "resources", "is_group", "log_error", "jobs", "toposorted"])
    group.name, group.resources = "runs", {"slurm_account": "typo", "_cores": 1}
    group.jobs, group.toposorted = [group], [[group]]
    executor.slurm_logdir = executor._tmpdir
    executor.run_job(group)
    executor.workflow.scheduler.error_callback.assert_called_once_with(group)
    assert "account typo appears to be invalid" in executor.logger.error.call_args.args[0]


@pytest.mark.parametrize("given", ["four", "-1", "2.5"])
def test_runs_per_job_must_be_a_whole_number(slurm, monkeypatch, given):
    monkeypatch.setenv("PACSSL_RUNS_PER_JOB", given)
    with pytest.raises(Exception, match="PACSSL_RUNS_PER_JOB must be a whole number"):
        read_profile()


def resources_of(submission):
    """GPUs, CPUs, megabytes and minutes, and how many stages the job may run at once."""
    request, _, command = submission.partition("--wrap=")
    options = ["--gpus=", "--cpus-per-task=", "--mem ", " -t "]
    numbers = [re.search(rf"{option}(\d+)", request)[1] for option in options]
    return tuple(map(int, [*numbers, re.search(r"--resources gpu=(\d+)", command)[1]]))


def test_a_cancelled_preempted_or_lost_stage_is_submitted_again(slurm):
    slurm.set_states(ENDS[:4])
    output = slurm.snakemake(threads=2)
    assert [resources_of(job) for job in slurm.submissions()] == [
        (1, 2, 8000 * attempt, 240, 1) for attempt in (1, 2, 3, 4)
    ]
    assert list(dict.fromkeys(re.findall(r"ended as (\w+)", output))) == ENDS[:4]


def test_runs_share_a_job_with_one_gpu(slurm, monkeypatch):
    monkeypatch.setenv("PACSSL_RUNS_PER_JOB", "2")
    slurm.set_states(["TIMEOUT"] * 4)
    account = ["--default-resources", "slurm_account=1234"]
    equivalent = {"name": "vicreg", "ratio": "sl", "beta": [0.5, 1]}
    output = slurm.snakemake("--retries=1", *account, threads=2, seed=[0, 1, 2, 3], loss=equivalent)
    jobs = slurm.submissions()
    assert (
        sorted(map(resources_of, jobs)) == [(1, 4, 16000, 240, 2)] * 2 + [(1, 4, 32000, 240, 2)] * 2
    )
    costly = ["prior", "pilot", "holdout", "posterior", "probe", "drawn", "measure", "sigma"]
    copying = [f"twin_{stage}" if STAGES[stage].trains else stage for stage in costly]
    stages = sorted([*costly, *copying] * 2)
    for job in jobs:
        assert sorted(re.findall(r"(\w+):(?:prior|run)=", job)) == stages
        assert "-A 1234 " in job
    assert len(set(re.findall(r"\bposterior:run=([^ ']+)", " ".join(jobs)))) == 4
    assert "ended as TIMEOUT" in output


def test_a_job_inherits_the_plan_and_needs_no_source_images(slurm):
    (slurm.bin / "sbatch").write_text(
        "#!/bin/sh\nrm stripes.npz\n"
        'for a; do case "$a" in --wrap=*) job=${a#--wrap=};; esac; done\n'
        'sh -c "$job" >job.log 2>&1\necho 1\n'
    )
    slurm.set_states(["COMPLETED"])
    shared = ["--groups", "prior=one", "twin_prior=one", "--set-resources", "prior:gpu=0"]
    equivalent = {"loss": {"ratio": "sl", "beta": [0.5, 1]}, "prior": {"epochs": 1}}
    slurm.snakemake(*shared, "--until", "twin_prior", "--no-hooks", status=0, **equivalent)
    assert len(list(slurm.folder.glob("results/mini/priors/*/prior.safetensors"))) == 2
    assert not list(slurm.folder.glob(".snakemake/pacssl/plan-*"))
