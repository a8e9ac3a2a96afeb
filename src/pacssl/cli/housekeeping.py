"""`pacssl status` shows a study's jobs, and `pacssl prune` deletes its superseded results.

Both work from any machine that sees the study's folder.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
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


def declare_status(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl status`."""
    parser.set_defaults(handler=_status)
    parser.epilog = "The jobs are those of the latest run. A dry run shows what has changed since."
    add = parser.add_argument
    add(
        "folder",
        nargs="?",
        type=Path,
        default=".",
        help="a study's folder, or the --out folder of its run (default: the current folder)",
    )
    add("--json", action="store_true", help="list every job, as JSON")


def _status(arguments: argparse.Namespace) -> int:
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
    counts, rows = Counter((job.stage, job.state) for job in jobs), []
    for stage in dict.fromkeys(job.stage for job in jobs):
        seconds = sum(job.seconds for job in jobs if job.stage == stage)
        time = format_duration(seconds) if seconds else ""
        rows.append([stage, *(counts[stage, state] for state in _STATES), time])
    titles = [title.title() for title in ("stage", *_STATES, "time")]
    return tabulate(rows, titles, "plain", intfmt=",", colalign=["left", *["right"] * 5])


def declare_prune(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl prune`."""
    parser.set_defaults(handler=_prune)
    parser.epilog = (
        "Current weights, those of runs that left the config, and files that you made, renamed or "
        "edited are never touched."
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default="results", help="where to look (default: results)")
    add("--delete", action="store_true", help="delete what is listed")


def _prune(arguments: argparse.Namespace) -> int:
    from filelock import Timeout

    from pacssl.store.kept import find_kept_results

    if not arguments.folder.is_dir():
        raise InputError(f"{arguments.folder} is not a folder. Give a study's, or one above it.")
    sizes = []
    for kept in find_kept_results(arguments.folder):
        try:
            with kept.lock().acquire(timeout=0):
                for file in kept.superseded():
                    status = file.stat()
                    sizes.append(status.st_size / 1e6)
                    made = datetime.fromtimestamp(status.st_mtime)
                    print(f"{made:%Y-%m-%d %H:%M} {sizes[-1]:9,.1f} MB  {file}")
                    if arguments.delete:
                        file.unlink()
        except Timeout:
            print(f"Skipped {kept.record}: its job is running.")
    total = f"{len(sizes):,} superseded files, {sum(sizes):,.1f} MB"
    if arguments.delete or not sizes:
        print(f"Deleted {total}." if sizes else "Nothing is superseded.")
    else:
        print(f"{total}. They come back if their change is undone; --delete removes them.")
    return 0
