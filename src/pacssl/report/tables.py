"""The tables that every study has, whatever its data; and all tables as files."""

from dataclasses import dataclass

from pacssl.evaluation.quantities import Family, Quantity
from pacssl.report import findings, phrases
from pacssl.report.phrases import HEADLINE, PREDICTORS
from pacssl.report.results import Cell, Guarantee, Results, finished, guarantees
from pacssl.report.rounding import entry, is_guarantee
from pacssl.report.study_file import RunEntry
from pacssl.report.text_table import Row, Section, TextTable


@dataclass(frozen=True)
class _Columns:
    """For each predictor its bound and then its own test value; last, the trivial value."""

    found: list[Guarantee]

    @property
    def families(self) -> list[Family]:
        had = {guarantee.family for guarantee in self.found}
        return [family for family in PREDICTORS if family in had] or ["holdout"]

    @property
    def quantities(self) -> list[Quantity]:
        return list({found.quantity.name: found.quantity for found in self.found}.values())

    @property
    def trivial(self) -> bool:
        return any(found.quantity.trivial for found in self.found)

    def header(self, corner: str, runs: list[RunEntry]) -> list[tuple[str, ...]]:
        names = phrases.predictors(runs)
        pairs = [(names[f], kind) for f in self.families for kind in ("at most", "test")]
        return [("", corner), *pairs, *([("", "trivial")] if self.trivial else [])]

    def keys(self, quantity: Quantity) -> list[str]:
        pairs = (Guarantee(family, quantity) for family in self.families)
        keys = [key for g in pairs for key in ((g.bound, g.test) if g in self.found else ("", ""))]
        return [*keys, quantity.trivial or ""] if self.trivial else keys

    def row(self, label: str, cell: Cell, quantity: Quantity, percent: bool = False) -> Row:
        keys = self.keys(quantity)
        bounds = [column for column, key in enumerate(keys, 1) if is_guarantee(key)]
        return Row([label, *(entry(cell, key, percent) for key in keys)], bounds)

    def notes(self, results: Results, cells: list[Cell]) -> list[str]:
        keys = [key for quantity in self.quantities for key in self.keys(quantity)]
        return findings.table_notes(results, cells, keys)


def headline(results: Results, among: list[Quantity] = HEADLINE) -> TextTable:
    """A row for each quantity; or, with several settings, a section with a row for each."""
    cells = results.certified_cells()
    columns = _Columns(guarantees(finished(cells), among))
    labelled = list(zip(phrases.labels(results, cells), cells, strict=True))
    titled = [(f"{q.label} (%)" if q.percent else q.label, q) for q in columns.quantities]
    sections = [
        Section((title,), [columns.row(label, cell, q, q.percent) for label, cell in labelled])
        for title, q in titled
    ]
    if len(cells) == 1:
        sections = [
            Section(("",), [columns.row(title, cells[0], q, q.percent) for title, q in titled])
        ]
    header = columns.header("", [cell.settings for cell in cells])
    return TextTable(
        "headline", "Our certificates", header, sections, columns.notes(results, cells)
    )


def certificates(results: Results) -> TextTable:
    """One section for each run: no averages, so every bound is a certificate on file."""
    runs = [run for run in results.study.runs if run.certifies]
    columns = _Columns(guarantees(runs))
    sections = [
        Section(
            (
                f"{run.name} ({run.origin})" if run.pretrained else run.name,
                results.title(run.dataset),
                _status(run),
            ),
            [
                columns.row(quantity.label, Cell((run,)), quantity)
                for quantity in _Columns(guarantees([run])).quantities or HEADLINE[1:2]
            ],
            setting=label,
        )
        for run, label in zip(runs, phrases.run_labels(results, runs), strict=True)
    ]
    notes = columns.notes(results, [Cell((run,)) for run in runs])
    if not runs:
        notes.append("No run of this study is certified.")
    title, keys = "Certificates of every run", ("Run", "Data set", "Status")
    return TextTable("certificates", title, columns.header("Quantity", runs), sections, notes, keys)


def _status(run: RunEntry) -> str:
    lost = "" if run.selected else "not selected"
    return ", ".join(filter(None, [phrases.flags(Cell((run,))), lost]))
