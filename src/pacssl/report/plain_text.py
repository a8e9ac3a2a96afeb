"""Users' text, made safe for a terminal and a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel garbles all but ASCII
_FORMULA = re.compile(r"[=+@]|-(?![\d.]+(e[+-]?\d+)?$)")


def one_line(text: object) -> str:
    """Without line breaks or control codes."""
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))
    return " ".join("".join(kept).split())


def no_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text.lstrip()) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows(rows)
    return file.getvalue()


def counted(number: float, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number:,.0f} {noun if number == 1 else plural}"
