"""What `pacssl run` would cost on this machine."""

import contextlib
import sys
import tempfile
from pathlib import Path

from pacssl.cli.amounts import counted, disk_size, duration
from pacssl.cli.supervise import all_cores
from pacssl.storage import Record, labelled
from pacssl.study.forecast import Capacity, forecast
from pacssl.study.places import STAGES
from pacssl.study.plan import Plan
from pacssl.study.remaining import unfinished, work_left


def estimate(
    config: Record, out: Path, cores: int | None = None, outputs: list[str] | None = None
) -> Record:
    """Of the jobs with these `outputs`, or of all that are unfinished."""
    # A user's module may print, and the standard output may be JSON.
    with contextlib.chdir(out), contextlib.redirect_stdout(sys.stderr):
        plan = Plan(config)
        tasks = unfinished(plan) if outputs is None else plan.named(set(outputs))
        left, cores = work_left(plan, tasks), cores or all_cores()
        if not left:
            idle = Capacity(plan.settings.device, cores, 1, 1, 1, 0)
            return labelled("estimate", forecast({}, idle, lambda _: (0, 0)))
        from pacssl.stages.pricing import Pricing

        with tempfile.TemporaryDirectory() as scratch:
            pricing = Pricing(plan.settings, cores, Path(scratch))
            return labelled("estimate", forecast(left, pricing.capacity, pricing))


def estimate_in_words(found: Record) -> str:
    if not found["jobs"]:
        return "Nothing to be done."
    lines = [f"{'Stage':<12}{'Jobs':>7}{'Time':>11}"]
    for stage, own in ((s, found["stages"][s]) for s in STAGES if s in found["stages"]):
        lines.append(f"{stage:<12}{own['jobs']:>7,}{duration(own['seconds']):>11}")
    where = counted(found["cores"], "core") if found["device"] == "cpu" else found["device"]
    jobs, trainings = counted(found["jobs"], "job"), counted(found["trainings"], "training")
    lines += ["", f"{jobs} to do, with {trainings}."]
    lines.append(
        f"Estimated cost on this machine ({where}, {counted(found['at_once'], 'job')} at a time): "
        f"about {duration(3600 * found['hours'])}, and {disk_size(found['disk_bytes'])} of disk."
    )
    return "\n".join(lines)
