"""Every table of a study, built from its results.

`headline`, `certificates` and `glossary` exist whatever the data. The others are the papers' tables
with our numbers in them, and the `comparison` of those with the printed ones.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pacssl.evaluation.quantities import Quantity, quantity
from pacssl.report.findings import caption_notes, describe_datasets, entry_notes
from pacssl.report.formatting import ABSENT, join_parts
from pacssl.report.headings import (
    UNSET,
    Heading,
    cell_headings,
    describe_problems,
    labelled_cells,
    predictor_titles,
    run_labels,
)
from pacssl.report.latex import fits_a_page, render_latex, render_table_caption
from pacssl.report.layouts import AUTHORS, LAYOUTS, OWN_BOUNDS, Line, TableLayout
from pacssl.report.metrics import (
    HEADLINE,
    PREDICTORS,
    Kind,
    Metric,
    certificate_metric,
    parse_metric,
)
from pacssl.report.papers import (
    cells_shown_in,
    departure_notes,
    equivalence_notes,
    is_papers_experiment,
    printed_values,
    read_paper_facts,
)
from pacssl.report.results import (
    Cell,
    Results,
    certificate_metrics,
    complete_runs,
    group_by,
    own_bounds,
)
from pacssl.report.study_file import OBJECTIVE, RunEntry, varying_keys
from pacssl.report.text_table import (
    Row,
    Section,
    TextTable,
    render_csv,
    render_markdown,
)
from pacssl.utils.storage import write_text

_SELF_EVIDENT_SECTIONS = ("Runs", "Measured", "Divergence")
_KIND_TITLES = {
    Kind.CERTIFICATE: "Certificate",
    Kind.PUBLISHED: "Published",
    Kind.OWN: "Own bound",
    Kind.TRIVIAL: "Trivial value",
}


def write_table(results: Results, name: str, paths: Iterable[Path], width: int) -> None:
    """Write the table `name` to four paths: as CSV, Markdown and LaTeX, and its LaTeX caption.

    The LaTeX is at most `width` points wide.
    """
    table = for_paper = build_table(results, name)
    if name == "headline":  # leave out its last quantities, if that makes it fit one page
        shorter = (headline_table(results, HEADLINE[:n]) for n in range(len(HEADLINE), 0, -1))
        for_paper = next((t for t in shorter if t.sections and fits_a_page(t, width)), table)
    latex = render_latex(for_paper, width), render_table_caption(for_paper)
    for path, text in zip(paths, (render_csv(table), render_markdown(table), *latex), strict=True):
        write_text(path, text)


def build_table(results: Results, name: str) -> TextTable:
    """Return the table `name`, which is one of `layouts.TABLES`."""
    if name in LAYOUTS:
        return _paper_table(results, name)
    if name == "comparison":
        return _comparison_table(results)
    if name == "glossary":
        return _glossary_table(results)
    return headline_table(results) if name == "headline" else _certificates_table(results)


def build_all_tables(results: Results) -> list[TextTable]:
    """Return the tables of every study, and those of the papers that this one has the runs for."""
    papers = [n for n in LAYOUTS if results.study.wants(n) and cells_shown_in(results, n)]
    names = ["headline", *papers, "certificates", "comparison", "glossary"]
    return [build_table(results, name) for name in names]


class _CertificateColumns:
    """The columns for certificates: each predictor's bound and test value, and a trivial value."""

    def __init__(self, certificates: list[Metric]) -> None:
        self.certificates = certificates
        present = {metric.family for metric in certificates}
        self.families = [family for family in PREDICTORS if family in present] or ["holdout"]
        self.quantities = list({m.quantity_name: m.quantity for m in certificates}.values())
        self.has_trivial = any(bounded.trivial for bounded in self.quantities)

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

    def notes(self, results: Results, cells: list[Cell]) -> list[str]:
        names = [name for bounded in self.quantities for name in self.metric_names(bounded)]
        return [*entry_notes(names, cells), *caption_notes(results, cells, names)]


def _number_row(label: str, names: Sequence[str], cells: list[Cell], percent: bool = False) -> Row:
    """Return a row with each cell's value of each of the metrics `names`. Certificates are bold."""
    row = [label, *(cell.format_entry(name, percent) for name in names for cell in cells)]
    metrics = [parse_metric(name) for name in names for _ in cells]
    return Row(row, [place for place, metric in enumerate(metrics, 1) if metric.is_certificate])


def headline_table(results: Results, among: list[Quantity] = HEADLINE) -> TextTable:
    """Tabulate the main certificates.

    A study of one setting has a row for each quantity. A larger one has a section for each
    quantity, with a row for each setting.
    """
    cells = results.certified_cells()
    columns = _CertificateColumns(certificate_metrics(complete_runs(cells), among))
    labelled = labelled_cells(results, cells)
    sections = [Section(("",), [])] if len(cells) == 1 else []
    for bounded in columns.quantities:
        names, percent = columns.metric_names(bounded), bounded.percent
        title = f"{bounded.label} (%)" if percent else bounded.label
        if len(cells) == 1:
            sections[0].rows.append(_number_row(title, names, cells, percent))
        else:
            rows = [_number_row(label, names, [cell], percent) for label, cell in labelled]
            sections.append(Section((title,), rows))
    header = columns.header("", [cell.settings for cell in cells])
    notes = columns.notes(results, cells)
    title = f"Certificates: {describe_datasets(results, cells)}" if cells else "Certificates"
    return TextTable("headline", title, header, sections, notes)


