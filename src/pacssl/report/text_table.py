"""A table whose entries are text, and its rendering as CSV, Markdown, LaTeX and for a terminal.

In each format, users' text stays text and is never read as markup or as a formula.
"""

import math
import re
import textwrap
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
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


# LaTeX. It needs only the booktabs package. Column widths are shares of the line, so TeX wraps long
# entries and the table fits any page.


_MAX_COLUMNS = 8
_MAX_ROWS = 24
_MATH = {
    "α": r"\alpha", "β": r"\beta", "δ": r"\delta", "ε": r"\varepsilon", "ζ": r"\zeta",
    "η": r"\eta", "λ": r"\lambda", "σ": r"\sigma", "τ": r"\tau", "′": "'", "±": r"\pm",
    "×": r"\times", "−": "-", "≤": r"\le", "≥": r"\ge", "†": r"\dagger", "·": r"\cdot",
    "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}", "$": r"\mathdollar",
}  # fmt: skip
_TEXT = {
    **{c: f"${code}$" for c, code in _MATH.items()},
    **{c: f"\\{c}" for c in "&%#_"},
    "~": r"\~{}", "^": r"\^{}", "`": r"\`{}", '"': "''", "-": "-{}", "–": "--", "—": "---",
    "‘": "`", "’": "'", "“": "``", "”": "''", "↳": r"\quad{}", "ß": r"\ss{}", "ø": r"\o{}",
    "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "ł": r"\l{}", "Ł": r"\L{}",
    "\u200b": r"\penalty5000{}", "\u00a0": "{=}",
}  # fmt: skip
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# A hyphen that is the sign of a number or of its exponent.
_MINUS = re.compile(r"(?<![\w)\]-])-(?=\.?\d|inf\b)|(?<=\.\d\de)-(?=\d+(?![\w-]))")


def render_latex(table: TextTable) -> str:
    """Return a small table as a float, and a large one as pieces that can go on several pages."""
    tabulars = [_tabular(piece) for part in _split_columns(table) for piece in _split_rows(part)]
    notes = sorted(table.notes, key=lambda note: not note.startswith("Warning"))
    body = "\n".join([*tabulars, rf"\raggedright\scriptsize {escape_latex(' '.join(notes))}\par"])
    title, label = escape_latex(table.title), rf"\label{{tab:{table.name}}}"
    if len(tabulars) > 1:
        start = rf"\begin{{center}}\refstepcounter{{table}}{label}\tablename~\thetable: {title}"
        end = r"\end{center}"
    else:
        start = "\\begin{table}[!htbp]\\centering\n" + rf"\caption{{{title}}}{label}"
        end = r"\end{table}"
    gap = r"\par\nopagebreak\smallskip"
    return f"% Needs \\usepackage{{booktabs}}.\n{start}\n{gap}\\footnotesize\n{body}\n{end}\n"


def _split_columns(table: TextTable) -> Iterator[TextTable]:
    """Split a wide table into parts of about equal width, each of which repeats the row labels."""

    def select(row: Row, columns: list[int]) -> Row:
        bold = [place for place, column in enumerate(columns) if column in row.bold]
        return Row([row.texts[column] for column in columns], bold)

    count = len(table.header) - 1
    size = math.ceil(count / math.ceil(count / _MAX_COLUMNS))
    for start in range(1, count + 1, size):
        columns = [0, *range(start, min(start + size, count + 1))]
        sections = [replace(s, rows=[select(r, columns) for r in s.rows]) for s in table.sections]
        yield replace(table, header=[table.header[column] for column in columns], sections=sections)


def _split_rows(table: TextTable) -> list[TextTable]:
    """Split a long table into pieces, between its sections where that is possible."""
    pieces = [replace(table, sections=[])]
    for section in table.sections:
        for start in range(0, len(section.rows), _MAX_ROWS):
            piece = replace(section, rows=section.rows[start : start + _MAX_ROWS])
            if sum(len(s.rows) for s in [*pieces[-1].sections, piece]) > _MAX_ROWS:
                pieces.append(replace(table, sections=[]))
            pieces[-1].sections.append(piece)
    return pieces


def _tabular(table: TextTable) -> str:
    count = len(table.header) - 1
    share = 0.6 if table.prose else min(0.16, (0.7 if count < 7 else 0.77) / count)
    widths = [min(0.39, 0.99 - count * share), *[share] * count]
    side = "raggedright" if table.prose else "raggedleft"

    def box(code: str, start: int, span: int = 1, align: str = "", anchor: str = "t") -> str:
        """Wrap LaTeX code in a box as wide as `span` columns from the column `start` on."""
        width = rf"\dimexpr{sum(widths[start : start + span]):.4f}\linewidth-2\tabcolsep\relax"
        align = align or (side if start else "raggedright")
        text = rf"\parbox[{anchor}]{{{width}}}{{\{align}\strut\hspace{{0pt}}{code}\strut}}"
        return rf"\multicolumn{{{span}}}{{c}}{{{text}}}" if span > 1 else text

    def entry(row: Row, column: int) -> str:
        code = escape_latex(row.texts[column])
        code = rf"\textbf{{{code}}}" if column in row.bold else code
        return code if column and len(row.texts[column]) <= 7 else box(code, column)

    lines = [rf"\setlength{{\tabcolsep}}{{{2.5 if count < 7 else 1.2}pt}}"]
    lines.append(rf"\begin{{tabular}}{{l{('l' if table.prose else 'r') * count}}}\toprule")
    for level in table.header_spans:
        heads, rules, start = [], "", 0
        for text, span in level:
            heads.append(box(escape_latex(text), start, span, "centering" if span > 1 else "", "b"))
            if text and span > 1:
                rules += rf"\cmidrule(l){{{start + 1}-{start + span}}}"
            start += span
        lines.append(" & ".join(heads) + rf" \\{rules}")
    for section in table.sections:
        lines.append(r"\midrule")
        if section.title:
            title = rf"\textit{{{escape_latex(section.title)}}} {escape_latex(section.subtitle)}"
            lines.append(box(title, 0, count + 1) + r" \\")
        lines += [" & ".join(entry(r, c) for c in range(count + 1)) + r" \\" for r in section.rows]
    return "\n".join([*lines, r"\bottomrule\end{tabular}\par\medskip"])


def escape_latex(text: str) -> str:
    """Return any text as LaTeX that pdflatex compiles."""
    text = _MINUS.sub("−", unicodedata.normalize("NFC", one_line(text)))
    # A zero-width space allows a line break: anywhere in a long word, and between a key's parts.
    text = re.sub(r"\S{20,}", lambda word: "\u200b".join(word[0]), text)
    text = re.sub(r"(?<=[a-z][._])(?=[a-z])", "\u200b", text)
    text = re.sub("(?<=[βλτ]) = ", "\u00a0", text)  # becomes an = that allows no line break
    return "".join(map(_escape_character, text))


def _escape_character(c: str) -> str:
    if c in _TEXT or c.isascii():
        return _TEXT.get(c, c)
    base, *marks = list(unicodedata.normalize("NFD", c))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return rf"\allowbreak[U+{ord(c):04X}]"  # pdflatex has no glyph for it
