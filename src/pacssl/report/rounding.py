"""Numbers as text. A bound never gets smaller, nor a confidence larger, by being printed."""

import math
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context, Decimal
from statistics import fmean, stdev

from pacssl.evaluation.quantities import FAMILIES
from pacssl.report.results import CEILING, Cell

ABSENT = "–"
COLLAPSED = "†"


def is_guarantee(key: str) -> bool:
    return key.partition(".")[0] in FAMILIES


def is_bound(key: str) -> bool:
    return is_guarantee(key) or key.startswith("published.")


def number(value: float, up: bool = False, percent: bool = False, small: bool = False) -> str:
    if not math.isfinite(value):
        return str(value)
    exact = Decimal(repr(value)).scaleb(2 if percent else 0)
    rounding = ROUND_CEILING if up else ROUND_HALF_EVEN
    if value and (small or abs(exact) >= 10**6):
        return f"{Context(prec=3, rounding=rounding).plus(exact):.2e}"
    places = 2 if percent else 4 if abs(exact) < 10 else 3
    return f"{exact.quantize(Decimal(10) ** -places, rounding) + 0:f}"  # + 0 turns −0 into 0


def percent(share: float | None, up: bool = False) -> str:
    return ABSENT if share is None else number(share, up, percent=True) + "%"


def says_nothing(bound: float) -> bool:
    """Whether a bound on a share is printed as 100%."""
    return float(number(bound, up=True, percent=True)) >= 100


def confidence(delta: float) -> str:
    return f"{((1 - Decimal(repr(delta))) * 100).normalize():f}%"


def entry(cell: Cell, key: str, percent: bool = False) -> str:
    """One quantity over a cell's seeds: the largest of guarantees, mean ± sd of the rest."""
    if not cell.complete:
        return "missing"
    values = cell.values(key)
    if not values:
        return ABSENT
    small = key == "kl_per_n"
    if not all(map(math.isfinite, values)):
        text = str(sum(values))
    elif is_guarantee(key) or len(set(values)) == 1:
        text = number(max(values), is_bound(key), percent, small)
    else:
        mean = number(fmean(values), is_bound(key), percent, small)
        text = f"{mean} ± {number(stdev(values), False, percent, small)}"
    text = f"≤ {text}" if key.startswith(CEILING) else text
    return f"{text} {COLLAPSED}" if cell.collapsed else text
