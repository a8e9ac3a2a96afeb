"""The state of each job in a study's latest run, and how long the rest of the run will take.

The state comes from three sources:

- The journal, `logs/journal.jsonl`. Its first line lists the planned jobs. Each later line says
  that Snakemake started, finished or failed one. Only Snakemake knows that a cluster cancelled a
  job, and the journal spares a reader from looking at thousands of files every second.
- The heartbeats of the started jobs, which tell a running job from a queued or killed one.
- The stages' records, which a user may have deleted since.
"""

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pacssl.store.layout import STAGES
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.progress import HEARTBEAT_SUFFIX, Heartbeat
from pacssl.utils.storage import check_format, with_format, write_text
from pacssl.utils.text import format_duration

State = Literal["done", "running", "failed", "waiting"]

_RELATIVE_PATH = re.compile(r"(?<![^\s'\"(=])(?:results|downloads|\.snakemake)/")


@dataclass
class JobStatus:
    """One job of the latest run. Its paths are relative to the study's folder."""

    stage: str
    name: str
    record: str
    state: State
    log: str
    scheduled: bool = False
    """Whether this run of Snakemake is to do it."""
    weight: float = 0.0
    """Its nominal duration in seconds, by which it is compared with other jobs."""
    kind: str = ""
    """A label that it shares with the jobs that take about the same time per unit of weight."""
    started: float | None = None
    ended: float | None = None
    cause: str | None = None
    """The cause of its latest failure, even while it is being retried."""
    failures: int = 0
    wanted: bool = True
    """Whether the default target needs it. If not, it is never listed as waiting."""
    beat: Heartbeat | None = None
    """Its heartbeat, while it runs."""

    @property
    def title(self) -> str:
        """Its stage and name, as messages show them."""
        return f"{self.stage} {self.name}".strip()

    @property
    def seconds(self) -> float:
        """The time that it took if this run has done it, and otherwise 0."""
        if self.state == "done" and self.started and self.ended:
            return self.ended - self.started
        return 0.0


class Journal:
    """The journal of the study in `folder`. Snakemake's process writes it, and any may read it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "logs" / "journal.jsonl"
        self.entries: list[JobStatus] = []
        """The jobs as the journal alone describes them."""
        self._bytes_read = 0

    def begin(self, entries: list[JobStatus]) -> None:
        """Replace the journal by that of a new run with these jobs."""
        self.entries = entries
        header = with_format("journal", {"jobs": [asdict(entry) for entry in entries]})
        write_text(self.path, json.dumps(header) + "\n")

    def update(self, index: int, **fields: object) -> None:
        """Set fields of the job at this index, and append the change to the file."""
        vars(self.entries[index]).update(fields)
        # If the disk is full, the jobs will report it.
        with suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([index, fields]) + "\n")

    def live_runs(self) -> list[Heartbeat]:
        """Return the heartbeat of each Snakemake process that is working on this study."""
        beats = map(Heartbeat.read, self.path.parent.glob(f"snakemake-*{HEARTBEAT_SUFFIX}"))
        return [beat for beat in beats if beat and beat.alive]

    def jobs(self) -> list[JobStatus]:
        """Return the jobs, by the journal and the heartbeats. Repeated calls are cheap.

        Without a journal, each stored record counts as a job that is done.
        """
        if not self.path.exists():
            return list(self._jobs_from_records())
        self._read_new_lines()
        shown = (job for job in self.entries if job.wanted or job.scheduled or job.state == "done")
        return [self._apply_heartbeat(job) if job.state == "running" else job for job in shown]

    def status(self) -> list[JobStatus]:
        """Return the jobs as `pacssl status` shows them, having also checked the stored records."""
        in_results = self.folder.parent.name == "results"
        out = self.folder.parents[1] if in_results else self.folder / ".." / ".."
        jobs = []
        for job in self.jobs():
            cause = prefix_paths(job.cause or "", out) if job.state == "failed" else None
            # The decoded images may be deleted to save space. Any other result is then due again.
            must_exist = job.state == "done" and job.stage != "data"
            deleted = must_exist and not (self.folder / job.record).exists()
            jobs.append(replace(job, state="waiting" if deleted else job.state, cause=cause))
        return jobs

    def _apply_heartbeat(self, job: JobStatus) -> JobStatus:
        """Return the true state of a job that Snakemake has started and not heard from since."""
        if not (beat := Heartbeat.read(self.folder / job.log)):  # it is in a cluster's queue
            return replace(job, state="waiting", started=None)
        if beat.succeeded:
            return replace(job, state="done", ended=beat.time)
        if beat.alive:
            return replace(job, beat=beat)
        last = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(beat.time))
        lost = f"It was killed, or its machine was lost. It was last seen on {beat.host} at {last}."
        return replace(job, state="failed", cause=beat.cause or lost)

    def _read_new_lines(self) -> None:
        try:
            with self.path.open("rb") as file:
                file.seek(self._bytes_read)
                for line in file:
                    if not line.endswith(b"\n"):  # it is still being written
                        break
                    if self._bytes_read:
                        index, fields = json.loads(line)
                        vars(self.entries[index]).update(fields)
                    else:
                        header = check_format(json.loads(line), "journal", self.path)
                        self.entries = [JobStatus(**entry) for entry in header["jobs"]]
                    self._bytes_read += len(line)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise unreadable_file_error(self.path, error) from error

    def _jobs_from_records(self) -> Iterator[JobStatus]:
        for stage, layout in STAGES.items():
            if layout.presents_results:
                continue
            paths = self.folder.glob(layout.record.format(name="*"))
            for record in sorted(path.relative_to(self.folder) for path in paths):
                log = record.with_name(f"{stage}.log")
                yield JobStatus(stage, record.parent.name, str(record), "done", str(log))


def prefix_paths(text: str, out: Path) -> str:
    """Make the paths in a job's message valid for the user, given that the job ran in `out`."""
    return _RELATIVE_PATH.sub(lambda match: f"{out / match[0]}/", text)


