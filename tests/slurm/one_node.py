"""Helpers that run a study, in a temporary folder, on the Slurm that `run` has started."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
OUT, LOG = Path("out {1}"), Path("pacssl.log")
STUDY = OUT / "results" / "miniature"
PATIENCE = 300


@dataclass(frozen=True)
class SlurmJob:
    number: str
    rule: str
    state: str
    gpus: int
    cpus: int
    memory: str
    restarts: int


def slurm(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def slurm_jobs() -> list[SlurmJob]:
    """Every job of a study so far, oldest first."""
    listing = slurm("scontrol", "--oneliner", "show", "job")
    records = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in listing.splitlines()]
    jobs = [
        SlurmJob(
            number=job["JobId"],
            rule=job["Comment"].split("_")[1],
            state=job["JobState"],
            gpus=int(job.get("TresPerJob", "0").rpartition(":")[2]),
            cpus=int(job["NumCPUs"]),
            memory=job["MinMemoryNode"],
            restarts=int(job["Restarts"]),
        )
        for job in records
        if "Comment" in job
    ]
    return sorted(jobs, key=lambda job: int(job.number))


def start(config: Path, *arguments: str, stand_in: bool = True, **more: str) -> subprocess.Popen:
    """Start a study with the shipped profile, but less time between its status checks."""
    command = [sys.executable, "-m", "pacssl", "run", config, "--out", OUT, "--"]
    command += [
        "--profile",
        "slurm",
        "--pacssl-slurm-init-seconds-before-status-checks=2",
        *arguments,
    ]
    environment = (
        os.environ | {"PACSSL_CHECKPOINT_SECONDS": "0", "STAND_IN": str(Path.cwd())} | more
    )
    if stand_in:
        search = filter(None, [str(HERE / "stand_in"), os.environ.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(search)
    with LOG.open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, env=environment)


def check(holds: object, claim: str) -> None:
    if holds:
        print(f"ok: {claim}", flush=True)
        return
    logs = sorted(OUT.glob(".snakemake/*log*/**/*.log"), key=lambda log: log.stat().st_mtime)
    for log in [*logs[-3:], Path("slurmctld.log"), LOG]:
        print(f"--- {log}", *log.read_text().splitlines()[-40:], sep="\n")
    print(*slurm_jobs(), sep="\n", flush=True)
    sys.exit(f"FAILED: {claim}")


def wait(until: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not until():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.3)
    return True


def exit_status(study: subprocess.Popen) -> int:
    if not wait(lambda: study.poll() is not None):
        check(False, f"the study ends within {PATIENCE} s")
    return study.returncode


def latest_jobs() -> dict[str, dict]:
    """What `pacssl status` says of the latest job of each stage."""
    command = [sys.executable, "-m", "pacssl", "status", OUT, "--json"]
    (study,) = json.loads(subprocess.check_output(command))["studies"]
    return {job["stage"]: job for job in study["jobs"]}


def gpu_stages() -> list[dict]:
    """What the stand-in noted of each stage that was told to use the GPU."""
    return [json.loads(line) for line in Path("seen.jsonl").read_text().splitlines()]


def is_alive(process: int | str) -> bool:
    return Path("/proc", str(process)).exists()


def paused_stages() -> list[Path]:
    """The stages that are waiting after a checkpoint."""
    return [mark for mark in Path().glob("held-*") if is_alive(mark.name.removeprefix("held-"))]
