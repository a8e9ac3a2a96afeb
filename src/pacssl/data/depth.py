"""One black and one white for all images of a data set that have more than 8 bits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pacssl.data.decoding import SIXTEEN_BITS, Levels

FLAT = 24 / 255
"""An image that spans less of the way from black to white looks flat."""
# Few, and so wide apart that one image hardly sways the choice.
INTEGER_WINDOWS: list[Levels] = [
    *((black, black + 2**bits - 1) for black in (0, 2**15) for bits in (8, 10, 12, 14)),
    SIXTEEN_BITS,
]
FLOAT_WINDOWS: list[Levels] = [(0, 1), *INTEGER_WINDOWS]
_SLACK = 0.02


class Span(NamedTuple):
    least: float
    low: float
    high: float
    """Like `low`, without the outermost thousandth of the pixels: glints and hot pixels."""
    largest: float
    floats: bool


def span_of(values: np.ndarray) -> Span | None:
    """None if a value is not finite, which decoding reports."""
    last = values.size - 1
    outliers = min(math.ceil(last / 1000), last // 2)
    ranks = [0, outliers, last - outliers, last]
    least, low, high, largest = np.sort(values, axis=None)[ranks].tolist()
    span = Span(least, low, high, largest, floats=values.dtype.kind == "f")
    return span if math.isfinite(largest - least) else None


def fit_levels(spans: Sequence[Span], windows: list[Levels]) -> Levels:
    """The first window that holds all values, unless the typical image comes out flat in it.

    Then outlying pixels and images are clipped, and if no window suits the rest, one is rounded.
    """
    least, lows, highs, largest, _ = np.array(spans).T
    contrast = np.median(highs - lows)
    ranges = [(least.min(), largest.max())]
    if contrast:
        ranges += [(lows.min(), highs.max())]
        ranges += [
            (np.quantile(lows, 0.01, method="higher"), np.quantile(highs, 0.99, method="lower"))
        ]
    for low, high in ranges:
        for black, white in windows:
            slack = _SLACK * (high - low)
            holds = black - slack <= low and high <= white + slack
            if holds and (not contrast or contrast >= FLAT * (white - black)):
                return black, white
    low, high = next((r for r in ranges[1:] if contrast >= FLAT * (r[1] - r[0])), ranges[-1])
    step = 2 ** (math.floor(math.log2(high - low or 1)) - 2)
    black = math.floor(low / step) * step
    return black, max(math.ceil(high / step) * step, black + step)
