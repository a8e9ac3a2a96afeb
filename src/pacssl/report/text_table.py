"""A table of texts, and its plain formats, in which users' text stays text."""

import re
import textwrap
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import groupby

from tabulate import tabulate

from pacssl.report.plain_text import BYTE_ORDER_MARK, csv_text, no_formula, one_line

MARKUP = re.compile(r"[\\`*_\[\]|~#$&<>]|(?<=\w):(?=//)|(?<=www)\.|@")


@dataclass(frozen=True)
class Row:
    texts: list[str]
    strong: Container[int] = ()  # the entries that are certificates


@dataclass(frozen=True)
class Section:
    keys: tuple[str, ...]
    rows: list[Row]
    remark: str = ""
    setting: str = ""
    """Heads the section, where its keys mean little to a reader."""

    @property
    def title(self) -> str:
        return self.setting or " · ".join(filter(None, self.keys))

    @property
    def aside(self) -> str:
        """The small print under the title."""
        keys = self.keys if self.setting else ()
        return " · ".join(filter(None, [*keys, self.remark]))


@dataclass(frozen=True)
class TextTable:
    name: str
    title: str
    header: list[tuple[str, ...]]  # for each column, its heading from top to bottom
    sections: list[Section]
    notes: list[str]
    key_names: tuple[str, ...] = ("Kind",)  # CSV gives the sections' keys columns of their own
    prose: bool = False
    """Its entries are sentences, not numbers."""

    def narrowed(self, columns: list[int]) -> "TextTable":
        def kept(row: Row) -> Row:
            strong = [place for place, column in enumerate(columns) if column in row.strong]
            return Row([row.texts[column] for column in columns], strong)

        sections = [replace(s, rows=list(map(kept, s.rows))) for s in self.sections]
        return replace(self, header=[self.header[column] for column in columns], sections=sections)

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


def as_csv(table: TextTable) -> str:
    last = [name for name in ("remark", "setting") if any(getattr(s, name) for s in table.sections)]
    header = [*table.key_names, *table.flat_header, *map(str.title, last)]
    rows = [
        [*section.keys, *row.texts, *(getattr(section, name) for name in last)]
        for section in table.sections
        for row in section.rows
    ]
    notes = [[f"Note: {note}", *[""] * (len(header) - 1)] for note in table.notes]
    lines = ([no_formula(one_line(text)) for text in line] for line in [header, *rows, *notes])
    return BYTE_ORDER_MARK + csv_text(lines)


def as_markdown(table: TextTable) -> str:
    rows = []
    for section in table.sections:
        if section.title:
            rows.append([f"*{_escape(section.title)}* {_escape(section.aside)}"])
        for row in section.rows:
            texts = enumerate(map(_escape, row.texts))
            rows.append([f"**{text}**" if index in row.strong else text for index, text in texts])
    grid = _grid(table, rows, list(map(_escape, table.flat_header)), "pipe")
    notes = "".join(f"- {_escape(note)}\n" for note in table.notes)
    return f"## {_escape(table.title)}\n\n{re.sub(' +', ' ', grid)}\n\n{notes}"


def _escape(text: str) -> str:
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}  # not every renderer honours \<
    return MARKUP.sub(lambda found: entities.get(found[0], "\\" + found[0]), one_line(text))


def as_columns(table: TextTable) -> list[str]:
    """For a terminal, without title or notes."""
    rows = []
    for section in table.sections:
        if section.title:
            rows.append([section.title])
        rows += [list(map(one_line, row.texts)) for row in section.rows]
    (above, *_), below = table.spans, [column[-1] for column in table.header]
    over = [text if place == 0 else "" for text, span in above for place in range(span)]
    header = [
        "\n".join([*["", "", *textwrap.wrap(first, 11)][-2:], second])
        for first, second in zip(over, below, strict=True)
    ]
    return _grid(table, rows, header, "plain").splitlines()


def _grid(table: TextTable, rows: list[list[str]], header: list[str], style: str) -> str:
    full = [row + [""] * (len(header) - len(row)) for row in rows] or [[""] * len(header)]
    sides = ["left"] + ["left" if table.prose else "right"] * (len(header) - 1)
    return tabulate(full, header, style, disable_numparse=True, colalign=sides)
