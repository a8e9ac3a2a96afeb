"""Every table that a study has runs for. The papers' have a column for each setting."""

import math
from collections.abc import Iterator

from pacssl.papers import comparison, rows
from pacssl.papers.rows import Blocks, Lines
from pacssl.quantities import quantity
from pacssl.report import findings, phrases
from pacssl.report.results import Cell, Guarantee, Results, finished, guarantees
from pacssl.report.rounding import entry, is_guarantee
from pacssl.report.tables import certificates
from pacssl.report.text_table import Row, Section, TextTable

LOSS_ORDER = {"vicreg": 0, "scl": 1, "bt": 2, "simclr": 4}
LAYOUTS: dict[str, tuple[str, str, Blocks]] = {
    "a2": ("cifar10", "Pretext and transfer bounds", rows.A_BOUNDS),
    "a3": ("cifar10", "With and without cropping", rows.A_CROPPING),
    "a4": ("mnist", "Pretext and transfer bounds", rows.A_BOUNDS),
    "a5": ("mnist", "With and without cropping", rows.A_CROPPING),
    "a6": ("any", "SupJE and cross-entropy probes", rows.A_PROBES),
    "b2": ("cifar10", "SimCLR loss and contrastive 0-1 risk", rows.B_LOSS | rows.B_RISK),
    "b3": ("cifar10", "Downstream classification", rows.B_DOWNSTREAM),
    "b4": ("mnist", "SimCLR loss", rows.B_LOSS),
    "b5": ("mnist", "Contrastive 0-1 risk", rows.B_RISK),
    "b6": ("mnist", "Downstream classification", rows.B_DOWNSTREAM),
}


def all_tables(results: Results) -> list[TextTable]:
    trained = (run for run in results.study.runs if run.in_tables and not run.frozen)
    cells = sorted(results.cells(trained), key=position)
    return [certificates(results), *_numbered(results, cells), comparison.table(results, cells)]


def position(cell: Cell) -> tuple:
    """The order of the papers' columns. Users' losses come last."""
    s = cell.settings
    off_ratio = s.loss == "vicreg" and s.beta == s.lam  # paper A prints these after BT
    family = 3 if off_ratio else LOSS_ORDER.get(s.loss, 5)
    weights = (s.beta or 0, s.lam or 0, -(s.tau or 0))
    return s.dataset, family, s.loss, s.variant == "original", *weights, s.crop


def _numbered(results: Results, cells: list[Cell]) -> Iterator[TextTable]:
    for name, (benchmark, subject, blocks) in LAYOUTS.items():
        own = [cell for cell in cells if (cell.settings.loss == "simclr") == (name[0] == "b")]
        if benchmark == "any":
            own = [cell for cell in own if results.labelled(cell)]
        else:
            own = [c for c in own if comparison.BENCHMARKS.get(c.settings.dataset) == benchmark]
        if blocks is rows.A_CROPPING:
            own = _cropping(own)
        elif name[0] == "a":
            own = [cell for cell in own if cell.settings.crop]
        if own:
            datasets = ", ".join(dict.fromkeys(results.title(c.settings.dataset) for c in own))
            title = f"{subject} (paper {name[0].upper()}, Table {name[1]}): {datasets}"
            yield _by_setting(results, name, title, own, blocks)


def _cropping(cells: list[Cell]) -> list[Cell]:
    """VICReg at the SL-ratio of ten classes, and any other setting that also ran uncropped."""
    runs = [cell.settings for cell in cells]
    uncropped = {(s.loss, phrases.weights(s)) for s in runs if not s.crop}
    return [
        cell
        for cell, s in zip(cells, runs, strict=True)
        if (s.loss, phrases.weights(s)) in uncropped
        or (s.loss == "vicreg" and math.isclose(s.lam or 0, 10 * (s.beta or 0)))
    ]


def _by_setting(
    results: Results, name: str, title: str, cells: list[Cell], blocks: Blocks
) -> TextTable:
    sections, shown = [], []
    if any(len(cell.runs) > 1 or phrases.flags(cell) for cell in cells):
        status = Row(["Status", *(phrases.flags(cell) or "complete" for cell in cells)])
        seeds = Row(["Seeds", *(str(len(cell.complete)) for cell in cells)])
        sections.append(Section(("Runs",), [status, seeds]))
    for kind, given in blocks.items():
        heading = kind if given else f"Certified: {quantity(kind).label}"
        found = []
        for label, key in _applicable(given, cells) if given else _certified(kind, cells):
            texts = [label, *(entry(cell, key, blocks is rows.A_PROBES) for cell in cells)]
            found.append(Row(texts, range(len(texts)) if is_guarantee(key) else ()))
            shown.append(key)
        sections += [Section((heading,), found)] * bool(found)
    columns = phrases.headings(results, cells, crop=blocks is rows.A_CROPPING)
    corner = ("",) * (len(columns[0]) - 1) + ("Quantity",)
    notes = findings.table_notes(results, cells, shown)
    return TextTable(name, title, [corner, *columns], sections, notes)


def _certified(name: str, cells: list[Cell]) -> Lines:
    """Each predictor's bound above its own test value; then the trivial value."""
    subject, runs = quantity(name), finished(cells)
    planned = [Guarantee(family, subject) for family in subject.families]
    lines = []
    for found in guarantees(runs, [subject]) if runs else planned:
        lines += [(phrases.PREDICTORS[found.family], found.bound), ("↳ its test value", found.test)]
    return [*lines, ("Trivial value", subject.trivial)] if lines and subject.trivial else lines


def _applicable(lines: Lines, cells: list[Cell]) -> Lines:
    """Leave out what no finished run has, and a ↳ row whose bound is left out."""
    if not finished(cells):
        return lines
    kept: Lines = []
    for label, key in lines:
        orphan = label.startswith("↳") and (not kept or kept[-1][0].startswith("↳"))
        if not orphan and any(cell.values(key) for cell in cells):
            kept.append((label, key))
    return kept
