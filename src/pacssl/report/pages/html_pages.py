"""Write report.html: a study's page or a model card, as one file that needs no other."""

import base64
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from jinja2 import DictLoader, Environment, StrictUndefined
from PIL import Image

from pacssl.report.findings import (
    describe_findings,
    describe_unmet_targets,
    legend_notes,
    scope_notes,
    study_warnings,
)
from pacssl.report.formatting import format_percent
from pacssl.report.headings import labelled_cells
from pacssl.report.pages.card import Card, ScoresReader, build_card, find_sole_classifier, has_card
from pacssl.report.ratio_sweep import VERDICT_RULE
from pacssl.report.results import Results, certificate_metrics, certificate_rows, complete_runs
from pacssl.report.text_table import TextTable
from pacssl.utils.storage import write_text

REPORT = "report.html"

# Each template is named here, so that an edit of it changes this module's fingerprint.
_TEMPLATES = ("frame.html", "card.html", "study.html")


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
        notes=[
            *scope_notes(results, cells),
            *legend_notes(certified, cells),
            *([VERDICT_RULE] if results.sweep_cells() else []),
        ],
        figures=[
            (caption, base64.b64encode(picture.read_bytes()).decode())
            for picture in figures.values()
            if (caption := _read_caption(picture))
        ],
        tables=tables,
        certificates={run.name: verified[run.name] for run in complete_runs(cells)},
        settings=json.dumps(results.study.settings, indent=2, ensure_ascii=False),
    )


def _read_caption(picture: Path) -> str:
    """Return the caption in a figure's PNG file. A figure with nothing to show has none."""
    with Image.open(picture) as image:
        return str(image.info.get("Description", ""))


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
