"""A table as CSV or Markdown, in which users' text stays text."""

import csv
import io
import re

from pacssl.report.layout import TextTable
from pacssl.report.phrases import one_line

FORMULA = re.compile(r"[=+@]|-(?![\d.]+(e[+-]?\d+)?$)")
MARKUP = re.compile(r"[\\`*_\[\]|~#$&<>]|(?<=\w):(?=//)|(?<=www)\.|@")


def as_csv(table: TextTable) -> str:
    remarks = any(section.remark for section in table.sections)
    header = [*table.key_names, *table.flat_header, *["Remark"] * remarks]
    rows = [
        [*section.keys, *row.texts, *[section.remark] * remarks]
        for section in table.sections
        for row in section.rows
    ]
    notes = [[f"Note: {note}", *[""] * (len(header) - 1)] for note in table.notes]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in [header, *rows, *notes])
    return "\ufeff" + text.getvalue()  # without the mark, Excel garbles the Greek letters


def _inert(text: str) -> str:
    text = one_line(text)
    return f"'{text}" if FORMULA.match(text) else text


def as_markdown(table: TextTable) -> str:
    width = len(table.header)

    def line(texts: list[str]) -> str:
        return "| " + " | ".join(texts + [""] * (width - len(texts))) + " |"

    lines = [f"## {_escape(table.title)}", ""]
    lines += [line([*map(_escape, table.flat_header)]), line([":--", *["--:"] * (width - 1)])]
    for section in table.sections:
        lines.append(line([f"*{_escape(section.title)}* {_escape(section.remark)}".strip()]))
        for row in section.rows:
            texts = enumerate(map(_escape, row.texts))
            lines.append(line([f"**{t}**" if index in row.strong else t for index, t in texts]))
    lines += ["", *(f"- {_escape(note)}" for note in table.notes)]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}  # not every renderer honours \<
    return MARKUP.sub(lambda found: entities.get(found[0], "\\" + found[0]), one_line(text))
