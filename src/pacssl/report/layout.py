"""A table as plain text, before any file format; and the papers' one-column-a-setting form."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import groupby

from pacssl.report import phrases
from pacssl.report.results import Cell, Results
from pacssl.report.rounding import entry, is_bound

Lines = list[tuple[str, str]]  # a row's label and its quantity


@dataclass(frozen=True)
class Row:
    texts: list[str]
    strong: Container[int] = ()  # the entries that are certificates


@dataclass(frozen=True)
class Section:
    keys: tuple[str, ...]
    rows: list[Row]
    remark: str = ""

    @property
    def title(self) -> str:
        return " · ".join(filter(None, self.keys))


@dataclass(frozen=True)
class TextTable:
    name: str
    title: str
    header: list[tuple[str, ...]]  # for each column, its heading from top to bottom
    sections: list[Section]
    notes: list[str]
    key_names: tuple[str, ...] = ("Kind",)  # CSV gives the sections' keys columns of their own

    @property
    def flat_header(self) -> list[str]:
        return [", ".join(filter(None, column)) for column in self.header]

    @property
    def spans(self) -> list[list[tuple[str, int]]]:
        """The header level by level, as (text, width), with equal neighbours merged."""
        return [
            [
                (above[-1], len(list(group)))
                for above, group in groupby(column[:depth] for column in self.header)
            ]
            for depth in range(1, len(self.header[0]) + 1)
        ]


def certified_lines(names: Iterable[str]) -> Lines:
    """Each certificate with its hold-out bound and its trivial value."""
    lines = []
    for name in names:
        label, _, trivial = phrases.CERTIFIED[name]
        lines.append((label, f"certified.{name}"))
        if trivial:
            lines.append(("↳ trivial value", trivial))
        elif name != "mcdiarmid":
            lines.append(("↳ hold-out bound of the prior", f"holdout.{name}"))
    return lines


def by_setting(
    study: Results,
    name: str,
    title: str,
    cells: list[Cell],
    blocks: dict[str, Lines],
    crop: bool = False,
    percent: bool = False,
) -> TextTable:
    sections = []
    if any(len(cell.runs) > 1 or phrases.flags(cell) for cell in cells):
        status = Row(["Status", *(phrases.flags(cell) or "complete" for cell in cells)])
        seeds = Row(["Seeds", *(str(len(cell.complete)) for cell in cells)])
        sections.append(Section(("Runs",), [status, seeds]))
    shown = []
    for kind, lines in blocks.items():
        rows = []
        for label, quantity in _applicable(lines, cells):
            texts = [label, *(entry(cell, quantity, percent) for cell in cells)]
            rows.append(Row(texts, range(len(texts)) if quantity.startswith("certified.") else ()))
            shown.append(quantity)
        if rows:
            sections.append(Section((kind,), rows))
    columns = phrases.headings(study, cells, crop)
    corner = ("",) * (len(columns[0]) - 1) + ("Quantity",)
    datasets = dict.fromkeys(study.title(cell.settings["dataset"]) for cell in cells)
    notes = [*phrases.budget(study), *legend(study, shown), *phrases.caveats(cells)]
    return TextTable(name, f"{title}: {', '.join(datasets)}", [corner, *columns], sections, notes)


def _applicable(lines: Lines, cells: list[Cell]) -> Lines:
    """Leave out what no finished run has, and a ↳ row whose bound is left out."""
    if not any(cell.complete for cell in cells):
        return lines
    kept: Lines = []
    for label, quantity in lines:
        orphan = label.startswith("↳") and (not kept or kept[-1][0].startswith("↳"))
        if not orphan and any(cell.values(quantity) for cell in cells):
            kept.append((label, quantity))
    return kept


def legend(study: Results, quantities: list[str]) -> list[str]:
    """A note for each family of quantities that a table shows."""
    families = {quantity.partition(".")[0] for quantity in quantities}
    notes = {
        "certified": phrases.promise(study),
        "holdout": phrases.HOLDOUT,
        "published": phrases.PUBLISHED,
        "trivial": phrases.TRIVIAL,
    }
    rounded = ["Bounds are rounded up."] if any(map(is_bound, quantities)) else []
    return [note for family, note in notes.items() if family in families] + rounded
