"""A table as LaTeX that needs only booktabs, and fits the `article` class's page in 8 pt type.

Nothing is scaled. Texts wrap, columns that do not fit side by side go to a further part, and
parts that do not fit a page go to a further float.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pacssl.report.text_table import Section, TextTable
from pacssl.report.typesetting import BOLD, paragraph, widest_clause, width

# In points. The text of `article` is 345 by 550.
TEXT_WIDTH, LINE, GAP = 344, 9.5, 6
NARROWEST_TABLE, NARROWEST_LABELS, WIDEST_COLUMN = 250, 80, 110
SHORT_TEXT = 55  # never wraps
LINES_A_PAGE, LINES_A_BLOCK = 55, 30
_TYPE = rf"\fontsize{{8}}{{{LINE}}}\selectfont\setlength{{\tabcolsep}}{{{GAP // 2}pt}}"


@dataclass(frozen=True)
class _Block:
    """Lines of LaTeX that stay on one page."""

    code: list[str]
    lines: float

    def __add__(self, other: "_Block") -> "_Block":
        return _Block(self.code + other.code, self.lines + other.lines)


def render(table: TextTable) -> str:
    caption, caption_lines = paragraph(table.title, 0.6 * TEXT_WIDTH)  # in larger type
    warnings_first = sorted(table.notes, key=lambda note: not note.startswith("Warning"))
    notes, note_lines = paragraph(" ".join(warnings_first), TEXT_WIDTH)
    pages: list[list[str]] = [[]]
    room = LINES_A_PAGE - 1.0 - caption_lines - note_lines  # the first page holds the notes
    for part in _parts(table):
        widths = _widths(part)
        head, started = _head(part, widths), False
        for block in (block for s in part.sections for block in _section(s, widths)):
            if block.lines + head.lines * (not started) > room:
                pages[-1] += [_END] * started
                pages.append([])
                room, started = LINES_A_PAGE - caption_lines, False
            block = block if started else head + block
            pages[-1] += block.code
            room, started = room - block.lines, True
        pages[-1] += [_END] * started
    first, *rest = pages
    floats = [
        _float(
            rf"\caption{{{caption}}}\label{{tab:{table.name}}}", [*first, rf"\raggedright {notes}"]
        ),
        *(_float(rf"\tablename~\thetable, continued: {caption}", page) for page in rest),
    ]
    return "% Needs \\usepackage{booktabs}.\n" + "\\clearpage\n".join(floats)


_END = "\\bottomrule\n\\end{tabular}\\par\\medskip"


def _float(caption: str, body: list[str]) -> str:
    lines = [r"\begin{table}[!htbp]\centering", caption, rf"\par\smallskip{_TYPE}", *body]
    return "\n".join([*lines, "\\par\\end{table}\n"])


def _parts(table: TextTable) -> list[TextTable]:
    """As few as fit, of about equal numbers of columns. Each repeats the rows' labels."""
    count = len(table.header) - 1
    for size in sorted({math.ceil(count / parts) for parts in range(1, count + 1)}, reverse=True):
        starts = range(1, count + 1, size)
        parts = [_columns(table, [0, *range(s, min(s + size, count + 1))]) for s in starts]
        if all(_room_for_labels(_entry_widths(part)) >= NARROWEST_LABELS for part in parts):
            break
    return parts


def _columns(table: TextTable, kept: list[int]) -> TextTable:
    def narrowed(section: Section) -> Section:
        rows = [
            replace(
                row,
                texts=[row.texts[column] for column in kept],
                strong=[place for place, column in enumerate(kept) if column in row.strong],
            )
            for row in section.rows
        ]
        return replace(section, rows=rows)

    header = [table.header[column] for column in kept]
    return replace(table, header=header, sections=list(map(narrowed, table.sections)))


