"""Our numbers beside the papers'."""

from pacssl.report import phrases
from pacssl.report.differences import departures, printed, printed_values
from pacssl.report.layouts import AUTHORS
from pacssl.report.results import Cell, Results
from pacssl.report.rounding import entry
from pacssl.report.text_table import Row, Section, TextTable

COLUMNS = ("Quantity", "Source", "Ours", "Printed", "Corrected", "See")
ABOUT = f"As in the papers, our values are of the posterior. {phrases.LEGEND['published.']}"
TITLE = f"Our values beside those of {AUTHORS['a']} (A) and {AUTHORS['b']} (B)"


def table(results: Results, candidates: list[Cell]) -> TextTable:
    cells = [cell for cell in candidates if _rows(cell)]
    sections = [
        Section((label,), _rows(cell), "".join(departures(results, [cell])))
        for label, cell in zip(phrases.labels(results, cells), cells, strict=True)
    ]
    cited = {mark for section in sections for row in section.rows for mark in row.texts[-1]}
    notes = [*phrases.budget(results), ABOUT if cells else "No run matches a paper's."]
    for dataset in dict.fromkeys(cell.settings.dataset for cell in cells):
        remarks = results.study.datasets[dataset].notes
        notes.append(" ".join([f"Our data: {results.title(dataset)}.", *remarks]))
    notes += [f"({mark}) {why}" for mark, why in printed()["reasons"].items() if mark in cited]
    notes += phrases.caveats(cells)
    header: list[tuple[str, ...]] = [(name,) for name in COLUMNS]
    return TextTable("comparison", TITLE, header, sections, notes, ("Setting",))


def _rows(cell: Cell) -> list[Row]:
    rows: dict[str, Row] = {}
    for quantity, found in printed_values(cell):
        ours = entry(cell, quantity, percent=found.label.endswith("(%)"))
        texts = [found.source, ours, found.text, found.corrected, ", ".join(found.reasons)]
        # Tables 3 and 5 repeat numbers of Tables 2 and 4; Table 6 has runs of its own.
        rows.setdefault(found.label, Row([found.label, *texts]))
    return list(rows.values())
