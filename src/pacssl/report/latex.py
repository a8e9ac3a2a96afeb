"""A table as LaTeX that needs only booktabs, and compiles with pdflatex whatever its text."""

import unicodedata

from pacssl.report.phrases import one_line
from pacssl.report.text_table import Section, TextTable

LINES_A_PAGE, CHARACTERS_A_LINE = 52, 85

MATH = {
    "α": r"\alpha", "β": r"\beta", "δ": r"\delta", "ε": r"\varepsilon", "ζ": r"\zeta",
    "η": r"\eta", "λ": r"\lambda", "σ": r"\sigma", "τ": r"\tau", "′": "'", "±": r"\pm",
    "×": r"\times", "−": "-", "≤": r"\le", "≥": r"\ge", "†": r"\dagger", "·": r"\cdot",
    "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}", "$": r"\mathdollar",
}  # fmt: skip
TEXT = {
    **{c: f"${code}$" for c, code in MATH.items()},
    **{c: f"\\{c}" for c in "&%#_"},
    **{c: f"{{{c}}}" for c in "[]*"},  # or the line break before would take them as its options
    "~": r"\~{}", "^": r"\^{}", "`": r"\`{}", '"': "''", "-": "-{}", "–": "--", "—": "---",
    "‘": "`", "’": "'", "“": "``", "”": "''", "↳": r"\quad", "ß": r"\ss{}", "ø": r"\o{}",
    "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "ł": r"\l{}", "Ł": r"\L{}",
}  # fmt: skip
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))

# Shrinks a wide table to the line if the document loads graphicx.
FIT = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth"
    r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)


def escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))


def _character(c: str) -> str:
    if c in TEXT or c.isascii():
        return TEXT.get(c, c)
    base, *marks = list(unicodedata.normalize("NFD", c))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(c):04X}{{]}}"  # pdflatex has no glyph for it


def render(table: TextTable) -> str:
    pages = _pages(table)
    floats = [_float(table, page, first=page is pages[0]) for page in pages]
    preface = "% Needs \\usepackage{booktabs}; with graphicx, a wide table shrinks to fit.\n"
    return preface + "\\clearpage\n".join(floats)


def _pages(table: TextTable) -> list[list[Section]]:
    pages: list[list[Section]] = [[]]
    used = 3 + len(" ".join(table.notes)) / CHARACTERS_A_LINE  # the first page holds the notes
    for section in table.sections:
        lines = len(section.rows) + 1.5 + 3 * bool(section.remark)
        if pages[-1] and used + lines > LINES_A_PAGE:
            pages.append([])
            used = 0
        pages[-1].append(section)
        used += lines
    return pages


def _float(table: TextTable, sections: list[Section], first: bool) -> str:
    title = escape(table.title)
    lines = [
        r"\begin{table}[htbp]",
        rf"\caption{{{title}}}\label{{tab:{table.name}}}" if first else f"{title}, continued",
        r"\par\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        *_header(table),
        *(line for section in sections for line in _section(section, len(table.header))),
        r"\bottomrule",
        r"\end{tabular}}",
        FIT,
        r"\noindent\makebox[\linewidth]{\usebox0}\par\smallskip",
        *map(escape, table.notes if first else []),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _header(table: TextTable) -> list[str]:
    lines = []
    for level in table.spans:
        texts, rules, start = [], "", 1
        for text, width in level:
            texts.append(escape(text))
            if width > 1:
                texts[-1] = rf"\multicolumn{{{width}}}{{c}}{{{texts[-1]}}}"
                rules += rf"\cmidrule(l){{{start}-{start + width - 1}}}"
            start += width
        lines.append(" & ".join(texts) + r" \\" + rules)
    return lines


def _section(section: Section, width: int) -> list[str]:
    lines = [r"\midrule", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape(section.title)}}}}} \\"]
    if section.remark:
        box = r"p{0.9\linewidth}"
        lines.append(
            rf"\multicolumn{{{width}}}{{{box}}}{{\scriptsize {escape(section.remark)}}} \\"
        )
    for row in section.rows:
        texts = (
            rf"\textbf{{{escape(text)}}}" if index in row.strong else escape(text)
            for index, text in enumerate(row.texts)
        )
        lines.append(" & ".join(texts) + r" \\")
    return lines
