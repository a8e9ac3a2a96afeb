"""What `run` checks once its Slurm is up. The working folder is a temporary one."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROFILE = HERE.parents[1] / "workflow" / "profiles" / "slurm" / "config.yaml"
OUT, LOG = Path("out"), Path("snakemake.log")
STUDY = OUT / "results" / "miniature"
SUBMITTED = {"data", "prior", "pilot", "holdout", "posterior", "drawn", "measure", "probe", "sigma"}
PATIENCE = 900


@dataclass(frozen=True)
class SlurmJob:
    number: str
    rule: str
    state: str
    gpu: bool
    memory: str


def slurm_jobs() -> list[SlurmJob]:
    """Every job so far, oldest first."""
    listing = subprocess.check_output(["scontrol", "--oneliner", "show", "job"], text=True)
    records = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in listing.splitlines()]
    return [
        SlurmJob(
            number=job["JobId"],
            rule=job["Comment"].removeprefix("rule_").partition("_wildcards")[0],
            state=job["JobState"],
            gpu="gpu" in job.get("TresPerJob", ""),
            memory=job["MinMemoryNode"],
        )
        for job in sorted(filter(None, records), key=lambda job: int(job["JobId"]))
    ]


def start(profile: str, *arguments: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "pacssl", "run", HERE / "study.yaml", "--out", OUT]
    command += ["--", "--profile", profile, *arguments]
    # This Slurm keeps no accounts, which the default status command, sacct, would read.
    command += ["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=3"]
    with LOG.open("w") as log:
        environment = os.environ | {"PACSSL_CHECKPOINT_SECONDS": "0.2"}
        return subprocess.Popen(command, stdout=log, stderr=log, env=environment)


def check(holds: object, claim: str) -> None:
    if holds:
        print(f"ok: {claim}", flush=True)
        return
    for log in [*Path().glob("**/slurm_logs/**/*.log"), LOG]:
        print(f"--- {log}", *log.read_text().splitlines()[-40:], sep="\n")
    print(*slurm_jobs(), sep="\n", flush=True)
    sys.exit(f"FAILED: {claim}")


def watch(process: subprocess.Popen, until: Callable[[], object] = lambda: False) -> None:
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and not until():
        if time.monotonic() > deadline:
            check(False, f"Snakemake gets on within {PATIENCE} s")
        time.sleep(0.1)


def prior_log() -> str:
    return "".join(log.read_text() for log in STUDY.glob("priors/*/prior.log"))


def checkpoints() -> list[Path]:
    return list(STUDY.glob("priors/*/prior.checkpoint"))


def a_missing_gpu_is_an_error() -> None:
    process = start("slurm", "--retries=0")
    watch(process)
    jobs = [(job.rule, job.gpu, job.state) for job in slurm_jobs()]
    check(jobs[:1] == [("data", False, "COMPLETED")], "data runs as a job without a GPU")
    check(jobs[1:] == [("prior", True, "FAILED")], "prior is given the fake GPU, and fails")
    check("asked for a GPU and PyTorch finds none" in LOG.read_text(), "the user is told why")
    check(process.returncode and "Running on" not in prior_log(), "nothing trains on the CPU")


def a_cancelled_job_resumes() -> None:
    """The profile is edited as docs/clusters.md says for a cluster without GPUs."""
    profile, earlier = Path("cpu.yaml"), len(slurm_jobs())
    profile.write_text(PROFILE.read_text().replace("&gpu 1", "&gpu 0"))
    process = start(str(profile))
    watch(process, until=checkpoints)
    check(checkpoints(), "with gpu: 0, prior trains and writes a checkpoint")
    subprocess.run(["scancel", slurm_jobs()[-1].number], check=True)
    watch(process)
    check(process.returncode == 0, "the study finishes although that job was cancelled")

    priors = [(job.state, job.memory) for job in slurm_jobs()[earlier:] if job.rule == "prior"]
    expected = [("CANCELLED", "8000M"), ("COMPLETED", "16000M")]
    check(priors == expected, "prior was submitted once more, with more memory")
    resumed = re.search(r"Resuming after step ([1-9]\d*)", prior_log())
    check(resumed, f"it resumed after step {resumed[1] if resumed else '?'}")
    check(not checkpoints(), "its checkpoint is gone")
    tables = list(STUDY.glob("tables/*.csv"))
    check(tables and (STUDY / "report.html").exists(), "the tables and the report are written")
    check(
        {job.rule for job in slurm_jobs()} == SUBMITTED,
        "the download, the certificate and the reports were never submitted",
    )

    process = start("slurm")
    watch(process)
    check("Nothing to be done" in LOG.read_text(), "back on the GPU profile, nothing reruns")


if __name__ == "__main__":
    a_missing_gpu_is_an_error()
    a_cancelled_job_resumes()
    print("The Slurm test passed.")
