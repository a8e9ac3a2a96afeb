"""How far a run is, and how long the rest will take at the pace so far."""

import time
from collections import Counter, defaultdict

from pacssl.runner.journal import Entry
from pacssl.utils.text import format_duration


def progress_in_words(jobs: list[Entry], going: bool = True) -> str:
    states = Counter(job.state for job in jobs if job.scheduled)
    parts = [f"{states['done']:,} of {states.total():,} jobs done"]
    parts += [f"{states[state]:,} {state}" for state in ("running", "failed") if states[state]]
    if going and (states["running"] or states["waiting"]):
        seconds = seconds_left(jobs, time.time())
        parts.append(
            "time left unknown" if seconds is None else f"about {format_duration(seconds)} left"
        )
        loops = [(job.weight, job.beat.loop) for job in jobs if job.beat and job.beat.loop]
        if loops:
            parts[-1] += f" ({max(loops)[1]})"
    return ", ".join(parts)


def share_done(jobs: list[Entry]) -> float:
    jobs = [job for job in jobs if job.scheduled and job.state != "failed"]
    done = sum(job.weight for job in jobs if job.state == "done")
    done += sum(job.weight * job.beat.share for job in jobs if job.beat)
    return min(done / (sum(job.weight for job in jobs) or 1), 1)


def seconds_left(jobs: list[Entry], now: float) -> float | None:
    """None while nothing like the bulk of the work has shown its pace, or a job is overdue."""
    jobs = [job for job in jobs if job.scheduled and job.state != "failed"]
    ages = [(job.ended or now) - job.started if job.started else 0.0 for job in jobs]
    seconds, weight, unfinished = (defaultdict[str, float](float) for _ in range(3))
    for job, age in zip(jobs, ages, strict=True):
        if (rest := _measured_rest(job)) is not None:
            seconds[job.kind] += age + rest
            weight[job.kind] += job.weight
        if job.state != "done":
            unfinished[job.kind] += job.weight
    bulk = max(unfinished, key=unfinished.__getitem__, default="")
    if not weight[bulk] and sum(weight.values()) <= min(unfinished[bulk], 60):
        return None
    usual, rests = sum(seconds.values()) / sum(weight.values()), []
    for job, age in zip(jobs, ages, strict=True):
        if (rest := _measured_rest(job)) is None:
            whole = job.weight * (
                seconds[job.kind] / weight[job.kind] if weight[job.kind] else usual
            )
            if age > 2 * whole + 10:
                return None
            rest = max(whole - age, 0)
        rests.append(rest)
    began = min(job.started for job in jobs if job.started)
    at_once = max(sum(ages) / (now - began), sum(job.state == "running" for job in jobs), 1)
    return max(sum(rests) / at_once, *rests)


def _measured_rest(job: Entry) -> float | None:
    if job.state == "done":
        return 0.0
    return job.beat.seconds_left if job.beat else None
