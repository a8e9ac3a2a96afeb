"""The whole study on one page that needs no other file."""

import base64
import json
import math
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from pacssl.bounds.certificate import Certificate, verify
from pacssl.errors import InputError
from pacssl.report import findings, phrases
from pacssl.report.results import Cell, Guarantee, Results, finished, guarantees
from pacssl.report.rounding import entry, number
from pacssl.report.study_file import RunEntry
from pacssl.report.tables import headline
from pacssl.report.text_table import TextTable
from pacssl.storage import write_text

CAPTIONS = {
    "bounds": "Each bound against its own predictor's value on the test split. Filled marks are "
    "certificates, hollow ones the papers' formulas; further left is tighter.",
    "labels": "How many labels it takes: the certified top-1 error of probes on the prior's mean "
    "network, by the number of labels that fitted them. A run's points share one δ. The "
    "certificate split's labels come on top.",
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
    cells = results.certified_cells()
    verified = {
        run.name: [(found, _verified(results, run, found)) for found in guarantees([run])]
        for run in results.study.runs
    }
    page = environment.from_string(template).render(
        study=results.study,
        threats=findings.threats(results),
        lead=findings.lead(results, cells),
        scope=findings.scope(results, cells),
        findings=[*findings.verdict(cells), *findings.outlook(results, cells)],
        cautions=findings.cautions(results, cells),
        headline=headline(results),
        records=[(run, verified[run.name]) for run in finished(cells)],
        predictors=phrases.PREDICTORS,
        tested=lambda run, guarantee: entry(Cell((run,)), guarantee.test),
        tables=tables,
        figures=_figures(results),
        settings=json.dumps(results.study.settings, indent=2, ensure_ascii=False),
    )
    write_text(results.folder / "report.html", page)


def _verified(results: Results, run: RunEntry, guarantee: Guarantee) -> Certificate:
    path = results.folder / "runs" / run.name / "certificates" / f"{guarantee.bound}.json"
    record = verify(path)
    if (
        record.quantity != guarantee.bound
        or not math.isclose(record.bound, run.values[guarantee.bound], rel_tol=1e-9)
        or record.delta > results.study.delta * (1 + 1e-9)
    ):
        raise InputError(
            f"{path} and the study's results disagree on the quantity, the bound or δ. Delete "
            "results.csv and study.json, and run the workflow again."
        )
    return record


def _figures(results: Results) -> list[tuple[str, str]]:
    found = []
    for name, caption in CAPTIONS.items():
        path = results.folder / "figures" / f"{name}.png"
        if path.exists() and (name != "a1" or results.sweep_cells()):  # a1 may outlive its sweep
            found.append((caption, base64.b64encode(path.read_bytes()).decode()))
    return found
