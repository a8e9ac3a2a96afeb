"""Write report.html: a study's page or a model card, as one file that needs no other."""

import base64
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from jinja2 import DictLoader, Environment, StrictUndefined

from pacssl.report.findings import (
    describe_findings,
    describe_unmet_targets,
    legend_notes,
    scope_notes,
    study_warnings,
)
from pacssl.report.formatting import format_percent
from pacssl.report.headings import labelled_cells
from pacssl.report.metrics import CLASSIFIER_ERROR
from pacssl.report.pages.card import Card, ScoresReader, build_card, find_sole_classifier, has_card
from pacssl.report.results import Results, certificate_metrics, certificate_rows, complete_runs
from pacssl.report.text_table import TextTable
from pacssl.utils.storage import write_text

REPORT = "report.html"

# Each template is named here, so that an edit of it changes this module's fingerprint.
_TEMPLATES = ("frame.html", "card.html", "study.html")
_CAPTIONS = {
    "bounds": "Each bound is drawn against its own predictor's value on the test split. Filled "
    "marks are certificates, and hollow ones are the papers' formulas. Further left is tighter.",
    "a1": "Figure 1 of Wasserer et al.: probe accuracy as α scales the ratio of the loss weights.",
    "kl": "The papers' bounds against the KL divergence, with this study's and the printed values.",
    "labels": "The certified top-1 error by the number of labels that fit the probe. A run's "
    "points share one δ. The certificate split needs labels in addition to these.",
    "sigma": "How tightly each class clusters, by paper B's σ and paper A's σ′. Both values are "
    "estimates.",
    "training": "Each epoch of the prior and then the posterior. None of this is a certificate.",
}
# A figure is left off the page if no run has this metric.
_REQUIRED_METRICS = {"labels": CLASSIFIER_ERROR, "sigma": "sigma", "kl": "published.mcdiarmid"}


def write_card(card: Card, path: Path) -> None:
    """Write a model card as a page of its own."""
    _write_html(path, "frame.html", card=card)


def write_page(
    results: Results,
    tables: list[TextTable],
    path: Path,
    figures: Mapping[str, Path],
    read_scores: ScoresReader | None = None,
) -> None:
    """Write a study's page, after verifying every certificate. `figures` are PNG files by name.

    A study of one classifier opens with its model card. With a frozen encoder, that is all.
    """
    cells, classifier = results.certified_cells(), find_sole_classifier(results)
    if classifier and classifier.frozen:
        write_card(build_card(results, classifier, read_scores), path)
        return
    verified = {
        run.name: [results.verify_certificate(row) for row in certificate_rows([run])]
        for run in results.study.runs
    }
    cards = [
        (label, build_card(results, cell.complete[0], read_scores))
        for label, cell in labelled_cells(results, cells)
        if cell.complete and has_card(results, cell.complete[0])
    ]
    certified = [metric.name for metric in certificate_metrics(complete_runs(cells))]
    _write_html(
        path,
        "study.html",
        study=results.study,
        card=cards[0][1] if classifier else None,
        cards=cards,
        study_warnings=study_warnings(results),
        unmet_targets=describe_unmet_targets(results),
        findings=describe_findings(results),
        notes=[*scope_notes(results, cells), *legend_notes(certified, cells)],
        figures=[
            (caption, base64.b64encode(figures[name].read_bytes()).decode())
            for name, caption in _CAPTIONS.items()
            if name in figures and _has_content(results, name)
        ],
        tables=tables,
        certificates={run.name: verified[run.name] for run in complete_runs(cells)},
        settings=json.dumps(results.study.settings, indent=2, ensure_ascii=False),
    )


def _has_content(results: Results, figure: str) -> bool:
    runs = results.study.runs
    if figure in _REQUIRED_METRICS:
        return any(_REQUIRED_METRICS[figure] in run.values for run in runs)
    return figure != "training" or any(run.curves for run in runs)


def _write_html(path: Path, template: str, **context: object) -> None:
    """Fill a template. Everything in `context` is escaped, so users' text stays text."""
    folder = files("pacssl.report.pages")
    environment = Environment(
        loader=DictLoader({name: (folder / name).read_text("utf-8") for name in _TEMPLATES}),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"percent": format_percent, "shorten_numbers": _shorten_numbers}
    write_text(path, environment.get_template(template).render(context))


def _shorten_numbers(claim: str) -> str:
    """Cut a claim's thresholds to four decimals. Its record has the remaining digits."""
    return re.sub(r"(\d\.\d{4})\d{3,}", r"\1…", claim)
