"""Tables and captions as LaTeX for a paper. They need pdflatex and booktabs, and nothing else.

A table is a plain `tabular`, which TeX cannot wrap. So the width of each text is estimated here.
Long texts are broken into lines, and columns that do not fit are continued in a block below.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, product, zip_longest

from pacssl.report.formatting import one_line
from pacssl.report.text_table import Row, Section, TextTable

# Lengths are in points. The font's size is fixed, so that the estimates hold in any document class.
_FONT = r"\fontsize{8}{9.5}\selectfont"
_LINE_HEIGHT = 9.5
_RULE_HEIGHT = 5
_PAGE_HEIGHT = 542  # a little less than the text of the class `article`
_COLUMN_GAP = 6  # at least; it grows to twice that where there is room
_INDENT = 8
_WIDEST_WORD = 90  # a longer word is cut, and every number is shorter
# Texts are wrapped at the largest of these shares of the table's width that saves a block.
_LABEL_SHARES = (0.45, 0.33, 0.24, 0)
_OTHER_SHARES = (1, 0.5, 0.3, 0.2, 0)
_NARROWEST_LABEL = 72
_SECTION_LINES = 30

_THIN_SPACE, _BREAKPOINT = "\u202f", "\u200b"
_MATH = {
    "α": r"\alpha", "β": r"\beta", "δ": r"\delta", "ε": r"\varepsilon", "ζ": r"\zeta",
    "η": r"\eta", "λ": r"\lambda", "σ": r"\sigma", "τ": r"\tau", "′": "'", "±": r"\pm",
    "×": r"\times", "−": "-", "≤": r"\le", "≥": r"\ge", "†": r"\dagger", "·": r"\cdot",
    "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}", "$": r"\mathdollar",
}  # fmt: skip
_TEXT = {
    **{c: f"${code}$" for c, code in _MATH.items()},
    **{c: f"\\{c}" for c in "&%#_"},
    **{c: f"{{{c}}}" for c in "[*"},  # at the start of a row, \\ would take them as its options
    "~": r"\~{}", "^": r"\^{}", "`": r"\`{}", '"': "''", "–": "--", "—": "---",
    "‘": "`", "’": "'", "“": "``", "”": "''", "↳": r"\quad{}", "ß": r"\ss{}", "ø": r"\o{}",
    "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "ł": r"\l{}", "Ł": r"\L{}",
    _THIN_SPACE: r"\,", _BREAKPOINT: r"\allowbreak{}",
}  # fmt: skip
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# A hyphen that is the sign of a number or of its exponent.
_MINUS = re.compile(r"(?<![\w)\]-])-(?=\.?\d|inf\b)|(?:(?<=\.\d\de)|(?<=\d\)e))-(?=\d+(?![\w-]))")
# A space within a number such as "≤ 2 †" or a formula such as "β = 1", where no line may break.
_TIED_SPACE = re.compile(r" (?=†)|(?<=≤) |(?<=[αβδλτ]) (?==)|(?<=[αβδλτ] =) ")
# In Computer Modern at 8 points. Any other capital takes 6.5, and any other character 4.7.
_CHARACTER_WIDTHS = {
    character: width
    for characters, width in {
        _THIN_SPACE: 1.4, "il.,:;'![]|′": 2.4, " fj-": 2.9, "rst()": 3.4, "0123456789acegoz": 4.25,
        "wσ+=<>±≤≥−×#&@": 6.7, "m%": 7.1, "MWÆ—↳": 8.8,
    }.items()
    for character in characters
}  # fmt: skip
_BOLD = 1.16  # how much wider bold type is


def render_caption(sentences: Iterable[str]) -> str:
    """Return the text of a caption file. Each note has a line of its own, so it is easy to cut."""
    return "\n".join(map(escape_latex, sentences)) + "%\n"


def render_table_caption(table: TextTable) -> str:
    """Return a table's caption: its title, any warnings, and then its other notes."""
    has_bold = any(row.bold for section in table.sections for row in section.rows)
    notes = [*(["Certificates are in bold."] if has_bold else []), *table.notes]
    notes.sort(key=lambda note: not note.startswith("Warning"))
    return render_caption([f"{table.title}.", *notes])


