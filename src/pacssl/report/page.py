"""The whole study on one page that needs no other file."""

import base64
import json
import math
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from pacssl.errors import InputError
from pacssl.report import certificates, phrases
from pacssl.report.layout import TextTable
from pacssl.report.results import Results, RunResult
from pacssl.report.rounding import number
from pacssl.storage import Record, read_json, write_text

CAPTIONS = {
    "bounds": "Every bound against the value measured on the test split. Filled marks are "
    "certificates, hollow ones the papers' formulas; further left is tighter.",
    "sigma": "How tightly each class clusters, by paper B's σ and paper A's σ′, with and without "
    "random cropping. Both are estimates.",
    "a1": "Paper A's Figure 1: probe accuracy as the ratio of the loss weights is scaled by α.",
    "training": "The loss in each epoch of the prior and then the posterior, with the final KL "
    "between them in nats (the largest over seeds).",
}


def write_page(results: Results, tables: list[TextTable]) -> None:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number
    template = (files("pacssl.report") / "page.html").read_text(encoding="utf-8")
    runs = [run for cell in results.certified_cells() for run in cell.complete]
    page = environment.from_string(template).render(
        study=results.record,
        headline=certificates.headline(results),
        records=[(run, _records(results, run)) for run in runs],
        tables=tables,
        figures=_figures(results),
        settings=json.dumps(results.record["settings"], indent=2, ensure_ascii=False),
    )
    write_text(results.folder / "report.html", page)


def _records(study: Results, run: RunResult) -> list[tuple[str, Record]]:
    found = []
    for name, (label, _, _) in phrases.CERTIFIED.items():
        for quantity in filter(run.values.__contains__, (f"certified.{name}", f"holdout.{name}")):
            path = study.folder / "runs" / run.name / "certificates" / f"{quantity}.json"
            record = read_json(path, "certificate")
            same = math.isclose(record["bound"], run.values[quantity], rel_tol=1e-9)
            if not same or record["delta"] > study.record["delta"] * (1 + 1e-9):
                raise InputError(
                    f"{path} and the study's results disagree on the bound or on δ. Delete "
                    "results.csv and study.json, and run the workflow again."
                )
            found.append((label, record))
    return found


def _figures(study: Results) -> list[tuple[str, str]]:
    found = []
    for name, caption in CAPTIONS.items():
        path = study.folder / "figures" / f"{name}.png"
        if path.exists() and (name != "a1" or study.sweep_cells()):  # a1 may outlive its sweep
            found.append((caption, base64.b64encode(path.read_bytes()).decode()))
    return found
