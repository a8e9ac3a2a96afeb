"""`pacssl status` shows the state of a study's jobs, from any machine that sees its folder."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from tabulate import tabulate

from pacssl.runner.journal import JobStatus, Journal, State, describe_progress
from pacssl.store.live_curve import read_live_curve
from pacssl.training.curves import describe_epoch
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, with_format
from pacssl.utils.text import format_duration

_STATES = get_args(State)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.epilog = "The jobs are those of the latest run. A dry run shows what has changed since."
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(),
        help="a study's folder, or the --out folder of its run (default: the current folder)",
    )
    parser.add_argument("--json", action="store_true", help="list every job, as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Print the status of each study in the folder, and return the exit status."""
    folder, advice = arguments.folder, "Give a study's folder, or the --out folder of its run."
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. {advice}")
    candidates = [folder, *sorted(folder.glob("results/*/")), *sorted(folder.glob("*/"))]
    studies = [
        (journal, jobs) for journal in map(Journal, candidates) if (jobs := journal.status())
    ]
    if not studies:
        raise InputError(f"No study has begun in {folder}. {advice}")
    if arguments.json:
        listed = [_as_json(journal, jobs) for journal, jobs in studies]
        print(json.dumps(with_format("status", {"studies": listed}), indent=1))
    else:
        print("\n\n".join("\n".join(_as_lines(journal, jobs)) for journal, jobs in studies))
    return 0


def _as_json(journal: Journal, jobs: list[JobStatus]) -> Record:
    listed = [
        {
            "stage": job.stage,
            "name": job.name,
            "state": job.state,
            "cause": job.cause,
            "host": job.beat.host if job.beat else None,
            "seconds": job.seconds,
            "log": str(journal.folder / job.log),
        }
        for job in jobs
    ]
    counts = {state: sum(job.state == state for job in jobs) for state in _STATES}
    active = bool(journal.live_runs())
    return {"folder": str(journal.folder), "active": active, **counts, "jobs": listed}


def _as_lines(journal: Journal, jobs: list[JobStatus]) -> Iterator[str]:
    counts = Counter(job.state for job in jobs)
    yield f"{journal.folder}: " + ", ".join(f"{counts[state]:,} {state}" for state in _STATES)
    if journal.live_runs():
        yield f"This run: {describe_progress(jobs)}."
    elif counts["done"] < len(jobs):
        yield "Snakemake has stopped, so no waiting job will start. Run it again to resume."
    yield f"\n{_table_of_stages(jobs)}"
    for job in jobs:
        if job.beat:
            yield f"\nRunning on {job.beat.host}: {job.title}, {job.beat.share:.0%}"
            with suppress(InputError):
                for row in read_live_curve(journal.folder / job.record)[-1:]:
                    yield f"  Epoch {row['epoch']}: {describe_epoch(row)}"
    for job in jobs:
        if job.state == "failed":
            yield f"\nFailed: {job.title}\n  {job.cause}\n  Its log: {journal.folder / job.log}"


def _table_of_stages(jobs: list[JobStatus]) -> str:
    jobs_by_stage: dict[str, list[JobStatus]] = defaultdict(list)
    for job in jobs:
        jobs_by_stage[job.stage].append(job)
    rows = []
    for stage, stage_jobs in jobs_by_stage.items():
        counts = Counter(job.state for job in stage_jobs)
        seconds = sum(job.seconds for job in stage_jobs)
        time = format_duration(seconds) if seconds else ""
        rows.append([stage, *(counts[state] for state in _STATES), time])
    titles = [title.title() for title in ("stage", *_STATES, "time")]
    return tabulate(rows, titles, "plain", intfmt=",", colalign=["left", *["right"] * 5])
