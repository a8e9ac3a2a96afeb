"""Numbers and users' text as they are printed.

A bound never gets smaller by being printed, and a confidence never gets larger. Users' text cannot
act as a control code in a terminal or as a formula in a spreadsheet.
"""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context, Decimal

ABSENT = "–"
"""Stands in for a value that does not apply or was not measured."""
COLLAPSED = "†"
"""Marks the numbers of an encoder that has collapsed."""
BYTE_ORDER_MARK = "\ufeff"
"""Starts a CSV file that people open. Without it, Excel garbles all characters but ASCII."""

_FORMULA = re.compile(r"[=+@]|-(?![\d.]+(e[+-]?\d+)?$)")


def format_number(
    value: float, up: bool = False, percent: bool = False, scientific: bool = False
) -> str:
    """Return a number as text, rounded to the nearest or, for a bound, `up`.

    With `percent` it is multiplied by 100. From a million upwards it is always `scientific`.
    """
    if not math.isfinite(value):
        return str(value)
    exact = Decimal(repr(value)).scaleb(2 if percent else 0)
    rounding = ROUND_CEILING if up else ROUND_HALF_EVEN
    if value and (scientific or abs(exact) >= 10**6):
        return f"{Context(prec=3, rounding=rounding).plus(exact):.2e}"
    places = 2 if percent else 4 if abs(exact) < 10 else 3
    return f"{exact.quantize(Decimal(10) ** -places, rounding) + 0:f}"  # + 0 turns −0 into 0


def format_scientific_mean(mean: float, sd: float) -> str:
    """Return a mean and a deviation with one exponent for both, as in "(3.04 ± 0.12)e-4"."""
    exponent = Decimal(repr(mean)).adjusted()
    return f"({mean / 10**exponent:.2f} ± {sd / 10**exponent:.2f})e{exponent:+}"


def format_percent(share: float | None, up: bool = False) -> str:
    """Return a share between 0 and 1 as a percentage, rounded `up` if it is a bound."""
    return ABSENT if share is None else format_number(share, up, percent=True) + "%"


def format_confidence(delta: float) -> str:
    """Return 1 − δ as a percentage, without any rounding."""
    return f"{((1 - Decimal(repr(delta))) * 100).normalize():f}%"


def is_vacuous(bound: float) -> bool:
    """Return whether a bound on a share is printed as 100%, and so guarantees nothing."""
    return float(format_number(bound, up=True, percent=True)) >= 100


def one_line(text: object) -> str:
    """Return the text with its line breaks and control codes replaced by single spaces."""
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))
    return " ".join("".join(kept).split())


def join_parts(parts: Iterable[str], separator: str = ", ") -> str:
    """Join the parts of a label, leaving out the empty ones."""
    return separator.join(filter(None, parts))


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text.lstrip()) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as the content of a CSV file."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(rows)
    return file.getvalue()
