"""Read the records of a study's runs into its results."""

from collections.abc import Sequence
from pathlib import Path

from pacssl.report.gather import gather, write_results
from pacssl.report.results import Results
from pacssl.report.study_file import DatasetEntry, RunEntry
from pacssl.stages.running import StageContext
from pacssl.store.kept import output_files_of
from pacssl.store.layout import record_of, weights_of
from pacssl.store.records import StageRecord, find_stage_record, read_stage_record
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record

_OF_DATA = {
    "title",
    "classes",
    "shape",
    "sizes",
    "units",
    "population",
    "notes",
    "warnings",
    "joined",
}


class Outline(Settings):
    """What the plan knows of a study, and which records complete it."""

    settings: Record
    datasets: dict[str, Record]
    runs: list[RunEntry]
    records: dict[str, list[str]]
    """For each run that is shown, its records from the study's folder. The data's comes first."""


def gather_results(out: StageContext, outline: Outline, runs: Sequence[StageRecord] = ()) -> None:
    """Write results.csv, curves.csv and study.json."""
    write_results(gathered(out.study, outline), *out.files)
    for file, modified in out.options.outdated.items():  # which would pass for current
        if file.exists() and file.stat().st_mtime_ns == modified:
            output_files_of(record_of(out.study, file)).withdraw()


def gathered(folder: Path, outline: Outline) -> Results:
    manifests = {
        r.dataset: outline.records[r.name][0] for r in outline.runs if r.name in outline.records
    }
    datasets = {}
    for name, planned in outline.datasets.items():
        stored = find_stage_record(folder / manifests[name]) if name in manifests else None
        prepared = {k: v for k, v in stored.content.items() if k in _OF_DATA} if stored else {}
        title = (planned["title"] or prepared.get("title", planned["name"])) + planned["cut"]
        own = bool(stored and stored.provenance.source)
        datasets[name] = DatasetEntry.model_validate(
            planned | prepared | {"title": title, "own": own}
        )
    runs = [
        _completed(run, folder, outline.records[run.name][1:])
        if run.name in outline.records
        else run
        for run in outline.runs
    ]
    return gather(folder, outline.settings, datasets, runs)


def _completed(run: RunEntry, folder: Path, paths: list[str]) -> RunEntry:
    records = {
        stored.stage: stored for stored in (read_stage_record(folder / path) for path in paths)
    }
    if any(stored.changed_inputs(records) for stored in records.values()):
        return run.model_copy(update={"status": "stale"})
    contents = {stage: stored.content for stage, stored in records.items()}
    assessment, holdout = contents.get("certificate", {}), records.get("holdout")
    found = {
        "status": "complete",
        "values": {k: v for c in contents.values() for k, v in c.get("quantities", {}).items()},
        "curves": {stage: c["curve"] for stage, c in contents.items() if c.get("curve")},
        "precision": contents["prior"].get("precision"),
        "seconds": round(sum(stored.seconds for stored in records.values()), 1),
        "shortfalls": assessment.get("shortfalls", []),
    }
    if holdout and holdout.weights_file:
        scores = weights_of(holdout.path).relative_to(folder).as_posix()
        found["scores"] = scores, holdout.weights_file
    return run.model_copy(update=found)
