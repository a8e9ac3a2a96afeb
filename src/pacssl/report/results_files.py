"""Write a study's results as results.csv, curves.csv and study.json, and read them back."""

import csv
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from pacssl.report.formatting import csv_text, escape_formula
from pacssl.report.results import Results, add_derived_values, result_rows
from pacssl.report.study_file import RunEntry, StudyFile, flatten_settings, varying_keys
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import file_digest, read_record, write_record, write_text

_LEADING_COLUMNS = ["run", "dataset", "loss", "beta", "lambda", "tau", "crop", "seed"]
_TRAILING_COLUMNS = ["study", "encoder", "alpha", "prior_fraction"]
_CURVE_COLUMNS = ["run", "stage", "epoch", "loss", "kl", "effective_rank", "accuracy"]


def write_results(results: Results, results_csv: Path, curves_csv: Path, study_json: Path) -> None:
    """Write the three files. study.json comes last, since it holds the checksums of the others."""
    write_text(results_csv, csv_text(_result_lines(results)))
    write_text(curves_csv, csv_text(_curve_lines(results.study.runs)))
    files = {"results.csv": file_digest(results_csv), "curves.csv": file_digest(curves_csv)}
    record = results.study.model_dump(mode="json", exclude={"format_version"})
    write_record(study_json, "study", record | {"files": files})


def _result_lines(results: Results) -> list[list[object]]:
    study = results.study
    axes: dict[str, Sequence[object]] = {**axis_columns(study.runs)}
    if any(data.imbalance > 1 for data in study.datasets.values()):
        axes["imbalance"] = [results.data(run).imbalance for run in study.runs]
    lines: list[list[object]] = [
        [*_LEADING_COLUMNS, "quantity", "value", *_TRAILING_COLUMNS, *axes]
    ]
    for index, run in enumerate(study.runs):
        data = results.data(run)
        dataset = data.name or run.dataset
        leading = [run.name, dataset, run.loss, run.beta, run.lam, run.tau, run.crop, run.seed]
        trailing: list[object] = [
            study.name,
            escape_formula(run.encoder),
            run.alpha,
            data.prior_fraction,
            *(column[index] for column in axes.values()),
        ]
        lines += [
            [*leading, row.metric.name, row.value, *trailing]
            for row in result_rows([run])
            if not row.metric.is_derived
        ]
    return lines


def axis_columns(runs: Sequence[RunEntry]) -> dict[str, list[str]]:
    """Return a column, with a value for each run, for each varying setting that has none yet."""
    return {
        key: [escape_formula(run.config.get(key, "")) for run in runs]
        for key in varying_keys([run.config for run in runs])
        if _needs_column(key, runs)
    }


def _needs_column(key: str, runs: Sequence[RunEntry]) -> bool:
    if key in ("seed", "augment.crop", "loss.name"):
        return False
    if not key.startswith("loss."):
        return True
    values = [run.config.get(key) for run in runs]
    if len(set(values) - {None}) < 2:  # it only seems to vary because other losses lack it
        return False
    name = key.removeprefix("loss.")
    if name not in _LEADING_COLUMNS[1:]:
        return True
    # A custom loss can have a parameter `beta`, say, which the column of that name does not show.
    shown = [flatten_settings(run.model_dump(exclude={"recipe"})).get(name) for run in runs]
    return values != shown


def _curve_lines(runs: Sequence[RunEntry]) -> list[Sequence[object]]:
    epochs = [
        {"run": run.name, "stage": stage} | epoch
        for run in runs
        for stage, curve in run.curves.items()
        for epoch in curve
    ]
    columns = list(dict.fromkeys(chain(_CURVE_COLUMNS, *epochs)))
    return [columns, *([epoch.get(column) for column in columns] for epoch in epochs)]


def read_results(folder: Path) -> Results:
    """Read the results in a study's folder. Raise an error if a file is damaged or was edited."""
    path = folder / "study.json"
    record = read_record(path, "study")
    try:
        study = validate_as(StudyFile, record)
    except InputError as error:
        raise unreadable_file_error(path, error) from error
    complete = {run.name: run for run in study.runs if run.complete}
    for name, add_line in (("results.csv", _add_value), ("curves.csv", _add_epoch)):
        path = folder / name
        try:
            if not path.is_file():  # reading a pipe would wait for ever
                raise FileNotFoundError
            if study.format_version > 1 and file_digest(path) != study.files.get(name):
                raise ValueError("its checksum is not the one in study.json")
            with path.open(encoding="utf-8", newline="") as file:
                for line in csv.DictReader(file):
                    if run := complete.get(line.pop("run")):
                        add_line(run, line)
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise unreadable_file_error(path, error) from error
    for run in complete.values():
        add_derived_values(run)
    return Results(folder, study)


def _add_value(run: RunEntry, line: dict[str, str]) -> None:
    run.values[line["quantity"]] = float(line["value"] or "nan")


def _add_epoch(run: RunEntry, line: dict[str, str]) -> None:
    curve = run.curves.setdefault(line.pop("stage"), [])
    curve.append({column: float(text) for column, text in line.items() if text})
