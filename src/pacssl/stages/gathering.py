"""Gather the records of a study's runs into its results, and the stage that writes those."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from pacssl.report.results import Results, build_results, write_results
from pacssl.report.study_file import DatasetEntry, RunEntry
from pacssl.stages.running import StageContext
from pacssl.store.kept import output_files_of
from pacssl.store.layout import record_of, weights_of
from pacssl.store.records import StageRecord, find_stage_record, read_stage_record
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record

# The keys of a prepared data set's record that go into study.json.
_DATA_KEYS = {
    "title",
    "classes",
    "shape",
    "sizes",
    "units",
    "population",
    "notes",
    "warnings",
    "joined",
    "unlabelled",
    "reserved",
}


class Outline(Settings):
    """What is known of a study before it runs, and which records will hold the rest."""

    settings: Record
    datasets: dict[str, Record]
    runs: list[RunEntry]
    records: dict[str, list[str]]
    """By run, the paths of its records within the study's folder. That of its data comes first."""


def gather_results(out: StageContext, outline: Outline, runs: Sequence[StageRecord] = ()) -> None:
    """Write results.csv, curves.csv and study.json, and remove outputs that contradict them."""
    write_results(collect_results(out.study, outline), *out.files)
    # No job will remake these stale tables and figures, so they would pass for current.
    for file, modified in out.options.outdated.items():
        if file.exists() and file.stat().st_mtime_ns == modified:
            output_files_of(record_of(out.study, file)).withdraw()


def collect_results(folder: Path, outline: Outline) -> Results:
    """Read the records that the outline lists, from the study in `folder`, into its results."""
    runs, data_records = [], {}
    for run in outline.runs:
        if run.name in outline.records:
            data_record, *stage_records = (folder / path for path in outline.records[run.name])
            data_records[run.dataset] = data_record
            runs.append(_read_run(run, folder, stage_records))
        else:
            runs.append(run)
    datasets = {
        name: _read_dataset(planned, data_records.get(name))
        for name, planned in outline.datasets.items()
    }
    return build_results(folder, outline.settings, datasets, runs)


def _read_dataset(planned: Record, path: Path | None) -> DatasetEntry:
    """Return a data set's planned entry, completed from its record if it has been prepared."""
    record = find_stage_record(path) if path else None
    prepared = {k: v for k, v in record.content.items() if k in _DATA_KEYS} if record else {}
    title = (planned["title"] or prepared.get("title", planned["name"])) + planned["cut"]
    is_custom = bool(record and record.provenance.source)
    return DatasetEntry.model_validate(planned | prepared | {"title": title, "own": is_custom})


def _read_run(run: RunEntry, folder: Path, paths: list[Path]) -> RunEntry:
    """Return a run's planned entry with its numbers, or marked stale if its records disagree."""
    records = {record.stage: record for record in map(read_stage_record, paths)}
    if any(record.changed_inputs(records) for record in records.values()):
        return run.model_copy(update={"status": "stale"})
    contents = {stage: record.content for stage, record in records.items()}
    update = {
        "status": "complete",
        "values": {
            name: value
            for content in contents.values()
            for name, value in content.get("quantities", {}).items()
        },
        "curves": {stage: c["curve"] for stage, c in contents.items() if c.get("curve")},
        "precision": contents["prior"].get("precision"),
        "seconds": round(sum(record.seconds for record in records.values()), 1),
        "unmet_targets": contents.get("certificate", {}).get("shortfalls", []),
        "warnings": contents.get("own_bounds", {}).get("warnings", []),
    }
    if certificate := records.get("certificate"):  # a record holds no date, so that reruns agree
        update["certified_on"] = date.fromtimestamp(certificate.path.stat().st_mtime).isoformat()
    holdout = records.get("holdout")
    if holdout and holdout.weights_file:
        scores_file = weights_of(holdout.path).relative_to(folder).as_posix()
        update["scores"] = scores_file, holdout.weights_file
    return run.model_copy(update=update)
