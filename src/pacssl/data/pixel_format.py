"""Choosing how a data set's images are stored: their size, channels, framing, black and white.

Whatever the settings leave open is fitted to the images' headers. The choices are few and far
apart, so that adding or removing a single image hardly ever changes them.
"""

import math
from collections.abc import Sequence

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import SIXTEEN_BITS, Decoding, Levels
from pacssl.data.image_table import ImageTable
from pacssl.utils.errors import InputError

SIDES = (8, 16, 32, 64)
"""The sides at which images are stored, unless `size` is set or all have one small size."""
MIN_CONTRAST = 24 / 255
"""An image whose values span less of the way from black to white than this looks flat."""

VALUE_RANGE = np.dtype(
    [("least", "f8"), ("low", "f8"), ("high", "f8"), ("largest", "f8"), ("is_float", "?")]
)
"""The range of one image's values. `low` and `high` leave out the outermost thousandth of its
pixels, such as glints and hot pixels."""
NO_RANGE = (math.nan, math.nan, math.nan, math.nan, False)

_INTEGER_WINDOWS: list[Levels] = [
    *((black, black + 2**bits - 1) for black in (0, 2**15) for bits in (8, 10, 12, 14)),
    SIXTEEN_BITS,
]
"""The usual values of black and white in 16-bit files, in the order in which they are tried."""
_FLOAT_WINDOWS: list[Levels] = [(0, 1), *_INTEGER_WINDOWS]
_OVERSHOOT = 0.02
"""The share of their range by which values may exceed a window that is said to hold them."""


def choose_decoding(
    table: ImageTable, settings: DataSettings, rows: Sequence[int] | np.ndarray | None = None
) -> Decoding:
    """Fit the decoding to a table with headers, or only to these of its rows. No file is opened."""
    rows = np.arange(len(table)) if rows is None else np.asarray(rows, int)
    shapes = table.shapes[rows]
    shapes = shapes[shapes.all(axis=1)]
    if not shapes.size:  # no image can be read, which decoding will report
        shapes = np.array([(SIDES[0], SIDES[0], 1)])
    height, width = _choose_size(shapes[:, :2], settings)
    scales = shapes[:, :2] / (height, width)
    kept_by_crop = np.median(scales.min(axis=1) / scales.max(axis=1))
    levels, float_levels = _choose_levels(table, rows, settings.pixel_range)
    # `shuffled` reproduces format versions 1 and 2, which cropped and ignored colour profiles.
    crop = kept_by_crop >= 0.5 or settings.shuffled
    return Decoding(
        shape=(height, width, settings.channels or int(shapes[:, 2].max())),
        levels=None if levels == SIXTEEN_BITS else levels,
        float_levels=float_levels,
        interpolation=settings.interpolation,
        fit=settings.fit or ("crop" if crop else "whole"),
        resize_first=settings.resize_first,
        colour_managed=not settings.shuffled,
    )


def describe_decoding(decoding: Decoding, settings: DataSettings) -> list[str]:
    """Return a note for each fitted choice that the user would not assume."""
    notes = []
    for levels in (decoding.levels, decoding.float_levels):
        if levels not in (None, (0, 1), settings.pixel_range):
            notes.append(
                f"In all images the value {levels[0]} is taken for black and {levels[1]} for "
                "white. `pixel_range` sets other values."
            )
    if decoding.fit == "whole" and not settings.fit:
        notes.append(
            "A crop would cut off more than half of a typical image, so the images are squashed "
            "whole. `fit: crop` keeps their centres instead."
        )
    return notes


def measure_range(values: np.ndarray) -> tuple[float, float, float, float, bool]:
    """Return the VALUE_RANGE of an image, or NO_RANGE if a value is not finite.

    Decoding reports such an image.
    """
    last = values.size - 1
    outliers = min(math.ceil(last / 1000), last // 2)
    ranks = [0, outliers, last - outliers, last]
    least, low, high, largest = np.sort(values, axis=None)[ranks].tolist()
    if not math.isfinite(largest - least):
        return NO_RANGE
    return least, low, high, largest, values.dtype.kind == "f"


def _choose_size(sizes: np.ndarray, settings: DataSettings) -> tuple[int, int]:
    """Return the stored height and width, given those of the images."""
    if (sizes == sizes[0]).all() and SIDES[0] <= sizes.min() and sizes.max() <= SIDES[-1]:
        height, width = sizes[0].tolist()
    else:
        typical = np.median(sizes.min(axis=1))
        height = width = next((side for side in SIDES if side >= typical), SIDES[-1])
    if not settings.size:
        return height, width
    stays_small = settings.shrink_only and max(height, width) < min(SIDES[-1], settings.size)
    return (height, width) if stays_small else (settings.size, settings.size)


def _choose_levels(
    table: ImageTable, rows: np.ndarray, stated: Levels | None
) -> tuple[Levels | None, Levels | None]:
    """Return black and white for all 16-bit images, and for all images of floats."""
    ranges = np.zeros(0, VALUE_RANGE) if table.value_ranges is None else table.value_ranges[rows]
    ranges = ranges[~np.isnan(ranges["least"])]
    integers, floats = ranges[~ranges["is_float"]], ranges[ranges["is_float"]]
    if stated:
        return stated, stated if len(floats) else None
    float_levels = _fit_levels(floats, _FLOAT_WINDOWS)
    if float_levels and float_levels[0] < 0 and not table.names_are_paths:
        raise InputError(
            f"The pixels of {table.names[0]} and the other arrays reach below 0. Save them "
            "unnormalised, or give the values of black and white with `pixel_range`."
        )
    return _fit_levels(integers, _INTEGER_WINDOWS), float_levels


def _fit_levels(ranges: np.ndarray, windows: list[Levels]) -> Levels | None:
    """Return the first window that holds the values and leaves the median image some contrast.

    If none holds all values, outlying pixels are clipped, and then outlying images too. If no
    window suits even the rest, its range is rounded outwards.
    """
    if not len(ranges):
        return None
    lows, highs = ranges["low"], ranges["high"]
    contrast = np.median(highs - lows)
    extents = [(ranges["least"].min(), ranges["largest"].max())]
    if contrast:
        extents.append((lows.min(), highs.max()))
        extents.append(
            (np.quantile(lows, 0.01, method="higher"), np.quantile(highs, 0.99, method="lower"))
        )
    for low, high in extents:
        slack = _OVERSHOOT * (high - low)
        for black, white in windows:
            holds = black - slack <= low and high <= white + slack
            if holds and (not contrast or contrast >= MIN_CONTRAST * (white - black)):
                return black, white

    suitable = ((low, high) for low, high in extents[1:] if contrast >= MIN_CONTRAST * (high - low))
    low, high = next(suitable, extents[-1])
    step = 2 ** (math.floor(math.log2(high - low or 1)) - 2)
    black = math.floor(low / step) * step
    return black, max(math.ceil(high / step) * step, black + step)
