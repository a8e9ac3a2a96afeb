"""A table as LaTeX that needs only booktabs. Its columns are shares of the line, so TeX wraps."""

import math
import re
import unicodedata
from dataclasses import replace

from pacssl.report.plain_text import one_line
from pacssl.report.text_table import Row, TextTable

MOST_COLUMNS, MOST_ROWS = 8, 24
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
_MINUS = re.compile(r"(?<![\w)\]-])-(?=\.?\d|inf\b)|(?<=\.\d\de)-(?=\d+(?![\w-]))")


def render(table: TextTable) -> str:
    """A float if it is small. Else it runs through the text, which breaks it between pages."""
    tabulars = [_tabular(piece) for part in _parts(table) for piece in _pieces(part)]
    notes = sorted(table.notes, key=lambda note: not note.startswith("Warning"))
    body = "\n".join([*tabulars, rf"\raggedright\scriptsize {escaped(' '.join(notes))}\par"])
    title, label = escaped(table.title), rf"\label{{tab:{table.name}}}"
    if len(tabulars) > 1:
        start = rf"\begin{{center}}\refstepcounter{{table}}{label}\tablename~\thetable: {title}"
        end = r"\end{center}"
    else:
        start = "\\begin{table}[!htbp]\\centering\n" + rf"\caption{{{title}}}{label}"
        end = r"\end{table}"
    gap = r"\par\nopagebreak\smallskip"
    return f"% Needs \\usepackage{{booktabs}}.\n{start}\n{gap}\\footnotesize\n{body}\n{end}\n"


def _parts(table: TextTable) -> list[TextTable]:
    """Of about equal numbers of columns. Each repeats the rows' labels."""
    count = len(table.header) - 1
    size = math.ceil(count / math.ceil(count / MOST_COLUMNS))
    starts = range(1, count + 1, size)
    return [table.narrowed([0, *range(at, min(at + size, count + 1))]) for at in starts]


def _pieces(table: TextTable) -> list[TextTable]:
    pieces = [replace(table, sections=[])]
    for section in table.sections:
        for start in range(0, len(section.rows), MOST_ROWS):
            piece = replace(section, rows=section.rows[start : start + MOST_ROWS])
            if sum(len(s.rows) for s in [*pieces[-1].sections, piece]) > MOST_ROWS:
                pieces.append(replace(table, sections=[]))
            pieces[-1].sections.append(piece)
    return pieces


def _tabular(table: TextTable) -> str:
    count = len(table.header) - 1
    share = 0.6 if table.prose else min(0.16, (0.7 if count < 7 else 0.77) / count)
    widths = [min(0.39, 0.99 - count * share), *[share] * count]
    side = "raggedright" if table.prose else "raggedleft"

    def box(code: str, start: int, span: int = 1, align: str = "", anchor: str = "t") -> str:
        width = rf"\dimexpr{sum(widths[start : start + span]):.4f}\linewidth-2\tabcolsep\relax"
        align = align or (side if start else "raggedright")
        text = rf"\parbox[{anchor}]{{{width}}}{{\{align}\strut\hspace{{0pt}}{code}\strut}}"
        return rf"\multicolumn{{{span}}}{{c}}{{{text}}}" if span > 1 else text

    def entry(row: Row, column: int) -> str:
        code = escaped(row.texts[column])
        code = rf"\textbf{{{code}}}" if column in row.strong else code
        return code if column and len(row.texts[column]) <= 7 else box(code, column)

    lines = [rf"\setlength{{\tabcolsep}}{{{2.5 if count < 7 else 1.2}pt}}"]
    lines.append(rf"\begin{{tabular}}{{l{('l' if table.prose else 'r') * count}}}\toprule")
    for level in table.spans:
        heads, rules, start = [], "", 0
        for text, span in level:
            heads.append(box(escaped(text), start, span, "centering" if span > 1 else "", "b"))
            if text and span > 1:
                rules += rf"\cmidrule(l){{{start + 1}-{start + span}}}"
            start += span
        lines.append(" & ".join(heads) + rf" \\{rules}")
    for section in table.sections:
        lines.append(r"\midrule")
        if section.title:
            title = rf"\textit{{{escaped(section.title)}}} {escaped(section.aside)}"
            lines.append(box(title, 0, count + 1) + r" \\")
        lines += [" & ".join(entry(r, c) for c in range(count + 1)) + r" \\" for r in section.rows]
    return "\n".join([*lines, r"\bottomrule\end{tabular}\par\medskip"])


def escaped(text: str) -> str:
    """Any text, so that pdflatex compiles it. A long name may break anywhere."""
    text = _MINUS.sub("−", unicodedata.normalize("NFC", one_line(text)))
    text = re.sub(r"\S{20,}", lambda word: "\u200b".join(word[0]), text)
    text = re.sub(r"(?<=[a-z][._])(?=[a-z])", "\u200b", text)
    return "".join(map(_character, re.sub("(?<=[βλτ]) = ", "\u00a0", text)))


def _character(c: str) -> str:
    if c in _TEXT or c.isascii():
        return _TEXT.get(c, c)
    base, *marks = list(unicodedata.normalize("NFD", c))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return rf"\allowbreak[U+{ord(c):04X}]"  # pdflatex has no glyph for it
