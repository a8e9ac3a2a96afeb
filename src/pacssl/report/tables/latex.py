"""Render a table as LaTeX that needs only the booktabs package.

Column widths are shares of the line, so TeX wraps long entries and the table fits any page.
"""

import math
import re
import unicodedata
from dataclasses import replace

from pacssl.report.formatting import one_line
from pacssl.report.tables.text_table import Row, TextTable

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


def _split_columns(table: TextTable) -> list[TextTable]:
    """Split a wide table into parts of about equal width, each of which repeats the row labels."""
    count = len(table.header) - 1
    size = math.ceil(count / math.ceil(count / _MAX_COLUMNS))
    starts = range(1, count + 1, size)
    return [table.select_columns([0, *range(at, min(at + size, count + 1))]) for at in starts]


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
