"""Where each job of a study stands. The journal alone would miss a kill, or a cluster's queue."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pacssl.study.journal import Entry, Journal, State
from pacssl.study.places import STAGES
from pacssl.study.pulse import read_pulse

_SETTLING_SECONDS = 30  # before them, a running job's pace is mostly its start-up


@dataclass(frozen=True)
class Standing:
    entry: Entry
    state: State
    share: float = 0.0
    host: str | None = None
    cause: str | None = None


def is_driven(journal: Journal) -> bool:
    """Whether its Snakemake is alive."""
    return bool((pulse := read_pulse(journal.path)) and pulse.alive)


def standings(journal: Journal) -> list[Standing]:
    entries = journal.read() if journal.path.exists() else _from_records(journal.folder)
    return [_standing(entry, journal.folder) for entry in entries]


def _standing(entry: Entry, folder: Path) -> Standing:
    if entry.state != "running":
        cause = entry.cause if entry.state == "failed" else None
        return Standing(entry, entry.state, float(entry.state == "done"), cause=cause)
    if not (pulse := read_pulse(folder / entry.log)):  # submitted, and not yet begun
        return Standing(entry, "waiting")
    if pulse.succeeded:
        return Standing(entry, "done", 1.0)
    if pulse.alive:
        return Standing(entry, "running", pulse.share, pulse.host)
    last = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(pulse.time))
    killed = f"It was killed, or its machine was lost. It was last seen on {pulse.host} at {last}."
    return Standing(entry, "failed", cause=pulse.cause or killed)


def _from_records(folder: Path) -> Iterator[Entry]:
    """For a study that has no journal, such as one of an earlier release."""
    if not any((folder / name).is_dir() for name in ("priors", "runs")):
        return  # a study.json here is a user's own
    for stage, place in STAGES.items():
        for path in sorted(folder.glob(place.record.format(name="*"))):
            name, record = path.parent.name * ("{name}" in place.record), path.relative_to(folder)
            yield Entry(stage, name, str(record), "done", str(record.with_suffix(".log")))


def outlook_of(jobs: list[Standing], now: float) -> tuple[float, float | None]:
    """The share of this run's work that is done, and its seconds left at the pace so far."""
    jobs = [job for job in jobs if job.entry.scheduled and job.state != "failed"]
    spent, achieved, left = (defaultdict[str, float](float) for _ in range(3))
    spans = []
    for job, entry in ((job, job.entry) for job in jobs):
        left[entry.kind] += entry.weight * (1 - job.share)
        if not entry.started:
            continue
        spans.append((entry.started, entry.ended or now))
        seconds = (entry.ended or now) - entry.started
        if job.share and (job.state == "done" or seconds >= _SETTLING_SECONDS):
            spent[entry.kind] += seconds
            achieved[entry.kind] += entry.weight * job.share
    total = sum(job.entry.weight for job in jobs) or 1.0
    share = 1 - sum(job.entry.weight * (1 - job.share) for job in jobs) / total
    busy = sum(end - start for start, end in spans)
    # Only work like the bulk of what is left can tell its pace.
    heaviest = max(left, key=left.__getitem__, default="")
    if busy <= 0 or not (achieved[heaviest] or sum(achieved.values()) > min(total / 20, 60)):
        return share, None
    usual = sum(spent.values()) / sum(achieved.values())
    pace = {kind: spent[kind] / achieved[kind] if achieved[kind] else usual for kind in left}
    at_once = busy / (max(end for _, end in spans) - min(start for start, _ in spans))
    at_once = max(at_once, sum(job.state == "running" for job in jobs), 1)
    at_once = min(at_once, sum(job.state != "done" for job in jobs) or 1)
    return share, sum(left[kind] * pace[kind] for kind in left) / at_once
