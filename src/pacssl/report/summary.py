"""What a study or a classifier guarantees, in a few lines for the terminal."""

import textwrap
from pathlib import Path

from pacssl.report import findings, phrases
from pacssl.report.card import REPORT, Card
from pacssl.report.page import card_of, sole_classifier
from pacssl.report.plain_text import one_line
from pacssl.report.results import Results, finished, read_results
from pacssl.report.rounding import percent
from pacssl.report.tables import headline
from pacssl.report.text_table import as_columns
from pacssl.utils.text import escape_controls

WIDTH = 100
FEW_PHOTOS = 20_000


def summary(folder: Path) -> str:
    results = read_results(folder)
    if run := sole_classifier(results):
        tables = [] if run.frozen else [f"Tables: {folder / 'tables'}"]
        card = card_summary(card_of(results, run), folder)
        return _joined([card, *tables], _better_path(results))
    cells = results.certified_cells()
    among = phrases.HEADLINE[:2] if len(cells) > 1 else phrases.HEADLINE
    notes = [*findings.scope(results, cells), *_about_data(results), *phrases.caveats(cells)]
    return _joined(
        failures(results).splitlines(),
        _wrap(*findings.findings(results)),
        as_columns(headline(results, among)) if finished(cells) else [],
        _wrap(" ".join([*notes, *phrases.budget(results)])),
        [f"Tables: {folder / 'tables'}", f"Report: {folder / REPORT}"],
        _better_path(results),
    )


def failures(results: Results) -> str:
    """The evidence against a study's claims, and its unmet targets."""
    return _joined(
        _wrap(*(f"WARNING: {threat}" for threat in findings.threats(results))),
        _wrap(*(f"NOT AS ASKED: {sentence}" for sentence in findings.unmet(results))),
    )


def card_summary(card: Card, folder: Path) -> str:
    """The card's first page. `folder` holds that page."""
    guaranteed = []
    for found in card.statements:
        test = "" if found.tested is None else f"; test images {percent(found.tested)}"
        measured = "" if found.measured is None else f" (Measured {percent(found.measured)}{test}.)"
        guaranteed.append(found.sentence + measured)
    return _joined(
        _wrap(*(f"WARNING: {sentence}" for sentence in card.against)),
        _wrap(*(f"NOT AS ASKED: {sentence}" for sentence in card.shortfalls)),
        _wrap(*guaranteed, indent="- "),
        _wrap(" ".join([card.confidence, *card.whom, card.evidence[0], *card.rivals])),
        _wrap(" ".join(card.data_read)),
        _wrap(" ".join(card.pretext)),
        [f"Model card: {folder / REPORT}"],
    )


def _better_path(results: Results) -> list[str]:
    runs = finished(results.certified_cells())
    for data in (results.study.datasets[run.dataset] for run in runs):
        images, colour = sum((data.sizes or {}).values()), (data.shape or [0])[-1] == 3
        if data.own and colour and images < FEW_PHOTOS and not any(r.pretrained for r in runs):
            return _wrap(
                f"{images:,} images are few to train an encoder from scratch. If they are photos, "
                "a pretrained one is likely to do much better:",
                "--encoder facebook/dinov2-small",
            )
    return []


def _about_data(results: Results) -> list[str]:
    unlabelled = ["There are no labels, so the stages that need them were skipped."]
    return [
        f"{results.title(name)}: {note}"
        for name, data in results.study.datasets.items()
        for note in [*data.notes, *(phrases.classes(data) or unlabelled)]
    ]


def _joined(*paragraphs: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _wrap(*texts: str, indent: str = "") -> list[str]:
    """Without breaking at hyphens, so that a flag can be copied."""
    wrapper = textwrap.TextWrapper(
        WIDTH, indent, " " * len(indent), break_on_hyphens=False, break_long_words=False
    )
    return [line for text in texts for line in wrapper.wrap(escape_controls(one_line(text)))]
