"""A study's runs as one result, and that as results.csv, curves.csv and study.json."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from pacssl.report.axes import flattened, varying
from pacssl.report.plain_text import csv_text, no_formula
from pacssl.report.results import Results, derived, is_derived
from pacssl.report.study_file import DatasetEntry, RunEntry, StudyFile
from pacssl.utils.storage import FORMAT_VERSION, Record, file_digest, write_record, write_text

_KEYS = ["dataset", "loss", "beta", "lambda", "tau", "crop", "seed"]
_ADDED = ["study", "encoder", "alpha", "prior_fraction"]
_CURVE_KEYS = ["run", "stage", "epoch", "loss", "kl", "effective_rank", "accuracy"]


def gather(
    folder: Path, settings: Record, datasets: Mapping[str, DatasetEntry], runs: Sequence[RunEntry]
) -> Results:
    """`settings` are the study's. A run that is not complete gives no number."""
    winners: dict[tuple[str, int], str] = {}
    for run in sorted(runs, key=_rank):
        if run.in_tables:
            winners.setdefault((run.cell, run.seed), run.name)
    entries = []
    for run in runs:
        update: Record = {"values": {}, "curves": {}}
        if run.complete:
            update = {"values": run.values | derived(run)}
        update["collapsed"] = bool(update["values"].get("collapsed"))
        update["selected"] = not run.in_tables or winners[run.cell, run.seed] == run.name
        entries.append(run.model_copy(update=update))
    study = StudyFile(
        name=settings["study"],
        budget=settings.get("budget"),
        delta=settings["certificate"]["delta"],
        joint=settings["certificate"]["joint"],
        settings=settings,
        datasets=dict(datasets),
        runs=entries,
        warnings=list(dict.fromkeys(text for run in runs for text in run.warnings)),
        format_version=FORMAT_VERSION,
    )
    return Results(folder, study)


def _rank(run: RunEntry) -> float:
    """Of the candidates for a cell, the best certificate wins; each has paid for the choice."""
    # Losses with other widths or weights do not compare, and their errors do.
    errors, losses = ("holdout.top1_error", "holdout.zero_one"), ("certified.loss", "drawn.loss")
    keys = errors if run.pretrained or run.frozen or run.by_error else losses
    return next((run.values[key] for key in keys if run.complete and key in run.values), math.inf)


def write_results(results: Results, results_csv: Path, curves_csv: Path, study_json: Path) -> None:
    write_text(results_csv, csv_text(_numbers(results.study)))
    write_text(curves_csv, csv_text(_curves(results.study.runs)))
    files = {"results.csv": file_digest(results_csv), "curves.csv": file_digest(curves_csv)}
    record = results.study.model_dump(mode="json", exclude={"format_version"})
    write_record(study_json, "study", record | {"files": files})


def _numbers(study: StudyFile) -> list[list[object]]:
    further: dict[str, Sequence[object]] = {**axis_columns(study.runs)}
    if any(data.imbalance > 1 for data in study.datasets.values()):
        further["imbalance"] = [study.datasets[run.dataset].imbalance for run in study.runs]
    rows: list[list[object]] = [["run", *_KEYS, "quantity", "value", *_ADDED, *further]]
    for index, run in enumerate(study.runs):
        data = study.datasets[run.dataset]
        before = [run.name, data.name or run.dataset, run.loss, run.beta, run.lam, run.tau]
        before += [run.crop, run.seed]
        after: list[object] = [study.name, no_formula(run.encoder), run.alpha, data.prior_fraction]
        after += [column[index] for column in further.values()]
        rows += [[*before, *item, *after] for item in run.values.items() if not is_derived(item[0])]
    return rows


def axis_columns(runs: Sequence[RunEntry]) -> dict[str, list[str]]:
    """The settings that vary and that no fixed column holds, each with its value in every run."""
    recipes = [run.config for run in runs]
    columns = {}
    for key in varying(recipes):
        values = [recipe.get(key) for recipe in recipes]
        if key.startswith("loss."):  # other losses lack it, which is no variation
            name = key.removeprefix("loss.")
            fixed = [flattened(run.model_dump(exclude={"recipe"})).get(name) for run in runs]
            if len(set(values) - {None}) < 2 or name == "name":
                continue
            if name in _KEYS and values == fixed:
                continue
        if key not in ("seed", "augment.crop"):
            columns[key] = [no_formula(value or "") for value in values]
    return columns


def _curves(runs: Sequence[RunEntry]) -> list[Sequence[object]]:
    rows = [
        {"run": run.name, "stage": stage} | epoch
        for run in runs
        for stage, curve in run.curves.items()
        for epoch in curve
    ]
    keys = list(dict.fromkeys(chain(_CURVE_KEYS, *rows)))
    return [keys, *([row.get(key) for key in keys] for row in rows)]
