"""The time and disk that a study's remaining jobs need on this machine."""

import math
from dataclasses import dataclass, field

import torch
from tabulate import tabulate

from pacssl.runner.prices import TimedEncoder, crowding
from pacssl.runner.work import work_left
from pacssl.runtime.device import pick_device, tune_process
from pacssl.store.layout import STAGES
from pacssl.study.study import Study
from pacssl.study.tasks import Task
from pacssl.utils.storage import digest
from pacssl.utils.text import format_bytes, format_count, format_duration

_LAUNCH_SECONDS = 8  # of Snakemake, and of importing the library
_BYTES = {"certificate": 400_000, "results": 100_000, "figure": 200_000, "report": 1_000_000}
_RECORD_BYTES = 50_000
_VECTORS = {"prior": 2, "posterior": 2, "drawn": 1}  # of all the weights, that a stage stores


@dataclass
class Forecast:
    """docs/running.md explains each field."""

    device: str
    cores: int
    threads: int
    at_once: int
    jobs: int = 0
    trainings: int = 0
    hours: float = 0
    job_hours: float = 0
    disk_bytes: int = 0
    stages: dict[str, dict[str, float]] = field(default_factory=dict)

    def __str__(self) -> str:
        if not self.jobs:
            return "Nothing to be done."
        rows = [
            [name, own["jobs"], format_duration(own["seconds"])]
            for name, own in self.stages.items()
        ]
        align = ["left", "right", "right"]
        table = tabulate(rows, ["Stage", "Jobs", "Time"], "plain", intfmt=",", colalign=align)
        where = format_count(self.cores, "core") if self.device == "cpu" else self.device
        return (
            f"{table}\n\n{format_count(self.jobs, 'job')} to do, with "
            f"{format_count(self.trainings, 'training')}.\n"
            f"Estimated cost on this machine ({where}, "
            f"{format_count(self.at_once, 'job')} at a time): "
            f"about {format_duration(3600 * self.hours)}, "
            f"and {format_bytes(self.disk_bytes)} of disk."
        )


def outdated(plan: Study) -> list[Task]:
    """The tasks that a run would start."""
    stale = {task for task in plan.wanted() if not task.up_to_date}
    read = {task.inputs["data"] for task in stale if STAGES[task.stage].costly}
    deleted = {data for data in read if not data.has_files()}
    return plan.in_order(stale | deleted)


def forecast(plan: Study, tasks: list[Task], cores: int) -> Forecast:
    threads, left = min(plan.settings.threads, cores), work_left(plan, tasks)
    found = Forecast(plan.settings.device, cores, threads, cores // threads, jobs=len(left))
    if not left:
        return found
    tune_process()
    device, slowing, found.device = pick_device(found.device), 1.0, "cpu"
    if device.type == "cuda":
        found.device = torch.cuda.get_device_name(device)
        found.at_once = min(found.at_once, torch.cuda.device_count())
    elif found.at_once > 1:
        slowing = crowding(threads, found.at_once)
    torch.set_num_threads(threads)
    seconds, shares, encoders = {}, {}, {}
    for task, work in left.items():
        seconds[task], shares[task] = work.other, 1 / cores
        found.disk_bytes += _BYTES.get(task.stage, _RECORD_BYTES)
        if (run := task.run) and work.trained + work.forward:
            key = digest([run.recipe.encoder.model_dump(), run.recipe.batch_size, run.data.folder])
            if key not in encoders:
                encoders[key] = TimedEncoder(run, device)
            seconds[task] = encoders[key].seconds(work, run.recipe, task.stage)
            shares[task] = slowing / found.at_once
            found.disk_bytes += 4 * _VECTORS.get(task.stage, 0) * len(encoders[key].network.initial)
        own = found.stages.setdefault(task.stage, {"jobs": 0, "seconds": 0})
        own.update(jobs=own["jobs"] + 1, seconds=own["seconds"] + seconds[task])
    decoded = {task.name for task in left if task.stage == "data"}
    for survey in (data.survey for data in plan.datasets.values() if data.folder in decoded):
        found.disk_bytes += sum(survey.sizes.values()) * (math.prod(survey.shape) + 50)
    found.trainings = sum(work.trained > 0 for work in left.values())
    found.job_hours = sum(seconds.values()) / 3600
    found.hours = (_LAUNCH_SECONDS + wall_seconds(seconds, shares)) / 3600
    return found


def wall_seconds(seconds: dict[Task, float], shares: dict[Task, float]) -> float:
    """`shares` are of the machine. Neither its capacity nor the longest chain can be beaten."""
    ends: dict[Task, float] = {}
    for task, taken in seconds.items():
        ends[task] = taken + max((ends.get(other, 0) for other in task.inputs.values()), default=0)
    chain = max(ends.values())
    full = sum(taken * shares[task] for task, taken in seconds.items())
    # The machine is seldom full while a chain begins or ends.
    return min(max(chain, full) + min(chain, full) / 4, max(sum(seconds.values()), full))
