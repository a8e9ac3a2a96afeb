"""`pacssl status`: a study's jobs, from any machine that sees its folder."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from tabulate import tabulate

from pacssl.runner.journal import Entry, Journal, State, rebased
from pacssl.runner.outlook import progress_in_words
from pacssl.training.curves import epoch_in_words, live_curve
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, with_format
from pacssl.utils.text import format_duration

_STATES = get_args(State)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The jobs are those of the latest run. A dry run shows what has changed since."
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), help="a study's, or --out (default: here)"
    )
    parser.add_argument("--json", action="store_true", help="list every job")


def run(arguments: argparse.Namespace) -> int:
    if not (given := arguments.folder).is_dir():
        raise InputError(f"{given} is not a folder. Give a study's, or the --out of its run.")
    candidates = [given, *sorted(given.glob("results/*/")), *sorted(given.glob("*/"))]
    found = {journal: list(_jobs(journal)) for journal in map(Journal, candidates)}
    if not (studies := {journal: jobs for journal, jobs in found.items() if jobs}):
        raise InputError(
            f"No study has begun in {given}. Give its folder, or the --out of its run."
        )
    if arguments.json:
        described = [_described(journal, jobs) for journal, jobs in studies.items()]
        print(json.dumps(with_format("status", {"studies": described}), indent=1))
    else:
        print("\n\n".join("\n".join(_lines(journal, jobs)) for journal, jobs in studies.items()))
    return 0


def _jobs(journal: Journal) -> Iterator[Entry]:
    """With paths from here. A job whose record was deleted waits again; images may be deleted."""
    folder = journal.folder
    out = folder.parents[1] if folder.parent.name == "results" else folder / ".." / ".."
    for job in journal.jobs():
        if job.state == "failed":
            yield replace(job, cause=rebased(job.cause or "", out))
        elif job.state == "done" and job.stage != "data" and not (folder / job.record).exists():
            yield replace(job, state="waiting", cause=None)
        else:
            yield replace(job, cause=None)


def _seconds(job: Entry) -> float:
    return job.ended - job.started if job.started and job.ended and job.state == "done" else 0.0


def _described(journal: Journal, jobs: list[Entry]) -> Record:
    listed = [
        {key: getattr(job, key) for key in ("stage", "name", "state", "cause")}
        | {"host": job.beat and job.beat.host, "seconds": _seconds(job)}
        | {"log": str(journal.folder / job.log)}
        for job in jobs
    ]
    counts = {state: sum(job.state == state for job in jobs) for state in _STATES}
    active = bool(journal.snakemakes())
    return {"folder": str(journal.folder), "active": active, **counts, "jobs": listed}


def _lines(journal: Journal, jobs: list[Entry]) -> Iterator[str]:
    states = Counter(job.state for job in jobs)
    yield f"{journal.folder}: " + ", ".join(f"{states[state]:,} {state}" for state in _STATES)
    if journal.snakemakes():
        yield f"This run: {progress_in_words(jobs)}."
    elif states["done"] < len(jobs):
        yield "Snakemake has stopped, so no waiting job will be started. Run it again to go on."
    yield f"\n{_table(jobs)}"
    for job in jobs:
        if job.beat:
            yield f"\nRunning on {job.beat.host}: {job.title}, {job.beat.share:.0%}"
            with suppress(InputError):
                for row in live_curve(journal.folder / job.record)[-1:]:
                    yield f"  Epoch {row['epoch']}: {epoch_in_words(row)}"
    for job in (job for job in jobs if job.state == "failed"):
        yield f"\nFailed: {job.title}\n  {job.cause}\n  Its log: {journal.folder / job.log}"


def _table(jobs: list[Entry]) -> str:
    stages, rows = defaultdict[str, list[Entry]](list), []
    for job in jobs:
        stages[job.stage].append(job)
    for stage, own in stages.items():
        counts, seconds = Counter(job.state for job in own), sum(map(_seconds, own))
        rows.append(
            [stage, *(counts[s] for s in _STATES), format_duration(seconds) if seconds else ""]
        )
    titles = [title.title() for title in ("stage", *_STATES, "time")]
    return tabulate(rows, titles, "plain", intfmt=",", colalign=["left", *["right"] * 5])
