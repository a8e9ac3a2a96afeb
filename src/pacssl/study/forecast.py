"""The time and disk that a study's remaining jobs need, from their work and a machine's prices."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pacssl.storage import Record
from pacssl.study.cost import Costed
from pacssl.study.task import Task

_LAUNCH_STARTS = 60  # Snakemake, and the process that imports the library, in light starts
_BYTES = {"certificate": 4e5, "results": 1e5, "tables": 2e5, "figures": 1e6, "report": 1e6}
_RECORD_BYTES = 5e4


@dataclass(frozen=True)
class Capacity:
    device: str
    cores: int
    threads: int
    """Of a job that runs an encoder."""
    at_once: int
    """So many of those run side by side."""
    crowding: float
    """How much longer each then takes."""
    light_start: float
    """Seconds."""


def forecast(
    left: dict[Task, Costed], capacity: Capacity, price: Callable[[Costed], tuple[float, float]]
) -> Record:
    """`price` gives the seconds of a job that runs alone, and the bytes of its tensors."""
    seconds, disk = {}, 0.0
    for task, cost in left.items():
        seconds[task], tensors = price(cost)
        disk += tensors + _BYTES.get(task.stage, _RECORD_BYTES)
        if task.stage == "data" and cost.survey:
            disk += cost.work.decoded * (math.prod(cost.survey.shape) + 50)
    stages: dict[str, Record] = defaultdict(lambda: {"jobs": 0, "seconds": 0.0})
    for task, taken in seconds.items():
        stages[task.stage]["jobs"] += 1
        stages[task.stage]["seconds"] += taken
    launch = _LAUNCH_STARTS * capacity.light_start * bool(left)
    return {
        "jobs": len(left),
        "trainings": sum(cost.work.trained + cost.work.shrunk > 0 for cost in left.values()),
        "hours": (launch + _wall_seconds(left, seconds, capacity)) / 3600,
        "job_hours": sum(seconds.values()) / 3600,
        "disk_bytes": round(disk),
        **{key: getattr(capacity, key) for key in ("device", "cores", "threads", "at_once")},
        "stages": dict(stages),
    }


def _wall_seconds(left: dict[Task, Costed], seconds: dict[Task, float], on: Capacity) -> float:
    """The runs share the machine, and none is quicker than its two trainings and what follows."""
    alone = sum(taken for task, taken in seconds.items() if task.stage == "data" or not task.name)
    runs = {task: taken for task, taken in seconds.items() if task.stage != "data" and task.name}
    shares = {True: on.crowding / on.at_once, False: 1 / on.cores}
    shared = sum(taken * shares[bool(left[task].recipe)] for task, taken in runs.items())

    def chain(task: Task) -> float:
        earlier = ("prior", "pilot" if task.stage == "holdout" else "posterior")
        before = {task.related[stage] for stage in earlier if stage in task.related}
        return sum(runs.get(other, 0) for other in before | {task})

    longest = max((chain(task) for task in runs if task.stage != "prior"), default=0)
    longest = max([longest, *runs.values()])
    # Between the two lower bounds: the machine is seldom full while a chain begins or ends.
    return alone + max(shared, longest) + min(shared, longest) / 4 * (on.at_once > 1)
