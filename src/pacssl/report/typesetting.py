"""Any text as LaTeX that pdflatex compiles, and the room that it takes in 8 pt Computer Modern."""

import re
import unicodedata

from pacssl.report.plain_text import one_line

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
    "‘": "`", "’": "'", "“": "``", "”": "''", "↳": r"\strut\quad{}", "ß": r"\ss{}", "ø": r"\o{}",
    "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "ł": r"\l{}", "Ł": r"\L{}",
}  # fmt: skip
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
MINUS = re.compile(r"(?<![\w)\]-])-(?=\.?\d|inf\b)")
EXPONENT = re.compile(r"(?<![\w-])([\d.]+e)-(?=\d+(?![\w-]))")

# In points, rounded up. Any other character of `TEXT` or ASCII is at most `_USUAL` wide.
_WIDTHS = {
    c: width
    for characters, width in {
        "il.,:;!'[]|′·": 2.4, " fj-": 2.9, "I()rst": 3.4, "cez†": 3.8, "0123456789ago/*–": 4.3,
        "bdhknpquvxyJS": 4.75, "αβδεζηλστ_": 5.5, "mM%#&": 7.9, "W—↳ÆæœØ": 8.8,
    }.items()
    for c in characters
}  # fmt: skip
_USUAL, BOLD = 6.7, 1.16
# Where a text may break, the best place first.
_BREAKS = [re.compile(place) for place in (r"(?<=, )", r"(?<= )", r"(?<=[._:/-])", r"(?<=.)")]


def _tidy(text: str) -> str:
    signed = EXPONENT.sub(r"\1−", MINUS.sub("−", one_line(text)))
    return unicodedata.normalize("NFC", signed)


def _character(c: str) -> str:
    if c in TEXT or c.isascii():
        return TEXT.get(c, c)
    base, *marks = list(unicodedata.normalize("NFD", c))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(c):04X}{{]}}"  # pdflatex has no glyph for it


def width(text: str) -> float:
    return _width(_tidy(text))


def _width(text: str) -> float:
    spelt = (f"[U+{ord(c):04X}]" if "U+" in _character(c) else c for c in text)
    return sum(_WIDTHS.get(c, _USUAL) for c in "".join(spelt))


def widest_clause(text: str) -> float:
    return max(_width(clause.rstrip()) for clause in _BREAKS[0].split(_tidy(text)))


def paragraph(text: str, room: float, clauses: bool = False) -> tuple[str, int]:
    """The text, breakable so that no line is wider than `room`; and how many lines it takes.

    With `clauses`, what stands between two commas stays on one line if it can.
    """
    pieces = _pieces(_tidy(text), room, _BREAKS[not clauses :])
    code, lines, used = "", 1, 0.0
    for piece in pieces:
        if used and used + _width(piece.rstrip()) > room:
            lines, used = lines + 1, 0.0
        used += _width(piece)
        own = "".join(map(_character, piece.rstrip()))
        code += rf"\mbox{{{own}}}" if " " in piece.rstrip() and len(pieces) > 1 else own
        code += " " if piece.endswith(" ") else r"\allowbreak{}"
    return code.removesuffix(r"\allowbreak{}"), lines


def _pieces(text: str, room: float, breaks: list[re.Pattern[str]]) -> list[str]:
    found: list[str] = []
    for piece in filter(None, breaks[0].split(text)):
        fits = _width(piece.rstrip()) <= room or len(breaks) == 1
        found += [piece] if fits else _pieces(piece, room, breaks[1:])
    return found
