"""Every table that a study has runs for. The papers' have a column for each setting."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pacssl.report import axes, comparison, findings, latex, phrases, rows
from pacssl.report.differences import departures
from pacssl.report.glossary import glossary
from pacssl.report.layouts import AUTHORS, LAYOUTS, shown_in
from pacssl.report.results import Cell, Results, finished
from pacssl.report.rounding import ABSENT, entry, is_guarantee
from pacssl.report.rows import Lines
from pacssl.report.tables import certificates, headline
from pacssl.report.text_table import Row, Section, TextTable, as_csv, as_markdown
from pacssl.utils.storage import write_text

FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": latex.render}
LOSS_ORDER = {"vicreg": 0, "scl": 1, "bt": 2, "simclr": 4}


def all_tables(results: Results) -> list[TextTable]:
    """Of the papers' tables, only those whose runs the study has all planned."""
    names = [name for name in LAYOUTS if results.study.wants(name) and cells_of(results, name)]
    names = ["headline", *names, "certificates", "comparison", "glossary"]
    return [table(results, name) for name in names]


def write_table(results: Results, name: str, paths: Iterable[Path]) -> None:
    made = table(results, name)
    for path in paths:
        write_text(path, FORMATS[path.suffix](made))


def table(results: Results, name: str) -> TextTable:
    if name == "glossary":
        return glossary(results)
    if name in ("headline", "certificates"):
        ours = headline(results) if name == "headline" else certificates(results)
        return replace(ours, notes=[*departures(results, results.certified_cells()), *ours.notes])
    cells = cells_of(results, name)
    if name == "comparison":
        return comparison.table(results, cells)
    if not cells:
        header: list[tuple[str, ...]] = [("Quantity",), ("Value",)]
        return TextTable(name, LAYOUTS[name].subject, header, [], ["No run of this study fits."])
    return _by_setting(results, name, cells)


def cells_of(results: Results, name: str) -> list[Cell]:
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
    return [note] if 0 < len(ratios) < len(weights) else []


def _by_setting(results: Results, name: str, cells: list[Cell]) -> TextTable:
    layout = LAYOUTS[name]
    columns = phrases.headings(results, cells, crop=layout.blocks is rows.A_CROPPING)
    about = [*_status(cells), *_other_settings(results, cells, columns)]
    blocks = {"Runs": [Row(r.texts[:1] + r.texts[1:] * len(layout.groups)) for r in about]}
    shown = []
    for title, lines in layout.blocks.items():
        blocks[title] = []
        for label, *keys in _applicable(lines, cells):
            percent = layout.blocks is rows.A_PROBES
            texts = [label, *(entry(cell, key, percent) for key in keys for cell in cells)]
            blocks[title].append(Row(texts, range(1, len(texts)) if is_guarantee(keys[0]) else ()))
            shown += keys
    if len(layout.groups) > 1:  # each group names the loss
        columns = [
            (group, *(text for text in column if text != "SimCLR"))
            for group in layout.groups
            for column in columns
        ]
    notes = [
        *filter(None, [layout.note]),
        *departures(results, cells, but=layout.varies),
        *rescaled(cells),
        *findings.table_notes(results, cells, shown),
        *_trivial(cells, shown),
    ]
    source = f" ({AUTHORS[name[0]]}, Table {name[1]})" if name[1].isdigit() else ""
    datasets = ", ".join(dict.fromkeys(results.title(cell.settings.dataset) for cell in cells))
    header = [("",) * (len(columns[0]) - 1) + ("Quantity",), *columns]
    sections = [Section((title,), found) for title, found in blocks.items() if found]
    return TextTable(name, f"{layout.subject}{source}: {datasets}", header, sections, notes)


def _trivial(cells: list[Cell], shown: list[str]) -> list[str]:
    if not any(key.startswith("published.transfer") for key in shown):
        return []
    scores = [
        entry(cell, "trivial.supje" if cell.values("trivial.supje") else "trivial.cross_entropy")
        for cell in cells
    ]
    listed = ", ".join(scores if len(set(scores)) > 1 else scores[:1])
    return [f"A transfer bound says something only below the loss of the map W = 0: {listed}."]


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


def _applicable(lines: Lines, cells: list[Cell]) -> Lines:
    """Leave out what no finished run has, and a ↳ row whose bound is left out."""
    kept: Lines = []
    for line in lines:
        orphan = line[0].startswith("↳") and (not kept or kept[-1][0].startswith("↳"))
        if not finished(cells) or (not orphan and any(cell.values(line[1]) for cell in cells)):
            kept.append(line)
    return kept
