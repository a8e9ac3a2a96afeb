"""Several runs in one Slurm job: how many, and which resources that job asks for.

The `slurm` profile, and users' copies of it, import `runs_per_job` from this module.
"""

import os
from typing import Any

from pacssl.utils.errors import InputError

_VARIABLE = "PACSSL_RUNS_PER_JOB"
_RESOURCES_PER_STAGE = {"_cores", "cpus_per_task", "cpus_per_gpu", "mem_mb", "mem_mib"}


def runs_per_job() -> int:
    """Return how many runs are to share a Slurm job. With 0, each stage is a job of its own."""
    given = os.environ.get(_VARIABLE) or "0"
    if not given.isdecimal():
        raise InputError(f"{_VARIABLE} must be a whole number such as 4, not {given!r}.")
    return int(given)


class _Resources(dict):
    """The Slurm plugin reads resources both as keys and as attributes."""

    __getattr__ = dict.get


class SharedJob:
    """Wraps one of Snakemake's group jobs, to change the resources that it asks for.

    It asks for the GPU and time of one stage, and the CPUs and memory of all that run at once.
    Snakemake would add up the GPUs of stages that can run together, and the times of those that
    cannot. Times need no sum, because a job that runs out of time resumes in its next attempt.
    """

    def __init__(self, group: Any) -> None:
        self.group = group
        self.at_once = min(runs_per_job() or 1, max(map(len, group.toposorted)))
        largest: dict[str, int] = {}
        for name, amount in (item for stage in group.jobs for item in stage.resources.items()):
            if isinstance(amount, int):
                largest[name] = max(amount, largest.get(name, amount))
        for name in _RESOURCES_PER_STAGE & largest.keys():
            largest[name] *= self.at_once
        self.resources = _Resources(dict(group.resources.items()) | largest)
        self.threads = largest["_cores"]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.group, name)
