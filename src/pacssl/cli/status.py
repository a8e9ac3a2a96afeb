"""`pacssl status`: a study's jobs, from any machine that sees its folder."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from pacssl.cli.amounts import duration, rebased
from pacssl.cli.display import progress_in_words
from pacssl.curves import epoch_in_words, live_curve
from pacssl.errors import InputError
from pacssl.storage import Record, labelled
from pacssl.study.journal import Journal, State
from pacssl.study.places import STAGES
from pacssl.study.standing import Standing, is_driven, standings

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
    found = {journal: _checked(journal) for journal in map(Journal, candidates)}
    if not (studies := {journal: jobs for journal, jobs in found.items() if jobs}):
        raise InputError(
            f"No study has begun in {given}. Give its folder, or the --out of its run."
        )
    if arguments.json:
        described = [_described(journal, jobs) for journal, jobs in studies.items()]
        print(json.dumps(labelled("status", {"studies": described}), indent=1))
    else:
        print("\n\n".join("\n".join(_lines(journal, jobs)) for journal, jobs in studies.items()))
    return 0


def _checked(journal: Journal) -> list[Standing]:
    """With paths from here. A job whose record was deleted waits again; images may be deleted."""
    folder, jobs = journal.folder, standings(journal)
    out = folder.parents[1] if folder.parent.name == "results" else folder / ".." / ".."
    return [
        replace(job, state="waiting", share=0)
        if job.state == "done"
        and job.entry.stage != "data"
        and not (folder / job.entry.record).exists()
        else replace(job, cause=job.cause and rebased(job.cause, out))
        for job in jobs
    ]


def _seconds(job: Standing) -> float:
    started, ended = job.entry.started, job.entry.ended
    return ended - started if started and ended and job.state == "done" else 0.0


def _described(journal: Journal, jobs: list[Standing]) -> Record:
    listed = [
        {"stage": job.entry.stage, "name": job.entry.name, "state": job.state, "cause": job.cause}
        | {"host": job.host, "seconds": _seconds(job), "log": str(journal.folder / job.entry.log)}
        for job in jobs
    ]
    counts = {state: sum(job.state == state for job in jobs) for state in _STATES}
    return {"folder": str(journal.folder), "active": is_driven(journal), **counts, "jobs": listed}


def _lines(journal: Journal, jobs: list[Standing]) -> Iterator[str]:
    states = Counter(job.state for job in jobs)
    yield f"{journal.folder}: " + ", ".join(f"{states[state]:,} {state}" for state in _STATES)
    if is_driven(journal):
        yield f"This run: {progress_in_words(jobs)[1]}."
    elif states["done"] < len(jobs):
        yield "Snakemake has stopped, so no waiting job will be started. Run it again to go on."
    yield from ["", *_table(jobs)]
    for job in (job for job in jobs if job.state == "running"):
        yield f"\nRunning on {job.host}: {job.entry.title}" + f", {job.share:.0%}" * bool(job.share)
        with suppress(InputError):
            for row in live_curve(journal.folder / job.entry.record)[-1:]:
                yield f"  Epoch {row['epoch']}: {epoch_in_words(row)}"
    for job in (job for job in jobs if job.state == "failed"):
        yield f"\nFailed: {job.entry.title}\n  {job.cause}"
        yield f"  Its log: {journal.folder / job.entry.log}"


def _table(jobs: list[Standing]) -> Iterator[str]:
    stages = defaultdict[str, list[Standing]](list, {stage: [] for stage in ("download", *STAGES)})
    for job in jobs:
        stages[job.entry.stage].append(job)
    yield f"{'Stage':<12}" + "".join(f"{title.title():>9}" for title in (*_STATES, "time"))
    for stage, own in stages.items():
        counts, seconds = Counter(job.state for job in own), sum(map(_seconds, own))
        cells = [f"{counts[state]:,}" for state in _STATES] + [duration(seconds)] * bool(seconds)
        if own:
            yield f"{stage:<12}" + "".join(f"{cell:>9}" for cell in cells)