def describe_progress(jobs: list[JobStatus], with_time_left: bool = True) -> str:
    """Return a line such as "3 of 7 jobs done, 1 running, about 45 s left"."""
    states = Counter(job.state for job in jobs if job.scheduled)
    parts = [f"{states['done']:,} of {states.total():,} jobs done"]
    parts += [f"{states[state]:,} {state}" for state in ("running", "failed") if states[state]]
    if with_time_left and (states["running"] or states["waiting"]):
        seconds = seconds_left(jobs, time.time())
        left = "time left unknown" if seconds is None else f"about {format_duration(seconds)} left"
        loops = [(job.weight, job.beat.loop) for job in jobs if job.beat and job.beat.loop]
        parts.append(f"{left} ({max(loops)[1]})" if loops else left)  # the heaviest job's loop
    return ", ".join(parts)


def share_done(jobs: list[JobStatus]) -> float:
    """Return the finished fraction of the scheduled work, by the jobs' weights."""
    jobs = [job for job in jobs if job.scheduled and job.state != "failed"]
    done = sum(job.weight for job in jobs if job.state == "done")
    done += sum(job.weight * job.beat.share for job in jobs if job.beat)
    return min(done / (sum(job.weight for job in jobs) or 1), 1)


def seconds_left(jobs: list[JobStatus], now: float) -> float | None:
    """Estimate the wall time that the scheduled jobs still need, from their speed so far.

    Return None while too little has been timed, or if a job takes far longer than predicted.
    """
    jobs = [job for job in jobs if job.scheduled and job.state != "failed"]
    if not (seconds_per_weight := _seconds_per_weight(jobs, now)):
        return None
    remaining = []
    for job in jobs:
        if (seconds := _measured_seconds_left(job)) is None:
            predicted, elapsed = job.weight * seconds_per_weight[job.kind], _elapsed(job, now)
            if elapsed > 2 * predicted + 10:
                return None
            seconds = max(predicted - elapsed, 0)
        remaining.append(seconds)
    began = min(job.started for job in jobs if job.started)
    mean_running = sum(_elapsed(job, now) for job in jobs) / (now - began)
    at_once = max(mean_running, sum(job.state == "running" for job in jobs), 1)
    return max(sum(remaining) / at_once, *remaining)


def _seconds_per_weight(jobs: list[JobStatus], now: float) -> dict[str, float]:
    """Return the speed of each kind of job, or nothing if too little has been timed.

    A kind of which no job has been timed gets the mean speed of all that have.
    """
    timed_seconds: dict[str, float] = defaultdict(float)
    timed_weight: dict[str, float] = defaultdict(float)
    unfinished_weight: dict[str, float] = defaultdict(float)
    for job in jobs:
        if (seconds := _measured_seconds_left(job)) is not None:
            timed_seconds[job.kind] += _elapsed(job, now) + seconds
            timed_weight[job.kind] += job.weight
        if job.state != "done":
            unfinished_weight[job.kind] += job.weight
    # A few short jobs say little about the kind that makes up most of the remaining work.
    main_kind = max(unfinished_weight, key=lambda kind: unfinished_weight[kind], default="")
    total_weight = sum(timed_weight.values())
    if not timed_weight[main_kind] and total_weight <= min(unfinished_weight[main_kind], 60):
        return {}
    mean = sum(timed_seconds.values()) / total_weight
    measured = {
        kind: timed_seconds[kind] / weight for kind, weight in timed_weight.items() if weight
    }
    return {job.kind: measured.get(job.kind, mean) for job in jobs}


def _elapsed(job: JobStatus, now: float) -> float:
    return (job.ended or now) - job.started if job.started else 0.0


def _measured_seconds_left(job: JobStatus) -> float | None:
    if job.state == "done":
        return 0.0
    return job.beat.seconds_left if job.beat else None
