"""How many runs share one Slurm job, and what that job asks for."""

import os
from typing import Any

from pacssl.utils.errors import InputError

SWITCH = "PACSSL_RUNS_PER_JOB"
_FOR_EACH_STAGE = {"_cores", "cpus_per_task", "cpus_per_gpu", "mem_mb", "mem_mib"}


def runs_per_job() -> int:
    """0 gives each stage a job of its own."""
    given = os.environ.get(SWITCH) or "0"
    if not given.isdecimal():
        raise InputError(f"{SWITCH} must be a whole number such as 4, not {given!r}.")
    return int(given)


class Request(dict):
    """The Slurm plugin reads resources both as keys and as attributes."""

    __getattr__ = dict.get


class SharedJob:
    """A group with the GPU and time of one stage, and the CPUs and memory of all that run at once.

    Snakemake would add up the GPUs of stages that can run together and the times of those that
    cannot. No time is summed here, because a job that runs out of it goes on in its next attempt.
    """

    def __init__(self, group: Any) -> None:
        self.group = group
        self.at_once = min(runs_per_job() or 1, max(map(len, group.toposorted)))
        largest: dict[str, int] = {}
        for name, amount in (item for stage in group.jobs for item in stage.resources.items()):
            if isinstance(amount, int):
                largest[name] = max(amount, largest.get(name, amount))
        for name in _FOR_EACH_STAGE & largest.keys():
            largest[name] *= self.at_once
        self.resources = Request(dict(group.resources.items()) | largest)
        self.threads = largest["_cores"]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.group, name)
