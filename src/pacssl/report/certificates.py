"""The certificates of a study, whatever its data: at a glance, and run by run."""

from pacssl.report import phrases
from pacssl.report.layout import Row, Section, TextTable, legend
from pacssl.report.results import Cell, Results, RunResult, cells
from pacssl.report.rounding import entry

COLUMNS = ("Quantity", "Certified", "Hold-out", "Test", "Trivial")


def headline(study: Results) -> TextTable:
    """One row for each selected setting."""
    chosen = study.certified_cells()
    columns = {}
    for name in ("loss", "zero_one", "top1_error"):
        label, test, _ = phrases.CERTIFIED[name]
        if name == "loss" or any(cell.values(f"certified.{name}") for cell in chosen):
            columns[label, "certified"] = f"certified.{name}"
            columns[label, "hold-out"] = f"holdout.{name}"
            columns[label, "test"] = test
    rows = [
        Row([label, *(entry(cell, quantity) for quantity in columns.values())], (1, 4, 7))
        for label, cell in zip(phrases.labels(study, chosen), chosen, strict=True)
    ]
    notes = [phrases.promise(study), phrases.HOLDOUT, *phrases.caveats(chosen)]
    header: list[tuple[str, ...]] = [("", "Setting"), *columns]
    return TextTable("headline", "Headline certificates", header, [Section((), rows)], notes)


def table(study: Results) -> TextTable:
    """One section for each run: no averages, so every number is a certificate on file."""
    groups = cells(run for run in study.runs if run.certifies)
    runs = [run for group in groups for run in group.runs]
    sections = [
        Section((run.name, study.title(run.settings["dataset"]), _status(run)), _rows(run))
        for run in runs
    ]
    notes = [
        *phrases.budget(study),
        *legend(study, [q for run in runs for q in run.values if not q.startswith("published.")]),
        *phrases.caveats([Cell((run,)) for run in runs]),
    ]
    if not runs:
        notes.append("No run of this study is certified.")
    header: list[tuple[str, ...]] = [(name,) for name in COLUMNS]
    keys = ("Run", "Data set", "Status")
    return TextTable("certificates", "Certificates of every run", header, sections, notes, keys)


def _status(run: RunResult) -> str:
    lost = "" if run.settings["selected"] else "not selected"
    return ", ".join(filter(None, [phrases.flags(Cell((run,))), lost]))


def _rows(run: RunResult) -> list[Row]:
    rows = []
    for name, (label, test, trivial) in phrases.CERTIFIED.items():
        if f"certified.{name}" in run.values or (name == "loss" and not run.complete):
            quantities = (f"certified.{name}", f"holdout.{name}", test, trivial)
            rows.append(Row([label, *(entry(Cell((run,)), q) for q in quantities)], (1,)))
    return rows
