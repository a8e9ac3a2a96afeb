"""A table whose entries are text, and its rendering as CSV, as Markdown and for a terminal.

In each format, users' text stays text and is never read as markup or as a formula.
"""

import re
import textwrap
from collections.abc import Container
from dataclasses import dataclass
from itertools import groupby

from tabulate import tabulate

from pacssl.report.formatting import BYTE_ORDER_MARK, csv_text, escape_formula, join_parts, one_line

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|~#$&<>]|(?<=\w):(?=//)|(?<=www)\.|@")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}  # not every renderer honours \<


@dataclass(frozen=True)
class Row:
    """A row of a table. Its first text is its label."""

    texts: list[str]
    bold: Container[int] = ()
    """The positions of the entries that are certificates."""


@dataclass(frozen=True)
class Section:
    """Rows under a common title."""

    keys: tuple[str, ...]
    """What identifies the section. A CSV file has a column for each key."""
    rows: list[Row]
    remark: str = ""
    setting: str = ""
    """A title to show in place of the keys, where those mean little to a reader."""
    self_evident: bool = False
    """Whether its rows need no title, where a rule sets them apart from the others."""

    @property
    def title(self) -> str:
        """The line above the rows."""
        return self.setting or join_parts(self.keys, " · ")

    @property
    def subtitle(self) -> str:
        """The small print beside the title."""
        keys = self.keys if self.setting else ()
        return join_parts([*keys, self.remark], " · ")


@dataclass(frozen=True)
class TextTable:
    """A table that is ready to be rendered in any format."""

    name: str
    title: str
    header: list[tuple[str, ...]]
    """For each column, the levels of its heading from top to bottom."""
    sections: list[Section]
    notes: list[str]
    key_names: tuple[str, ...] = ("Kind",)
    """The headings of the columns that hold the sections' keys in a CSV file."""
    prose: bool = False
    """Whether its entries are sentences rather than numbers."""

    @property
    def flat_header(self) -> list[str]:
        """Each column's heading on one line."""
        return [join_parts(column) for column in self.header]

    @property
    def header_spans(self) -> list[list[tuple[str, int]]]:
        """Each level of the header as (text, number of columns), with equal neighbours merged."""
        return [
            [
                (levels[-1], len(list(columns)))
                for levels, columns in groupby(column[:depth] for column in self.header)
            ]
            for depth in range(1, len(self.header[0]) + 1)
        ]


def render_csv(table: TextTable) -> str:
    """Return the table as a CSV file. Its notes are the last rows."""
    extra = [f for f in ("remark", "setting") if any(getattr(s, f) for s in table.sections)]
    header = [*table.key_names, *table.flat_header, *map(str.title, extra)]
    rows = [
        [*section.keys, *row.texts, *(getattr(section, field) for field in extra)]
        for section in table.sections
        for row in section.rows
    ]
    notes = [[f"Note: {note}", *[""] * (len(header) - 1)] for note in table.notes]
    lines = ([escape_formula(one_line(text)) for text in line] for line in [header, *rows, *notes])
    return BYTE_ORDER_MARK + csv_text(lines)


def render_markdown(table: TextTable) -> str:
    """Return the table as Markdown, with its title and its notes."""
    rows = []
    for section in table.sections:
        if section.title:
            title, subtitle = map(_escape_markdown, (section.title, section.subtitle))
            rows.append([f"*{title}* {subtitle}"])
        for row in section.rows:
            texts = enumerate(map(_escape_markdown, row.texts))
            rows.append([f"**{text}**" if index in row.bold else text for index, text in texts])
    grid = _grid(table, rows, list(map(_escape_markdown, table.flat_header)), "pipe")
    notes = "".join(f"- {_escape_markdown(note)}\n" for note in table.notes)
    return f"## {_escape_markdown(table.title)}\n\n{re.sub(' +', ' ', grid)}\n\n{notes}"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(lambda m: _ENTITIES.get(m[0], "\\" + m[0]), one_line(text))


def render_terminal(table: TextTable) -> list[str]:
    """Return the table as lines of aligned columns, without its title and its notes."""
    rows = []
    for section in table.sections:
        if section.title:
            rows.append([section.title])
        rows += [list(map(one_line, row.texts)) for row in section.rows]
    # A heading that spans several columns stands above the first, on two short lines.
    top_level = []
    for text, span in table.header_spans[0]:
        top_level += [text, *[""] * (span - 1)]
    header = []
    for top, column in zip(top_level, table.header, strict=True):
        two_lines = ["", "", *textwrap.wrap(top, 11)][-2:]
        header.append("\n".join([*two_lines, column[-1]]))
    return _grid(table, rows, header, "plain").splitlines()


def _grid(table: TextTable, rows: list[list[str]], header: list[str], style: str) -> str:
    padded = [row + [""] * (len(header) - len(row)) for row in rows] or [[""] * len(header)]
    alignment = ["left"] + ["left" if table.prose else "right"] * (len(header) - 1)
    return tabulate(padded, header, style, disable_numparse=True, colalign=alignment)
