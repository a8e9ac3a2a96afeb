"""The whole study on one page that needs no other file."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.scores import Predictions
from pacssl.report import findings, phrases, precision
from pacssl.report.card import Card, write_html
from pacssl.report.ratio_lines import verdicts
from pacssl.report.results import Cell, Results, finished, guarantees
from pacssl.report.rounding import entry
from pacssl.report.study_file import RunEntry
from pacssl.report.tables import headline
from pacssl.report.text_table import TextTable
from pacssl.storage import read_record

CAPTIONS = {
    "bounds": "Each bound against its own predictor's value on the test split. Filled marks are "
    "certificates, any hollow ones the papers' formulas; further left is tighter.",
    "labels": "How many labels it takes: the certified top-1 error of probes on the fixed "
    "network, by the number of labels that fitted them. A run's points share one δ. The "
    "certificate split's labels come on top.",
    "sigma": "How tightly each class clusters, by paper B's σ and paper A's σ′, with and without "
    "random cropping. Both are estimates.",
    "a1": "Figure 1 of Wasserer et al.: probe accuracy as α scales the loss weights' ratio.",
    "training": "Each epoch of the prior and then the posterior: the loss, its terms, the "
    "embedding's effective rank, and a cheap accuracy on augmented views of the prior split. None "
    "of them is a certificate.",
}


def write_page(
    results: Results,
    tables: list[TextTable],
    path: Path | None = None,
    figures: Mapping[str, Path] | None = None,
) -> None:
    if figures is None:
        figures = {name: results.folder / "figures" / f"{name}.png" for name in CAPTIONS}
    cells = results.certified_cells()
    verified = {
        run.name: [(found, results.verified(run, found)) for found in guarantees([run])]
        for run in results.study.runs
    }
    cards = [
        (label, _card(results, run, {found.bound: record for found, record in verified[run.name]}))
        for label, cell in zip(phrases.labels(results, cells), cells, strict=True)
        for run in cell.complete[:1]
        if run.scores and results.study.datasets[run.dataset].own
    ]
    write_html(
        path or results.folder / "report.html",
        "page.html",
        study=results.study,
        title=results.study.name,
        cards=cards,
        threats=findings.threats(results),
        lead=findings.lead(results, cells),
        scope=findings.scope(results, cells),
        findings=[
            *findings.shortfalls(results, cells),
            *findings.choices(results, cells),
            *findings.verdict(cells),
            *findings.outlook(results, cells),
        ],
        cautions=findings.cautions(results, cells),
        headline=headline(results),
        precision=precision.notes([Cell(tuple(results.study.runs))]),
        records=[(run, verified[run.name]) for run in finished(cells)],
        predictors=phrases.predictors(cell.settings for cell in cells),
        trained=not all(run.frozen for run in finished(cells) or results.study.runs),
        tested=lambda run, guarantee: entry(Cell((run,)), guarantee.test),
        tables=tables,
        figures=_figures(results, figures, labels=not cards),
        settings=json.dumps(results.study.settings, indent=2, ensure_ascii=False),
    )


def _card(results: Results, run: RunEntry, certificates: dict[str, Certificate]) -> Card:
    assert run.scores
    folder, (file, checksum) = f"runs/{run.name}", run.scores
    start = f"The {'pretrained ' * run.pretrained}encoder {run.encoder}"
    model = (
        f"{start}, {'adapted' if run.pretrained else 'trained from scratch'} with {run.title} on "
        "the prior split, and then fixed: the prior's mean."
    )
    return Card(
        model=(certificates["holdout.top1_error"].predictor if run.frozen else model)
        + " It collapsed: it maps all images to nearly one point." * run.collapsed,
        data=results.study.datasets[run.dataset],
        certificates=certificates,
        predictions=Predictions.read(results.folder / file, checksum),
        mistaken_files=read_record(results.folder / folder / "certificate.json", "assessment")[
            "mistaken_files"
        ],
        shortfalls=run.shortfalls,
        folder=folder,
    )


def _figures(results: Results, paths: Mapping[str, Path], labels: bool) -> list[tuple[str, str]]:
    runs = finished(results.certified_cells())
    wanted = {
        "labels": labels and any("holdout.top1_error" in run.values for run in runs),
        "sigma": any("sigma" in run.values for run in runs),
        # The file may outlive its sweep.
        "a1": bool(results.sweep_cells()) and results.study.wants("a1"),
        "training": not all(run.frozen for run in runs or results.study.runs),
    }
    captions = CAPTIONS | {"a1": " ".join([CAPTIONS["a1"], *verdicts(results)])}
    return [
        (captions[name], base64.b64encode(path.read_bytes()).decode())
        for name, path in paths.items()
        if path.exists() and wanted.get(name, True)
    ]
