"""Gather the runs' records into results.csv, curves.csv and the study's description."""

import csv
import io
from pathlib import Path

from pacssl.storage import Record, write_text

_KEYS = ("dataset", "loss", "beta", "lambda", "tau", "crop", "seed")


def collect(folder: Path, plan: Record, records: dict[str, Record]) -> Record:
    """`records` are labelled as in the plan. A run with any stale record gives no number."""
    fresh = {k: r for k, r in records.items() if r["provenance"]["stamp"] == plan["stamps"][k]}
    stale = {*plan["stale"], *records} - set(fresh)
    runs, numbers, curves = [], [], []
    for planned in plan["runs"]:
        run = {key: value for key, value in planned.items() if key != "labels"}
        labels = {stage: label for stage, label in planned["labels"].items() if stage != "data"}
        complete = all(label in fresh for label in labels.values())
        stages = {stage: fresh[label] for stage, label in labels.items() if complete}
        values = {
            k: v for record in stages.values() for k, v in record.get("quantities", {}).items()
        }
        numbers += [[run["name"], *(run[key] for key in _KEYS), *item] for item in values.items()]
        curves += [
            [run["name"], stage, point["epoch"], point["loss"], point["kl"]]
            for stage, record in stages.items()
            for point in record.get("curve", [])
        ]
        failure = "stale" if stale & set(labels.values()) else "missing"
        run["status"] = "complete" if complete else failure
        run["collapsed"] = bool(values.get("collapsed"))
        run["seconds"] = round(sum(record["seconds"] for record in stages.values()), 1)
        runs.append((run, values.get("certified.loss", float("inf"))))
    _write_csv(folder / "results.csv", ["run", *_KEYS, "quantity", "value"], numbers)
    _write_csv(folder / "curves.csv", ["run", "stage", "epoch", "loss", "kl"], curves)
    study = plan["study"]
    return {
        "name": study["study"],
        "budget": study["budget"],
        "delta": study["certificate"]["delta"],
        "joint": study["certificate"]["joint"],
        "settings": study,
        "datasets": {name: _dataset(name, d, fresh) for name, d in plan["datasets"].items()},
        "runs": _selected(runs),
    }


def _selected(scored: list[tuple[Record, float]]) -> list[Record]:
    """Of the candidates for a cell, the best certificate wins; each has paid for the choice."""
    winners: dict[tuple[str, int], str] = {}
    for run, _ in sorted(scored, key=lambda pair: pair[1]):
        if run["in_tables"]:
            winners.setdefault((run["cell"], run["seed"]), run["name"])
    chosen = set(winners.values())
    return [run | {"selected": run["name"] in chosen or not run["in_tables"]} for run, _ in scored]


def _dataset(name: str, planned: Record, fresh: dict[str, Record]) -> Record:
    known = planned | {"title": name, "notes": []} | fresh.get(planned["label"], {})
    described = {key: known[key] for key in ("title", "classes", "shape", "sizes", "notes")}
    return described | {"title": planned["title"] or known["title"]}


def _write_csv(path: Path, header: list[str], rows: list[list]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    write_text(path, text.getvalue())
