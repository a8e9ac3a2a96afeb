"""Estimate the time and disk space that a study's remaining jobs need on this machine."""

import math
from dataclasses import dataclass, field

import torch
from tabulate import tabulate

from pacssl.runner.prices import TimedEncoder, parallel_slowdown
from pacssl.runner.work import work_left
from pacssl.runtime.devices import pick_device, tune_process
from pacssl.store.layout import STAGES
from pacssl.study.runs import Run
from pacssl.study.study import Study
from pacssl.study.tasks import Task
from pacssl.utils.storage import digest
from pacssl.utils.text import format_bytes, format_count, format_duration

_LAUNCH_SECONDS = 8  # to start Snakemake and import the library
_OUTPUT_BYTES = {"certificate": 400_000, "results": 100_000, "figure": 200_000, "report": 1_000_000}
_RECORD_BYTES = 50_000  # for a job of any other stage
_LABEL_BYTES = 50  # for each image's label, name and group
# Float32 numbers that a stage stores for each weight: a mean and a deviation, or one draw.
_STORED_PER_WEIGHT = {"prior": 2, "posterior": 2, "drawn": 1}


@dataclass
class Forecast:
    """The estimated cost of some jobs. Its fields are the keys of `--estimate --json`."""

    device: str
    cores: int
    threads: int
    """The threads of one job."""
    at_once: int
    """How many jobs run side by side."""
    jobs: int = 0
    trainings: int = 0
    hours: float = 0
    """The wall time."""
    job_hours: float = 0
    """The sum of the jobs' times, if each ran alone."""
    disk_bytes: int = 0
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each stage, the number of its `jobs` and the sum of their `seconds`."""

    def __str__(self) -> str:
        if not self.jobs:
            return "Nothing to be done."
        rows = [
            [stage, cost["jobs"], format_duration(cost["seconds"])]
            for stage, cost in self.stages.items()
        ]
        align = ["left", "right", "right"]
        table = tabulate(rows, ["Stage", "Jobs", "Time"], "plain", intfmt=",", colalign=align)
        jobs, trainings = format_count(self.jobs, "job"), format_count(self.trainings, "training")
        machine = format_count(self.cores, "core") if self.device == "cpu" else self.device
        return (
            f"{table}\n\n{jobs} to do, with {trainings}.\n"
            f"Estimated cost on this machine ({machine}, {format_count(self.at_once, 'job')} at a "
            f"time): about {format_duration(3600 * self.hours)}, and "
            f"{format_bytes(self.disk_bytes)} of disk."
        )


def outdated_tasks(study: Study) -> list[Task]:
    """Return the tasks that a run of the default target would start, each after its inputs."""
    stale = {task for task in study.wanted() if not task.up_to_date}
    data_needed = {task.inputs["data"] for task in stale if STAGES[task.stage].costly}
    data_deleted = {data for data in data_needed if not data.has_files()}
    return study.in_order(stale | data_deleted)


def forecast_cost(study: Study, tasks: list[Task], cores: int) -> Forecast:
    """Estimate the cost of these tasks on `cores` cores, by timing a few steps of each encoder."""
    threads, work = min(study.settings.threads, cores), work_left(study, tasks)
    forecast = Forecast(study.settings.device, cores, threads, cores // threads, jobs=len(work))
    if not work:
        return forecast

    tune_process()
    device = pick_device(study.settings.device)
    slowdown = 1.0
    if device.type == "cuda":
        forecast.device = torch.cuda.get_device_name(device)
        forecast.at_once = min(forecast.at_once, torch.cuda.device_count())
    else:
        forecast.device = "cpu"
        if forecast.at_once > 1:
            slowdown = parallel_slowdown(threads, forecast.at_once)
    torch.set_num_threads(threads)

    encoders: dict[str, TimedEncoder] = {}

    def timed_encoder(run: Run) -> TimedEncoder:
        key = digest([run.recipe.encoder.model_dump(), run.recipe.batch_size, run.data.folder])
        if key not in encoders:
            encoders[key] = TimedEncoder(run, device)
        return encoders[key]

    seconds, shares = {}, {}
    for task, left in work.items():
        seconds[task], shares[task] = left.other, 1 / cores
        forecast.disk_bytes += _OUTPUT_BYTES.get(task.stage, _RECORD_BYTES)
        if task.run and left.trained + left.forward:
            encoder = timed_encoder(task.run)
            seconds[task] = encoder.seconds(left, task.run.recipe, task.stage)
            shares[task] = slowdown / forecast.at_once
            stored = _STORED_PER_WEIGHT.get(task.stage, 0) * encoder.weight_count
            forecast.disk_bytes += 4 * stored
        stage = forecast.stages.setdefault(task.stage, {"jobs": 0, "seconds": 0})
        stage["jobs"] += 1
        stage["seconds"] += seconds[task]
    forecast.disk_bytes += _decoded_bytes(study, {t.name for t in work if t.stage == "data"})
    forecast.trainings = sum(left.trained > 0 for left in work.values())
    forecast.job_hours = sum(seconds.values()) / 3600
    forecast.hours = (_LAUNCH_SECONDS + wall_seconds(seconds, shares)) / 3600
    return forecast


def _decoded_bytes(study: Study, folders: set[str]) -> int:
    surveys = (data.survey for data in study.datasets.values() if data.folder in folders)
    return sum(sum(s.sizes.values()) * (math.prod(s.shape) + _LABEL_BYTES) for s in surveys)


def wall_seconds(seconds: dict[Task, float], shares: dict[Task, float]) -> float:
    """Estimate the wall time of tasks that each take `seconds`, and use `shares` of the machine.

    The tasks must be listed after their inputs. The time is at least that of the longest chain of
    dependent tasks, and at least that which the machine needs when it is full.
    """
    ends: dict[Task, float] = {}
    for task, taken in seconds.items():
        ends[task] = taken + max((ends.get(other, 0) for other in task.inputs.values()), default=0)
    longest_chain = max(ends.values())
    at_full_load = sum(taken * shares[task] for task, taken in seconds.items())
    # The machine is seldom full while a chain begins or ends, so the lesser limit adds a little.
    estimate = max(longest_chain, at_full_load) + min(longest_chain, at_full_load) / 4
    return min(estimate, max(sum(seconds.values()), at_full_load))