def _certificates_table(results: Results) -> TextTable:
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
        rows = [_number_row(q.label, columns.metric_names(q), [cell]) for q in bounded]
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


def _glossary_table(results: Results) -> TextTable:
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


# The papers' tables.


def _paper_table(results: Results, name: str) -> TextTable:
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
        if title == OWN_BOUNDS:
            lines = _own_lines(layout, cells)
        applicable = [line for line in lines if _is_applicable(line, cells)]
        sections[title] = [
            _number_row(line.label, line.metrics, cells, layout.percent) for line in applicable
        ]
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
        *entry_notes(shown, cells),
        *caption_notes(results, cells, shown),
        *equivalence_notes(cells),
        *_trivial_loss_notes(cells, shown),
    ]
    source = f"{AUTHORS[name[0]]}, Table {name[1]}" if name[1].isdigit() else layout.source
    credit = ""
    if source and is_papers_experiment(cells):
        credit = f" ({source})"
        notes += departure_notes(results, cells, ignore=layout.compared_setting)
    return TextTable(
        name,
        f"{layout.subject}{credit}: {describe_datasets(results, cells)}",
        [corner, *headings],
        [
            Section((title,), rows, self_evident=title in _SELF_EVIDENT_SECTIONS)
            for title, rows in sections.items()
            if rows
        ],
        notes,
    )


def _own_lines(layout: TableLayout, cells: list[Cell]) -> list[Line]:
    """Return a row for each of the user's bounds. They are on the loss, the first column group."""
    gaps = [""] * (len(layout.column_groups) - 1)
    return [Line(name, metric, *gaps) for metric, name in own_bounds(complete_runs(cells)).items()]


def _is_applicable(line: Line, cells: list[Cell]) -> bool:
    """Return whether a finished run has the row's numbers. While none has finished, all apply."""
    if not complete_runs(cells):
        return True
    needed = filter(None, [line.metrics[0], line.follows])
    return all(any(cell.values(metric) for cell in cells) for metric in needed)


def _status_rows(cells: list[Cell]) -> list[tuple[str, list[str]]]:
    """Return each cell's status if any has a problem, and its number of seeds if those differ."""
    problems, seeds = list(map(describe_problems, cells)), [len(cell.complete) for cell in cells]
    rows = [("Status", [text or "complete" for text in problems])] if any(problems) else []
    return [*rows, ("Seeds", list(map(str, seeds)))] if len(set(seeds)) > 1 else rows


def _setting_rows(
    results: Results, cells: list[Cell], headings: list[Heading]
) -> list[tuple[str, list[str]]]:
    """Return the varying settings that no heading names, which include the choices of a search."""
    candidates = [run for cell in cells for run in results.candidates(cell)]
    in_headings = {level.partition(" = ")[0] for heading in headings for level in heading}
    in_headings |= {"seed", "augment.crop", OBJECTIVE}
    rows = []
    for key in varying_keys([run.config for run in candidates]):
        if key not in in_headings and not key.startswith("loss."):
            used = ([run.config.get(key, UNSET) for run in c.runs if run.uses(key)] for c in cells)
            rows.append((key, [", ".join(dict.fromkeys(values)) or ABSENT for values in used]))
    return rows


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


def _comparison_table(results: Results) -> TextTable:
    """Set our numbers beside the printed ones, in a section for each setting that a paper has."""
    cells = [cell for cell in cells_shown_in(results, "comparison") if any(printed_values(cell))]
    sections = [
        Section((label,), _comparison_rows(cell), "".join(departure_notes(results, [cell])))
        for label, cell in labelled_cells(results, cells)
    ]
    if cells:
        shown = [entry["quantity"] for cell in cells for entry in printed_values(cell)]
        notes = ["As in the papers, our values are those of the posterior."]
        notes += entry_notes(shown, cells)
    else:
        shown, notes = [], ["No run has the data and the setting of a column in the papers."]
    notes += caption_notes(results, cells, shown)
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
        notes,
        key_names=("Setting",),
    )


def _comparison_rows(cell: Cell) -> list[Row]:
    # Paper A's Tables 3 and 5 repeat numbers of its Tables 2 and 4, so a label is listed once.
    # Its Table 6 comes from other runs, so its rows have labels of their own.
    rows: dict[str, Row] = {}
    for entry in printed_values(cell):
        label, reasons = entry["label"], ", ".join(entry["reasons"])
        ours = cell.format_entry(entry["quantity"], percent=label.endswith("(%)"))
        texts = [label, entry["source"], ours, entry["printed"], entry["corrected"], reasons]
        rows.setdefault(label, Row(texts))
    return list(rows.values())
