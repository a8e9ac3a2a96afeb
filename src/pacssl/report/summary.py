"""What a study guarantees, in a few lines for the terminal."""

import textwrap
from pathlib import Path

from pacssl.report import phrases
from pacssl.report.results import Cell, Results, read_results
from pacssl.report.rounding import entry, number

WIDTH = 100
PREDICTOR = (
    "The bounds are on the average over encoders drawn from the posterior, for new images from the "
    "same source; they do not cover the posterior's mean network."
)


def summary(study: Path) -> str:
    results = read_results(study)
    cells = results.certified_cells()
    if not any(cell.complete for cell in cells):
        body = ["No run has a certificate yet." if cells else "This study certifies no run."]
    elif len(cells) == 1 and len(cells[0].runs) == 1:
        body = [*_wrap(phrases.promise(results), PREDICTOR), "", *_sentences(results, cells[0])]
    else:
        body = [*_wrap(phrases.promise(results), PREDICTOR), "", *_listing(results, cells)]
    notes = _wrap(*_about_data(results), *phrases.caveats(cells), *phrases.budget(results))
    places = [f"Tables: {study / 'tables'}", f"Report: {study / 'report.html'}"]
    return "\n\n".join("\n".join(lines) for lines in (body, notes, places) if lines)


def _about_data(study: Results) -> list[str]:
    unlabelled = ["There are no labels, so the stages that need them were skipped."]
    return [
        f"{study.title(name)}: {note}"
        for name, data in study.record["datasets"].items()
        for note in [*data["notes"], *([] if data["classes"] else unlabelled)]
    ]


def _wrap(*texts: str, indent: str = "") -> list[str]:
    return [
        line
        for text in texts
        for line in textwrap.wrap(phrases.one_line(text), WIDTH, subsequent_indent=indent)
    ]


def _sentences(study: Results, cell: Cell) -> list[str]:
    values = cell.runs[0].values

    def show(quantity: str, up: bool, percent: bool) -> str:
        return number(values[quantity], up, percent) + "%" * percent

    claims = {
        "top1_error": "The stored classifier gets at most {} of images wrong",
        "loss": "The self-supervised loss is at most {}",
        "zero_one": "Another image looks as close as an image's own second view at most {} of "
        "the time",
        "squared_loss": "The best linear classifier has a squared loss of at most {}",
    }
    lines = [f"{phrases.labels(study, [cell])[0]} on {study.title(cell.settings['dataset'])}:"]
    for name, claim in claims.items():
        if f"certified.{name}" not in values:
            continue
        _, test, trivial = phrases.CERTIFIED[name]
        percent = name in ("top1_error", "zero_one")
        context = [
            f"{label} {show(quantity, up, percent)}"
            for label, quantity, up in (
                ("test split:", test, False),
                ("hold-out bound of the prior:", f"holdout.{name}", True),
                ("a classifier that outputs zero:", trivial, False),
            )
            if quantity in values
        ]
        aside = f" ({'; '.join(context)})" if context else ""
        lines.append(f"- {claim.format(show(f'certified.{name}', True, percent))}{aside}.")
    if any(values.get(f"certified.{name}", 0) >= 1 for name in ("top1_error", "zero_one")):
        lines.append("A bound of 100% says nothing: use more images, or more `measure.passes`.")
    return _wrap(*lines, indent="  ")


def _listing(study: Results, cells: list[Cell]) -> list[str]:
    columns = {
        "loss ≤": "certified.loss",
        "test loss": "test_loss",
        "0-1 risk ≤": "certified.zero_one",
        "top-1 error ≤": "certified.top1_error",
        "test error": "test_top1_error",
    }
    shown = {head: q for head, q in columns.items() if any(cell.values(q) for cell in cells)}
    rows = [["", *shown]] + [
        [label, *(entry(cell, quantity) for quantity in shown.values())]
        for label, cell in zip(phrases.labels(study, cells), cells, strict=True)
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
