"""The tables that every study has, whatever its data: `headline`, `certificates` and `glossary`."""

from dataclasses import dataclass

from pacssl.evaluation.quantities import Quantity, quantity
from pacssl.report.formatting import join_parts
from pacssl.report.headings import describe_problems, labelled_cells, predictor_titles, run_labels
from pacssl.report.metrics import (
    HEADLINE,
    PREDICTORS,
    Kind,
    Metric,
    certificate_metric,
    parse_metric,
)
from pacssl.report.notes import table_notes
from pacssl.report.results import Cell, Results, certificate_metrics, complete_runs, group_by
from pacssl.report.study_file import RunEntry
from pacssl.report.tables.text_table import Row, Section, TextTable

_KIND_TITLES = {
    Kind.CERTIFICATE: "Certificate",
    Kind.PUBLISHED: "Published",
    Kind.TRIVIAL: "Trivial value",
}


@dataclass(frozen=True)
class _CertificateColumns:
    """The columns for certificates: each predictor's bound and test value, and a trivial value."""

    certificates: list[Metric]

    @property
    def families(self) -> list[str]:
        present = {metric.family for metric in self.certificates}
        return [family for family in PREDICTORS if family in present] or ["holdout"]

    @property
    def quantities(self) -> list[Quantity]:
        names = dict.fromkeys(metric.quantity_name for metric in self.certificates)
        return [quantity(name) for name in names]

    @property
    def has_trivial(self) -> bool:
        return any(metric.quantity.trivial for metric in self.certificates)

    def header(self, corner: str, runs: list[RunEntry]) -> list[tuple[str, ...]]:
        titles = predictor_titles(runs)
        header: list[tuple[str, ...]] = [("", corner)]
        for family in self.families:
            header += [(titles[family], "at most"), (titles[family], "test")]
        return [*header, ("", "trivial")] if self.has_trivial else header

    def metric_names(self, bounded: Quantity) -> list[str]:
        """Return the metric in each column of a quantity's row. An empty name leaves a gap."""
        names = []
        for family in self.families:
            bound = certificate_metric(family, bounded)
            names += [bound.name, bound.test_name] if bound in self.certificates else ["", ""]
        return [*names, bounded.trivial or ""] if self.has_trivial else names

    def row(self, label: str, cell: Cell, bounded: Quantity, percent: bool = False) -> Row:
        names = self.metric_names(bounded)
        bold = [place for place, name in enumerate(names, 1) if parse_metric(name).is_certificate]
        return Row([label, *(cell.format_entry(name, percent) for name in names)], bold)

    def notes(self, results: Results, cells: list[Cell]) -> list[str]:
        names = [name for bounded in self.quantities for name in self.metric_names(bounded)]
        return table_notes(results, cells, names)


def headline_table(results: Results, among: list[Quantity] = HEADLINE) -> TextTable:
    """Tabulate the main certificates.

    A study of one setting has a row for each quantity. A larger one has a section for each
    quantity, with a row for each setting.
    """
    cells = results.certified_cells()
    columns = _CertificateColumns(certificate_metrics(complete_runs(cells), among))
    titled = [(f"{q.label} (%)" if q.percent else q.label, q) for q in columns.quantities]
    if len(cells) == 1:
        rows = [columns.row(title, cells[0], q, q.percent) for title, q in titled]
        sections = [Section(("",), rows)]
    else:
        labelled = labelled_cells(results, cells)
        sections = [
            Section((title,), [columns.row(label, cell, q, q.percent) for label, cell in labelled])
            for title, q in titled
        ]
    header = columns.header("", [cell.settings for cell in cells])
    notes = columns.notes(results, cells)
    return TextTable("headline", "Our certificates", header, sections, notes)


def certificates_table(results: Results) -> TextTable:
    """Tabulate every certificate, run by run. Nothing is averaged, so each bound has a record."""
    runs = [run for run in results.study.runs if run.certifies]
    columns = _CertificateColumns(certificate_metrics(runs))
    sections = []
    for run, label in zip(runs, run_labels(results, runs), strict=True):
        cell = Cell((run,))
        name = f"{run.name} ({run.origin})" if run.pretrained else run.name
        status = join_parts([describe_problems(cell), "" if run.selected else "not selected"])
        # A missing run gets one row, which says that it is missing.
        bounded = _CertificateColumns(certificate_metrics([run])).quantities or [quantity("loss")]
        rows = [columns.row(q.label, cell, q) for q in bounded]
        sections.append(Section((name, results.title(run.dataset), status), rows, setting=label))
    notes = columns.notes(results, [Cell((run,)) for run in runs])
    if not runs:
        notes.append("No run of this study is certified.")
    return TextTable(
        "certificates",
        "Certificates of every run",
        columns.header("Quantity", runs),
        sections,
        notes,
        key_names=("Run", "Data set", "Status"),
    )


def glossary_table(results: Results) -> TextTable:
    """Explain each metric of results.csv, in sections that say whether it is a certificate."""
    names = sorted({name for run in results.study.runs for name in run.values})
    stored = (metric for metric in map(parse_metric, names) if not metric.is_derived)
    by_kind = group_by(stored, lambda metric: _KIND_TITLES.get(metric.kind, "Estimate"))
    sections = [
        Section((kind,), [Row([metric.name, metric.description]) for metric in by_kind[kind]])
        for kind in sorted(by_kind)
    ]
    title = "The quantities of results.csv"
    return TextTable("glossary", title, [("Quantity",), ("Meaning",)], sections, [], prose=True)