def _entry_widths(table: TextTable) -> list[float]:
    widths = [0.0] * len(table.header)
    for row in (row for section in table.sections for row in section.rows):
        for column, text in enumerate(row.texts[1:], 1):
            needed = max(widest_clause(text), min(width(text), SHORT_TEXT))
            widths[column] = max(widths[column], needed * (BOLD if column in row.strong else 1))
    for level in reversed(table.spans):
        start = 0
        for text, span in level:
            # A heading that is long may wrap between its words.
            lacking = min(widest_clause(text), SHORT_TEXT) - _across(widths[start : start + span])
            for column in range(start, start + span):
                widths[column] += max(0, lacking) / span
            start += span
    return [min(math.ceil(needed), WIDEST_COLUMN) for needed in widths[1:]]


def _across(widths: list[float]) -> float:
    return sum(widths) + GAP * (len(widths) - 1)


def _room_for_labels(entries: list[float]) -> float:
    return TEXT_WIDTH - GAP - _across(entries)


def _widths(table: TextTable) -> list[float]:
    entries = _entry_widths(table)
    room = _room_for_labels(entries)
    labels = [width(row.texts[0]) * BOLD for section in table.sections for row in section.rows]
    wanted = max([*labels, NARROWEST_LABELS, room - (TEXT_WIDTH - NARROWEST_TABLE)])
    labelled = min(math.ceil(wanted), room)
    return [labelled, *(entry + min((room - labelled) // len(entries), 20) for entry in entries)]


def _head(table: TextTable, widths: list[float]) -> _Block:
    columns = rf"@{{}}l{'r' * (len(widths) - 1)}@{{}}"
    head = _Block([rf"\begin{{tabular}}{{{columns}}}", r"\toprule"], 2)
    for level in table.spans:
        texts, rules, start, height = [], "", 0, 1
        for text, span in level:
            room = _across(widths[start : start + span])
            code, lines = paragraph(text, room, clauses=True)
            side = "centering" if span > 1 else "raggedleft" if start else "raggedright"
            texts.append(_box(code, room, side, "b"))
            if span > 1:
                edge = "@{}" * (start + span == len(widths))
                texts[-1] = (
                    rf"\multicolumn{{{span}}}{{{'@{}' * (not start)}c{edge}}}{{{texts[-1]}}}"
                )
                rules += rf"\cmidrule(l){{{start + 1}-{start + span}}}" * bool(text)
            start, height = start + span, max(height, lines)
        head += _Block([" & ".join(texts) + r" \\" + rules], height + 0.6 * bool(rules))
    return head


def _section(section: Section, widths: list[float]) -> Iterator[_Block]:
    """One block; or several, if it is long, each under its title."""
    title, room = _Block([r"\midrule"], 0.6), _across(widths)
    for text, style in ((section.title, r"\itshape "), (section.aside, "")):
        if text:
            code, lines = paragraph(text, room / (1.1 if style else 1))
            box = _box(style + code, room, "raggedright")
            title += _Block([rf"\multicolumn{{{len(widths)}}}{{@{{}}l@{{}}}}{{{box}}} \\"], lines)
    block = title
    for row in section.rows:
        if block.lines > max(LINES_A_BLOCK, title.lines):
            yield block
            block = title
        entries = [_entry(text, widths[c], c, c in row.strong) for c, text in enumerate(row.texts)]
        codes, heights = zip(*entries, strict=True)
        block += _Block([" & ".join(codes) + r" \\"], max(heights))
    yield block


def _entry(text: str, room: float, column: int, strong: bool) -> tuple[str, int]:
    code, lines = paragraph(text, room / (BOLD if strong else 1), clauses=column > 0)
    code = rf"\textbf{{{code}}}" if strong else code
    side = "raggedleft" if column else "raggedright"
    return _box(code, room, side) if lines > 1 else code, lines


def _box(code: str, room: float, side: str, anchor: str = "t") -> str:
    return rf"\parbox[{anchor}]{{{room:g}pt}}{{\{side}\strut {code}\strut}}"
