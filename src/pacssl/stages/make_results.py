"""Gather the runs' records into results.csv, curves.csv and the study's description."""

import math
from itertools import chain
from typing import Any

import pandas as pd

from pacssl.report.axes import flattened, varying
from pacssl.report.text_table import no_formula
from pacssl.storage import Record, file_digest, write_text
from pacssl.study.archive import weights_of
from pacssl.study.job import Job
from pacssl.study.records import Stored, signature

_KEYS = ["dataset", "loss", "beta", "lambda", "tau", "crop", "seed"]
_CURVE_KEYS = ["run", "stage", "epoch", "loss", "kl", "effective_rank", "accuracy"]
_FOR_PRETRAINED = ("holdout.top1_error", "holdout.zero_one")
_OF_DATA = {"classes", "shape", "sizes", "units", "population", "notes", "warnings", "joined"}


def run(job: Job) -> Record:
    """A run with any stale record gives no number."""
    study, plan, runs, numbers, curves = job.settings.study, job.settings.plan, [], [], []
    fresh = {k: r for k, r in job.inputs.items() if _is_planned(r, job.expected[k])}
    stale = {*plan["stale"], *job.inputs} - set(fresh)
    warnings: list[str] = []
    for planned in plan["runs"]:
        entry = {key: value for key, value in planned.items() if key != "labels"}
        stages = {k.partition("/")[0]: fresh[k] for k in planned["labels"] if k in fresh}
        mixed = any(any(record.outdated_inputs(s, stages)) for s, record in stages.items())
        complete = len(stages) == len(planned["labels"]) and not mixed
        failure = "stale" if mixed or stale.intersection(planned["labels"]) else "missing"
        stages = stages if complete else {}
        values: Record = {}
        for stage, record in stages.items():
            values |= record.content.get("quantities", {})
            curves += [
                {"run": entry["name"], "stage": stage} | e for e in record.content.get("curve", [])
            ]
            if stage == "certificate":
                warnings += record.content["warnings"]
                entry["shortfalls"] = record.content.get("shortfalls", [])
            elif stage == "prior":
                entry["precision"] = record.content.get("precision")
            elif stage == "holdout" and record.weights_file:
                file = weights_of(record.path).relative_to(job.output.parent)
                entry["scores"] = [file.as_posix(), record.weights_file]
        numbers += [[entry["name"], *(entry[k] for k in _KEYS), *item] for item in values.items()]
        entry["status"] = "complete" if complete else failure
        entry["collapsed"] = bool(values.get("collapsed"))
        entry["seconds"] = round(sum(record.seconds for record in stages.values()), 1)
        # Losses of encoders with other widths do not compare, and their errors do.
        ranked = _FOR_PRETRAINED if entry["pretrained"] else ("certified.loss", "drawn.loss")
        runs.append((entry, next((values[k] for k in ranked if k in values), math.inf)))
    tables = {
        "results.csv": pd.DataFrame(numbers, columns=["run", *_KEYS, "quantity", "value"]).join(
            axis_columns(plan["runs"]), on="run"
        ),
        "curves.csv": pd.DataFrame(
            curves, columns=list(dict.fromkeys(chain(_CURVE_KEYS, *curves)))
        ),
    }
    for name, table in tables.items():
        write_text(job.output.with_name(name), table.to_csv(index=False, lineterminator="\n"))
    return {
        "name": study["study"],
        "budget": study["budget"],
        "delta": study["certificate"]["delta"],
        "joint": study["certificate"]["joint"],
        "settings": study,
        "datasets": {name: _dataset(name, d, fresh) for name, d in plan["datasets"].items()},
        "runs": _selected(runs),
        "warnings": list(dict.fromkeys(warnings)),
        "files": {name: file_digest(job.output.with_name(name)) for name in tables},
    }


def axis_columns(runs: list[Record]) -> pd.DataFrame:
    """By run, the settings that vary and that no column of `_KEYS` holds."""
    recipes = [flattened(run["recipe"]) | flattened(run["parameters"], "loss.") for run in runs]
    columns = {}
    for key in varying(recipes):
        block, _, name = key.rpartition(".")
        values = [recipe.get(key) for recipe in recipes]
        if block == "loss":  # other losses lack it, which is no variation
            if len(set(values) - {None}) < 2 or name == "name":
                continue
            if name in _KEYS and values == [flattened(run).get(name) for run in runs]:
                continue
        if key not in ("seed", "augment.crop"):
            columns[key] = [value and no_formula(value) for value in values]
    return pd.DataFrame(columns, index=[run["name"] for run in runs])


def _is_planned(record: Stored, expected: list[str]) -> bool:
    found = signature(record.provenance.settings, record.provenance.code)
    return found[: len(expected)] == expected


def _selected(scored: list[tuple[Record, Any]]) -> list[Record]:
    """Of the candidates for a cell, the best certificate wins; each has paid for the choice."""
    winners: dict[tuple[str, int], str] = {}
    for entry, _ in sorted(scored, key=lambda pair: pair[1]):
        if entry["in_tables"]:
            winners.setdefault((entry["cell"], entry["seed"]), entry["name"])
    chosen = set(winners.values())
    return [e | {"selected": e["name"] in chosen or not e["in_tables"]} for e, _ in scored]


def _dataset(name: str, planned: Record, fresh: dict[str, Stored]) -> Record:
    prepared = fresh[planned["label"]].content if planned["label"] in fresh else {}
    known = {key: value for key, value in (planned | prepared).items() if key in _OF_DATA}
    known["own"] = bool(prepared and fresh[planned["label"]].provenance.source)
    return {"title": planned["title"] or prepared.get("title", name), "notes": []} | known