def render_latex(table: TextTable, width: int) -> str:
    """Return a table that is at most `width` points wide, without a float or a caption.

    It is one `tabular`, or one for each page if it is longer than that.
    """
    widths, gap = _column_widths(table, width)
    pages = _typeset(table, widths, width)
    # Entries with and without a deviation have no common edge, and look best when centred.
    has_sd = any("±" in text for s in table.sections for row in s.rows for text in row.texts)
    columns = "l" + ("l" if table.prose else "c" if has_sd else "r") * (len(widths) - 1)
    where = "in a float" if len(pages) == 1 else "outside any float, since it takes several pages"
    tabulars = [
        "\n".join([rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\toprule", *lines])
        + "\n\\bottomrule\n\\end{tabular}"
        for lines in pages
    ]
    return (
        f"% Load booktabs, and \\input this {where}. It fits a line of {width}pt.\n"
        f"{{{_FONT}\\setlength{{\\tabcolsep}}{{{gap / 2:g}pt}}%\n"
        + "\\par\\medskip\n".join(tabulars)
        + "}%\n"
    )


def fits_a_page(table: TextTable, width: int) -> bool:
    """Return whether the table and its caption fit one page, at `width` points."""
    return len(_typeset(table, _column_widths(table, width)[0], width)) == 1


# The layout.


def _typeset(table: TextTable, widths: list[float], width: int) -> list[list[str]]:
    """Return the lines of code of each page's tabular, whose columns have these `widths`."""
    pages: list[list[str]] = []
    page_height = _PAGE_HEIGHT - min(_caption_height(table, width), _PAGE_HEIGHT / 2)
    for columns in _blocks(table, len(widths) - 1):
        header = _header_lines(_select_header(table, columns), widths)
        parts = [part for s in table.sections for part in _section_parts(s, columns, widths)]
        for index, part in enumerate(parts or [[]]):
            repeated = [] if index else [r"\midrule[\heavyrulewidth]", *header]
            if pages and _height([*pages[-1], *repeated, *part]) <= page_height:
                pages[-1] += [*repeated, *part]
            else:
                pages.append([*header, *part])
    return pages


def _caption_height(table: TextTable, width: int) -> float:
    """Estimate the height of a caption in type of 10 on 12 points, with the gap below it."""
    return 12 * math.ceil(1.2 * _width(" ".join([table.title, *table.notes])) / width + 1)


def _height(lines: list[str]) -> float:
    return sum(_LINE_HEIGHT if line.endswith(r"\\") else _RULE_HEIGHT for line in lines)


def _blocks(table: TextTable, size: int) -> list[list[int]]:
    """Return the columns of each block: that of the labels, and up to `size` others."""
    count = len(table.header)
    return [[0, *range(start, min(start + size, count))] for start in range(1, count, size)]


def _select_header(table: TextTable, columns: list[int]) -> list[list[tuple[str, int]]]:
    return replace(table, header=[table.header[column] for column in columns]).header_spans


def _column_widths(table: TextTable, width: int) -> tuple[list[float], int]:
    """Return the widths of a block's columns and the gap between them.

    They give the fewest blocks, then the fewest cuts through a heading, then the least wrapping.
    """
    count = len(table.header) - 1
    group_ends = set(accumulate(span for _, span in table.header_spans[0]))

    def preference(size: int) -> tuple[int, int]:
        ends = [block[-1] + 1 for block in _blocks(table, size)]
        return len(ends), sum(end not in group_ends for end in ends)

    entries = {share: _entry_widths(table, share * width) for share in _OTHER_SHARES}
    label = max(entries[1][0], _width(table.header[0][-1]))
    sizes = sorted(range(1, min(count, width // 20) + 1), key=preference)
    for size, label_share, share in product(sizes, _LABEL_SHARES, _OTHER_SHARES):
        blocks = (
            _block_widths(table, block, entries[share], share * width)
            for block in _blocks(table, size)
        )
        widths = [max(column) for column in zip_longest(*blocks, fillvalue=0.0)][1:]
        room = width - sum(widths) - size * _COLUMN_GAP
        if room >= min(label, max(label_share * width, _NARROWEST_LABEL)):
            spare = min(max(0, int(room - label)) // size, _COLUMN_GAP)
            return [room - spare * size, *widths], _COLUMN_GAP + spare
    return [(width - _COLUMN_GAP) / 2] * 2, _COLUMN_GAP


def _entry_widths(table: TextTable, limit: float) -> list[float]:
    """Return the width that each column's entries need, if they are wrapped at `limit`."""
    widths = [0.0] * len(table.header)
    for row in (row for section in table.sections for row in section.rows):
        for column, text in enumerate(row.texts):
            needed = _wrapped_width(text, limit) * (_BOLD if column in row.bold else 1)
            widths[column] = max(widths[column], needed)
    return widths


def _block_widths(
    table: TextTable, columns: list[int], entries: list[float], limit: float
) -> list[float]:
    """Widen a block's columns where their headings need more room than their entries."""
    widths = [entries[column] for column in columns]
    for level in reversed(_select_header(table, columns)):
        for text, places in _spanned(level):
            lacking = _wrapped_width(text, limit) - _joint_width(widths[places])
            widths[places.stop - 1] += max(0, lacking)  # TeX too gives it all to the last column
    return widths


def _spanned(level: list[tuple[str, int]]) -> Iterator[tuple[str, slice]]:
    """Yield each heading of a level with the columns that it spans."""
    for (text, span), end in zip(level, accumulate(span for _, span in level), strict=True):
        yield text, slice(end - span, end)


def _joint_width(widths: Sequence[float]) -> float:
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def _header_lines(levels: list[list[tuple[str, int]]], widths: list[float]) -> list[str]:
    lines = []
    for level in levels:
        cells, rules = [], ""
        for text, places in _spanned(level):
            span, wrapped = places.stop - places.start, _wrap(text, _joint_width(widths[places]))
            cells.append((span, [line.removesuffix(",") for line in wrapped]))
            if text and span > 1 and level is not levels[-1]:
                rules += rf"\cmidrule(l){{{places.start + 1}-{places.stop}}}"
        for row in zip_longest(*(wrapped for _, wrapped in cells), fillvalue=""):
            codes = (
                rf"\multicolumn{{{span}}}{{c}}{{{code}}}" if span > 1 else code
                for (span, _), code in zip(cells, row, strict=True)
            )
            lines.append(" & ".join(codes) + r" \\")
        lines += [rules] if rules else []
    return lines


def _section_parts(section: Section, columns: list[int], widths: list[float]) -> list[list[str]]:
    """Return a section's lines of code, in parts that each fit a page and repeat its title."""
    start = [r"\midrule"]
    titles = {"textit": "" if section.self_evident else section.title, "textup": section.subtitle}
    for shape, text in titles.items():
        start += [
            rf"\multicolumn{{{len(widths)}}}{{@{{}}l@{{}}}}{{\{shape}{{{line}}}}} \\"
            for line in _wrap(text, 0.95 * _joint_width(widths))  # italics are a little wider
        ]
    parts: list[list[str]] = []
    for row in section.rows:
        if not parts or len(parts[-1]) >= _SECTION_LINES:
            parts.append([*start])
        parts[-1] += _row_lines(row, columns, widths)
    return parts


def _row_lines(row: Row, columns: list[int], widths: list[float]) -> list[str]:
    cells = []
    for column, width in zip(columns, widths, strict=False):
        lines = _wrap(row.texts[column], width)
        if column == 0 and len(lines) > 1:  # an indent shows that a label goes on
            first, *others = _wrap(row.texts[0], width - _INDENT)
            lines = [first, *(rf"\quad{{}}{line}" for line in others)]
        cells.append([rf"\textbf{{{line}}}" for line in lines] if column in row.bold else lines)
    return [" & ".join(line) + r" \\" for line in zip_longest(*cells, fillvalue="")]


# Text.


def _width(text: str) -> float:
    """Estimate the width of a text in a table."""
    return sum(map(_character_width, text))


@cache
def _character_width(character: str) -> float:
    if "U+" in _encode_character(character):
        return 48
    return _CHARACTER_WIDTHS.get(character, 6.5 if character.isupper() else 4.7)


@cache
def _wrapped_width(text: str, limit: float) -> float:
    """Return the width of a text that is wrapped at `limit`, or at its longest word."""
    text = _normalise(text)
    longest = min(max(map(_width, text.split(" "))), _WIDEST_WORD)
    return max(longest, min(_width(text), limit))


def _wrap(text: str, width: float) -> list[str]:
    """Return the text as lines of LaTeX of at most `width`. Only a word that must be is cut."""
    lines, line = [], ""
    for character in _normalise(text):
        line += character
        if len(line) > 1 and character != " " and _width(line) > width + 0.01:
            full, _, line = line.rpartition(" ") if " " in line else (line[:-1], "", character)
            lines.append(full)
    return [_encode(line) for line in [*lines, line] if line]


def escape_latex(text: str) -> str:
    """Return any text as a paragraph of LaTeX that pdflatex compiles."""
    return _encode(re.sub(r"\S{25,}", _allow_breaks, _normalise(text)))


def _allow_breaks(word: re.Match[str]) -> str:
    """Let a long word, such as a file's name, break after its punctuation or any 12 characters."""
    return re.sub(r"[./_:-](?=.)|[^./_:-]{12}(?=\w)", rf"\g<0>{_BREAKPOINT}", word[0])


def _normalise(text: str) -> str:
    """Return the text on one line, with real minus signs and with thin spaces inside numbers."""
    text = unicodedata.normalize("NFC", one_line(text)).replace(" ± ", "±")
    return _TIED_SPACE.sub(_THIN_SPACE, _MINUS.sub("−", text))


def _encode(text: str) -> str:
    return "".join(map(_encode_character, re.sub("-(?=-)", f"-{_BREAKPOINT}", text)))


def _encode_character(character: str) -> str:
    if character in _TEXT or character.isascii():
        return _TEXT.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return rf"\allowbreak[U+{ord(character):04X}]"  # pdflatex has no glyph for it
