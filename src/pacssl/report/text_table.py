"""A table of texts, and its plain formats, in which users' text stays text."""

import re
from collections.abc import Container
from dataclasses import dataclass
from itertools import groupby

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
    width = len(table.header)

    def line(texts: list[str]) -> str:
        return "| " + " | ".join(texts + [""] * (width - len(texts))) + " |"

    lines = [f"## {_escape(table.title)}", ""]
    lines += [line([*map(_escape, table.flat_header)]), line([":--", *["--:"] * (width - 1)])]
    for section in table.sections:
        lines.append(line([f"*{_escape(section.title)}* {_escape(section.aside)}".strip()]))
        for row in section.rows:
            texts = enumerate(map(_escape, row.texts))
            lines.append(line([f"**{t}**" if index in row.strong else t for index, t in texts]))
    lines += ["", *(f"- {_escape(note)}" for note in table.notes)]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}  # not every renderer honours \<
    return MARKUP.sub(lambda found: entities.get(found[0], "\\" + found[0]), one_line(text))


def as_columns(table: TextTable) -> list[str]:
    """For a terminal, without title or notes."""
    rows = [[column[-1] for column in table.header]]
    for section in table.sections:
        rows += [[section.title]] * bool(section.title)
        rows += [
            ["  " * bool(section.title) + row.texts[0], *row.texts[1:]] for row in section.rows
        ]
    full = [row for row in rows if len(row) > 1]
    first, *widths = (max(map(len, column)) + 2 for column in zip(*full, strict=True))
    above, start = " " * first, 0
    for text, span in table.spans[0][1:]:
        widths[start] += max(0, len(text) + 3 - sum(widths[start : start + span]))
        above += text.rjust(sum(widths[start : start + span]))
        start += span
    lines = (row[0].ljust(first) + "".join(map(str.rjust, row[1:], widths)) for row in rows)
    return [line.rstrip() for line in (above, *lines)]
