"""Every table that a study has runs for. The papers' have a column for each setting."""

from dataclasses import replace

from pacssl.papers import comparison, rows
from pacssl.papers.differences import departures
from pacssl.papers.layouts import AUTHORS, LAYOUTS, shown_in
from pacssl.papers.rows import Lines
from pacssl.quantities import quantity
from pacssl.report import axes, findings, phrases
from pacssl.report.results import Cell, Guarantee, Results, finished, guarantees
from pacssl.report.rounding import ABSENT, entry, is_guarantee
from pacssl.report.tables import certificates
from pacssl.report.text_table import Row, Section, TextTable

LOSS_ORDER = {"vicreg": 0, "scl": 1, "bt": 2, "simclr": 4}


def all_tables(results: Results) -> list[TextTable]:
    """Of the papers' tables, only those whose runs the study has all planned."""
    names = [name for name in LAYOUTS if results.study.wants(name) and _cells(results, name)]
    return [table(results, name) for name in ("certificates", *names, "comparison")]


def table(results: Results, name: str) -> TextTable:
    if name == "certificates":
        every_run = certificates(results)
        notes = [*departures(results, results.certified_cells()), *every_run.notes]
        return replace(every_run, notes=notes)
    cells = _cells(results, name)
    if name == "comparison":
        return comparison.table(results, cells)
    if not cells:
        header: list[tuple[str, ...]] = [("Quantity",), ("Value",)]
        return TextTable(name, LAYOUTS[name].subject, header, [], ["No run of this study fits."])
    return _by_setting(results, name, cells)


def _cells(results: Results, name: str) -> list[Cell]:
    found = sorted(results.cells(shown_in(name, results.study.runs)), key=position)
    return [cell for cell in found if name != "a6" or results.labelled(cell)]


def position(cell: Cell) -> tuple:
    """The order of the papers' columns. Users' losses come last."""
    s = cell.settings
    off_ratio = s.loss == "vicreg" and s.beta == s.lam  # paper A prints these after BT
    family = 3 if off_ratio else LOSS_ORDER.get(s.loss, 5)
    weights = (s.beta or 0, s.lam or 0, -(s.tau or 0))
    return s.dataset, family, s.loss, s.variant == "original", *weights, s.crop


def rescaled(cells: list[Cell]) -> list[str]:
    """A note, if some settings differ by a factor that the training objective divides out."""
    weights = {(s.beta, s.lam) for cell in cells if (s := cell.settings).loss == "vicreg"}
    ratios = {f"{lam / beta:.10g}" for beta, lam in weights if beta and lam}
    note = "VICReg settings with equal λ/β train alike, so they are not independent evidence."
    return [note] * (0 < len(ratios) < len(weights))


def _by_setting(results: Results, name: str, cells: list[Cell]) -> TextTable:
    layout, shown = LAYOUTS[name], []
    columns = phrases.headings(results, cells, crop=layout.blocks is rows.A_CROPPING)
    about = [*_status(cells), *_other_settings(results, cells, columns)]
    sections = [Section(("Runs",), about)] * bool(about)
    for kind, given in layout.blocks.items():
        heading = kind if given else f"Certified: {quantity(kind).label}"
        found = []
        for label, key in _applicable(given, cells) if given else _certified(kind, cells):
            texts = [label, *(entry(cell, key, layout.blocks is rows.A_PROBES) for cell in cells)]
            found.append(Row(texts, range(len(texts)) if is_guarantee(key) else ()))
            shown.append(key)
        sections += [Section((heading,), found)] * bool(found)
    corner = ("",) * (len(columns[0]) - 1) + ("Quantity",)
    notes = [
        *filter(None, [layout.note]),
        *departures(results, cells, but=layout.varies),
        *rescaled(cells),
        *findings.table_notes(results, cells, shown),
    ]
    paper, place = ("b", layout.source) if layout.source else (name[0], f"Table {name[1]}")
    datasets = ", ".join(dict.fromkeys(results.title(cell.settings.dataset) for cell in cells))
    title = f"{layout.subject} ({AUTHORS[paper]}, {place}): {datasets}"
    return TextTable(name, title, [corner, *columns], sections, notes)


def _status(cells: list[Cell]) -> list[Row]:
    if not any(len(cell.runs) > 1 or phrases.flags(cell) for cell in cells):
        return []
    return [
        Row(["Status", *(phrases.flags(cell) or "complete" for cell in cells)]),
        Row(["Seeds", *(str(len(cell.complete)) for cell in cells)]),
    ]


def _other_settings(
    results: Results, cells: list[Cell], columns: list[tuple[str, ...]]
) -> list[Row]:
    """What else differs between the columns, and what each search chose."""
    runs = [run for cell in cells for run in results.candidates(cell)]
    stated = {text.partition(" = ")[0] for column in columns for text in column}
    found = []
    for key in axes.varying([run.config for run in runs]):
        if key not in {*stated, "seed", "augment.crop"} and not key.startswith("loss."):
            used = ([r.config.get(key, axes.UNSET) for r in c.runs if r.uses(key)] for c in cells)
            found.append(Row([key, *(", ".join(dict.fromkeys(v)) or ABSENT for v in used)]))
    return found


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
