"""What a study guarantees, in a few lines for the terminal."""

import textwrap
from pathlib import Path

from pacssl.quantities import CLASSIFIER_QUANTITIES
from pacssl.report import findings, phrases
from pacssl.report.plain_text import one_line
from pacssl.report.results import Cell, Results, finished, guarantees, read_results
from pacssl.report.statements import short_lines
from pacssl.report.tables import headline
from pacssl.report.text_table import as_columns

WIDTH = 100
FEW_PHOTOS = 20_000


def summary(folder: Path) -> str:
    results = read_results(folder)
    cells = results.certified_cells()
    idle = "No run has a certificate yet." if cells else "This study certifies no run."
    paragraphs = [
        _wrap(*(f"WARNING: {threat}" for threat in findings.threats(results))),
        *(_certificates(results, cells) if finished(cells) else [[idle]]),
        _wrap(*_about_data(results), *phrases.caveats(cells), *phrases.budget(results)),
        [f"Tables: {folder / 'tables'}", f"Report: {folder / 'report.html'}"],
        _wrap(*_better_path(results, cells)),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _certificates(results: Results, cells: list[Cell]) -> list[list[str]]:
    title, among = [], phrases.HEADLINE[:2]
    if len(cells) == 1:
        (label,) = phrases.labels(results, cells)
        title, among = [f"{label} on {results.title(cells[0].settings.dataset)}"], phrases.HEADLINE
    (run, *others), lines = finished(cells), []
    decided = list(CLASSIFIER_QUANTITIES.values())
    if len(cells) == 1 and not others and guarantees([run], decided):
        held = (g for g in guarantees([run], [among[0], *decided]) if g.family == "holdout")
        lines = ["That classifier, with what was measured on the certificate split:"]
        lines += short_lines({found.bound: results.verified(run, found) for found in held})
    else:  # on a benchmark, nobody has asked for the worst class
        own = any(data.own for data in results.study.datasets.values())
        among = [among[0], *decided[0 if own else 1 :], *among[1:]]
    return [
        _wrap(*title, *findings.lead(results, cells), *findings.choices(results, cells)),
        [*lines, *_wrap(*findings.shortfalls(results, cells))],
        as_columns(headline(results, among)),
        _wrap(" ".join(findings.scope(results, cells)), *findings.cautions(results, cells, among)),
        _wrap(*findings.verdict(cells), *findings.outlook(results, cells)),
    ]


def _better_path(results: Results, cells: list[Cell]) -> list[str]:
    runs = finished(cells)
    for data in (results.study.datasets[run.dataset] for run in runs):
        images, colour = sum((data.sizes or {}).values()), (data.shape or [0])[-1] == 3
        if data.own and colour and images < FEW_PHOTOS and not any(r.pretrained for r in runs):
            return [
                f"{images:,} images are few to train an encoder from scratch. If they are photos, "
                "a pretrained one is likely to do much better:",
                "--encoder facebook/dinov2-small",
            ]
    return []


def _about_data(results: Results) -> list[str]:
    unlabelled = ["There are no labels, so the stages that need them were skipped."]
    return [
        f"{results.title(name)}: {note}"
        for name, data in results.study.datasets.items()
        for note in [*data.notes, *([] if data.classes else unlabelled)]
    ]


def _wrap(*texts: str) -> list[str]:
    """Without breaking at hyphens, so that a flag can be copied."""
    wrapper = textwrap.TextWrapper(WIDTH, break_on_hyphens=False, break_long_words=False)
    return [line for text in texts for line in wrapper.wrap(one_line(text))]
