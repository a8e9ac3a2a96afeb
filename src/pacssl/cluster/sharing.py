"""How many runs share one Slurm job, and what that job asks for."""

import os
from collections.abc import Mapping, Sequence

from pacssl.errors import InputError

SWITCH = "PACSSL_RUNS_PER_JOB"


def runs_per_job() -> int:
    """0 gives each stage a job of its own."""
    given = os.environ.get(SWITCH) or "0"
    if not given.isdecimal():
        raise InputError(f"{SWITCH} must be a whole number such as 4, not {given!r}.")
    return int(given)


def shared_request(stages: Sequence[Mapping[str, object]], at_once: int) -> dict[str, int]:
    """The GPU and the time of one stage, with the CPUs and memory of all that run at once.

    Snakemake would add up the GPUs of stages that can run together and the times of those that
    cannot. No time is summed here, because a job that runs out of it goes on in its next attempt.
    """
    largest: dict[str, int] = {}
    for stage in stages:
        for name, amount in stage.items():
            if isinstance(amount, int):
                largest[name] = max(amount, largest.get(name, amount))
    each = {"_cores", "cpus_per_task", "cpus_per_gpu", "mem_mb", "mem_mib"}
    return {name: amount * (at_once if name in each else 1) for name, amount in largest.items()}
