"""The papers' tables with our numbers in them, and the comparison of ours with the printed ones."""

from pacssl.report.formatting import ABSENT
from pacssl.report.headings import UNSET, Heading, cell_headings, describe_problems, labelled_cells
from pacssl.report.layouts import AUTHORS, LAYOUTS, Line
from pacssl.report.metrics import Kind, parse_metric
from pacssl.report.notes import KIND_NOTES, budget_notes, caveat_notes, table_notes
from pacssl.report.papers import (
    cells_shown_in,
    departure_notes,
    equivalence_notes,
    printed_values,
    read_paper_facts,
)
from pacssl.report.results import Cell, Results, complete_runs
from pacssl.report.study_file import varying_keys
from pacssl.report.tables.text_table import Row, Section, TextTable


def paper_table(results: Results, name: str) -> TextTable:
    """Fill the layout `name` with a study's numbers, in a column for each setting."""
    layout, cells = LAYOUTS[name], cells_shown_in(results, name)
    if not cells:
        note = "This study has no run that belongs in this table."
        return TextTable(name, layout.subject, [("Quantity",), ("Value",)], [], [note])

    headings = cell_headings(results, cells, layout.show_crop)
    about_runs = [*_status_rows(cells), *_setting_rows(results, cells, headings)]
    groups = layout.column_groups
    sections = {"Runs": [Row([label, *texts * len(groups)]) for label, texts in about_runs]}
    shown: list[str] = []
    for title, lines in layout.sections.items():
        applicable = [line for line in lines if _is_applicable(line, cells)]
        sections[title] = [_number_row(line, cells, layout.percent) for line in applicable]
        shown += [metric for line in applicable for metric in line.metrics]

    if len(groups) > 1:  # the groups' titles already name the loss
        headings = [
            (group, *(level for level in heading if level != "SimCLR"))
            for group in groups
            for heading in headings
        ]
    corner = ("",) * (len(headings[0]) - 1) + ("Quantity",)
    notes = [
        *filter(None, [layout.note]),
        *departure_notes(results, cells, ignore=layout.compared_setting),
        *equivalence_notes(cells),
        *table_notes(results, cells, shown),
        *_trivial_loss_notes(cells, shown),
    ]
    source = f" ({AUTHORS[name[0]]}, Table {name[1]})" if name[1].isdigit() else ""
    datasets = ", ".join(dict.fromkeys(results.title(cell.settings.dataset) for cell in cells))
    return TextTable(
        name,
        f"{layout.subject}{source}: {datasets}",
        [corner, *headings],
        [Section((title,), rows) for title, rows in sections.items() if rows],
        notes,
    )


def _is_applicable(line: Line, cells: list[Cell]) -> bool:
    """Return whether a finished run has the row's numbers. While none has finished, all apply."""
    if not complete_runs(cells):
        return True
    needed = filter(None, [line.metrics[0], line.follows])
    return all(any(cell.values(metric) for cell in cells) for metric in needed)


def _number_row(line: Line, cells: list[Cell], percent: bool) -> Row:
    entries = [cell.format_entry(metric, percent) for metric in line.metrics for cell in cells]
    is_certificate = parse_metric(line.metrics[0]).is_certificate
    return Row([line.label, *entries], range(1, len(entries) + 1) if is_certificate else ())


def _status_rows(cells: list[Cell]) -> list[tuple[str, list[str]]]:
    """Return each cell's status and number of seeds, unless all are single complete runs."""
    if not any(len(cell.runs) > 1 or describe_problems(cell) for cell in cells):
        return []
    return [
        ("Status", [describe_problems(cell) or "complete" for cell in cells]),
        ("Seeds", [str(len(cell.complete)) for cell in cells]),
    ]


def _setting_rows(
    results: Results, cells: list[Cell], headings: list[Heading]
) -> list[tuple[str, list[str]]]:
    """Return the varying settings that no heading names, which include the choices of a search."""
    candidates = [run for cell in cells for run in results.candidates(cell)]
    in_headings = {level.partition(" = ")[0] for heading in headings for level in heading}
    return [
        (key, [_values_used(cell, key) for cell in cells])
        for key in varying_keys([run.config for run in candidates])
        if key not in {*in_headings, "seed", "augment.crop"} and not key.startswith("loss.")
    ]


def _values_used(cell: Cell, key: str) -> str:
    values = (run.config.get(key, UNSET) for run in cell.runs if run.uses(key))
    return ", ".join(dict.fromkeys(values)) or ABSENT


def _trivial_loss_notes(cells: list[Cell], shown: list[str]) -> list[str]:
    if not any(metric.startswith("published.transfer") for metric in shown):
        return []
    losses = [
        cell.format_entry(
            "trivial.supje" if cell.values("trivial.supje") else "trivial.cross_entropy"
        )
        for cell in cells
    ]
    listed = ", ".join(losses if len(set(losses)) > 1 else losses[:1])
    return [f"A transfer bound is informative only below the loss of the map W = 0: {listed}."]


def comparison_table(results: Results) -> TextTable:
    """Set our numbers beside the printed ones, in a section for each setting that a paper has."""
    cells = [cell for cell in cells_shown_in(results, "comparison") if any(printed_values(cell))]
    sections = [
        Section((label,), _comparison_rows(cell), "".join(departure_notes(results, [cell])))
        for label, cell in labelled_cells(results, cells)
    ]
    notes = budget_notes(results)
    if cells:
        notes.append(
            f"As in the papers, our values are those of the posterior. {KIND_NOTES[Kind.PUBLISHED]}"
        )
    else:
        notes.append("No run has the data and the setting of a column in the papers.")
    for dataset in dict.fromkeys(cell.settings.dataset for cell in cells):
        remarks = results.study.datasets[dataset].notes
        notes.append(" ".join([f"Our data: {results.title(dataset)}.", *remarks]))
    cited = {letter for section in sections for row in section.rows for letter in row.texts[-1]}
    reasons = read_paper_facts()["reasons"]
    notes += [f"({letter}) {reason}" for letter, reason in reasons.items() if letter in cited]
    return TextTable(
        "comparison",
        f"Our values beside those of {AUTHORS['a']} (A) and {AUTHORS['b']} (B)",
        [(title,) for title in ("Quantity", "Source", "Ours", "Printed", "Corrected", "See")],
        sections,
        [*notes, *caveat_notes(cells)],
        key_names=("Setting",),
    )


def _comparison_rows(cell: Cell) -> list[Row]:
    rows: dict[str, Row] = {}
    for printed in printed_values(cell):
        ours = cell.format_entry(printed.metric, percent=printed.label.endswith("(%)"))
        texts = [printed.source, ours, printed.text, printed.corrected, ", ".join(printed.reasons)]
        # Paper A's Tables 3 and 5 repeat numbers of its Tables 2 and 4, which are listed once.
        rows.setdefault(printed.label, Row([printed.label, *texts]))
    return list(rows.values())
