"""What a study or a classifier guarantees, in a few lines for the terminal."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from pacssl.report.findings import (
    budget_notes,
    caveat_notes,
    class_notes,
    describe_findings,
    describe_unmet_targets,
    scope_notes,
    seed_notes,
    study_warnings,
)
from pacssl.report.formatting import format_percent, one_line
from pacssl.report.metrics import HEADLINE
from pacssl.report.pages.card import Card, Statement, build_card, find_sole_classifier
from pacssl.report.pages.html_pages import REPORT
from pacssl.report.results import Results, complete_runs, read_results
from pacssl.report.tabulation import headline_table
from pacssl.report.text_table import render_terminal
from pacssl.utils.text import escape_controls

_WIDTH = 100
_FEW_PHOTOS = 20_000


def summarise_study(folder: Path) -> str:
    """Return the summary of the study in `folder`. That of one classifier is its card's."""
    results = read_results(folder)
    tables = f"Tables: {folder / 'tables'}"
    if run := find_sole_classifier(results):
        card = summarise_card(build_card(results, run, read_scores=None), folder)
        return _paragraphs([card] if run.frozen else [card, tables], _encoder_advice(results))
    cells = results.certified_cells()
    quantities = HEADLINE[:2] if len(cells) > 1 else HEADLINE
    notes = [
        *scope_notes(results, cells),
        *_data_notes(results),
        *seed_notes(cells, certified=True),
        *caveat_notes(cells),
        *budget_notes(results),
    ]
    return _paragraphs(
        summarise_failures(results).splitlines(),
        _wrap(describe_findings(results)),
        render_terminal(headline_table(results, quantities)) if complete_runs(cells) else [],
        _wrap([" ".join(notes)]),
        [tables, f"Report: {folder / REPORT}"],
        _encoder_advice(results),
    )


def summarise_failures(results: Results) -> str:
    """Return the evidence against a study's claims, and its unmet targets."""
    return _paragraphs(*_failures(study_warnings(results), describe_unmet_targets(results)))


def summarise_card(card: Card, folder: Path) -> str:
    """Return the sentences of a card's first page, and the path of that page in `folder`."""
    return _paragraphs(
        *_failures(card.warnings, card.unmet_targets),
        _wrap(map(_with_measured_values, card.statements), bullet="- "),
        _wrap([" ".join([card.confidence, *card.scope, card.evidence[0], *card.selection])]),
        _wrap([" ".join([*card.data_notes, *card.training_notes])]),
        _wrap([" ".join(card.pretext)]),
        [f"Model card: {folder / REPORT}"],
    )


def _failures(warnings: Iterable[str], unmet_targets: Iterable[str]) -> list[list[str]]:
    return [
        _wrap(f"WARNING: {sentence}" for sentence in warnings),
        _wrap(f"NOT AS ASKED: {sentence}" for sentence in unmet_targets),
    ]


def _with_measured_values(statement: Statement) -> str:
    if statement.measured_value is None:
        return statement.sentence
    values = f"Measured {format_percent(statement.measured_value)}"
    if statement.test_value is not None:
        values += f"; test images {format_percent(statement.test_value)}"
    return f"{statement.sentence} ({values}.)"


def _encoder_advice(results: Results) -> list[str]:
    """Suggest a pretrained encoder to a user who trained from scratch on few colour images."""
    runs = complete_runs(results.certified_cells())
    if any(run.pretrained for run in runs):
        return []
    for data in map(results.data, runs):
        images = sum((data.sizes or {}).values()) + data.unlabelled
        is_colour = (data.shape or [0])[-1] == 3
        if data.is_custom and is_colour and images < _FEW_PHOTOS:
            advice = (
                f"{images:,} images are few to train an encoder from scratch. If they are photos, "
                "a pretrained one is likely to do much better:"
            )
            return _wrap([advice, "--encoder facebook/dinov2-small"])
    return []


def _data_notes(results: Results) -> list[str]:
    unlabelled = ["There are no labels, so the stages that need them were skipped."]
    return [
        f"{results.title(name)}: {note}"
        for name, data in results.study.datasets.items()
        for note in [*data.notes, *(class_notes(data) or unlabelled)]
    ]


def _paragraphs(*paragraphs: list[str]) -> str:
    """Join lists of lines, with an empty line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _wrap(texts: Iterable[str], bullet: str = "") -> list[str]:
    """Break each text into lines, but not at hyphens, so that a flag can still be copied."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, bullet, " " * len(bullet), break_on_hyphens=False, break_long_words=False
    )
    return [line for text in texts for line in wrapper.wrap(escape_controls(one_line(text)))]
