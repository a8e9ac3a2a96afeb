"""What Slurm's controller says of a study's jobs.

Accounting (`sacct`) is not asked: not every site has it, and it goes on saying PREEMPTED or
NODE_FAIL of a job that was requeued. Only the controller knows whether a job will run again.
"""

import os
import subprocess

SUCCEEDED = "COMPLETED"
FAILED = {
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_PATIENCE = 60


class NoAnswer(Exception):
    """A query failed, which says nothing about any job."""


def job_states(name: str, all_clusters: bool = False) -> dict[str, str]:
    """The states of the jobs called `name`, by number, until `MinJobAge` after their end."""
    # Without --all, a job in a hidden partition would seem forgotten.
    command = ["squeue", f"--name={name}", "--all", "--states=all", "--noheader", "--format=%i|%T"]
    if all_clusters:
        command.append("--clusters=all")
    # So would one that a user's defaults leave out, such as SQUEUE_PARTITION.
    plain = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        done = subprocess.run(command, env=plain, capture_output=True, text=True, timeout=_PATIENCE)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswer(str(error)) from None
    if done.returncode:
        raise NoAnswer(done.stderr.strip())
    rows = (line.partition("|") for line in done.stdout.splitlines())
    return {number.strip(): state.strip() for number, _, state in rows if state}
