"""Fit to a data set the shape at which it is stored, and how its images are brought to it."""

from collections.abc import Sequence

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import SIXTEEN_BITS, Decoding, Levels
from pacssl.data.depth import FLOAT_WINDOWS, INTEGER_WINDOWS, fit_levels
from pacssl.data.source import Source
from pacssl.utils.errors import InputError

SIDES = (8, 16, 32, 64)
"""Fitted sides. They are few, so that a single image hardly ever sways the choice."""


def choose_decoding(
    source: Source, settings: DataSettings, rows: Sequence[int] | np.ndarray | None = None
) -> Decoding:
    """From these rows of the source alone, if they are given. It opens no file."""
    chosen = np.arange(source.count()) if rows is None else np.asarray(rows, int)
    shapes = (stated_shapes(source) if source.shapes is None else source.shapes)[chosen]
    shapes = shapes[shapes.all(axis=1)]
    if not shapes.size:  # none can be read, as decoding will say
        shapes = np.array([(SIDES[0], SIDES[0], 1)])
    sides = shapes[:, :2]

    if (sides == sides[0]).all() and SIDES[0] <= sides.min() and sides.max() <= SIDES[-1]:
        height, width = sides[0].tolist()
    else:
        typical = np.median(sides.min(axis=1))
        height = width = next((side for side in SIDES if side >= typical), SIDES[-1])
    small = max(height, width) < min(SIDES[-1], settings.size or 0)
    if settings.size and not (small and settings.shrink_only):
        height = width = settings.size
    scales = sides / (height, width)
    kept_by_crop = np.median(scales.min(axis=1) / scales.max(axis=1))
    levels, float_levels = _levels(source, chosen, settings.pixel_range)
    return Decoding(
        shape=(height, width, settings.channels or int(shapes[:, 2].max())),
        levels=None if levels == SIXTEEN_BITS else levels,
        float_levels=float_levels,
        interpolation=settings.interpolation,
        fit=settings.fit or ("crop" if kept_by_crop >= 0.5 else "whole"),
        resize_first=settings.resize_first,
        colour_managed=True,
    )


def stated_shapes(source: Source) -> np.ndarray:
    """Of each row, as its format fixes it; else zeros."""
    shapes = [part.shape or (0, 0, 0) for part in source.parts]
    return np.repeat(shapes, [part.count for part in source.parts], axis=0)


def decoding_notes(decoding: Decoding, settings: DataSettings) -> list[str]:
    """What was fitted to the data, where that is not what one would assume."""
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


def _levels(
    source: Source, rows: np.ndarray, given: Levels | None
) -> tuple[Levels | None, Levels | None]:
    """Of the 16-bit images, and of the floats."""
    spans = [source.spans[row] for row in rows.tolist() if row in source.spans]
    integers, floats = ([span for span in spans if span.floats == kind] for kind in (False, True))
    if given:
        return given, given if floats else None
    float_levels = fit_levels(floats, FLOAT_WINDOWS) if floats else None
    if float_levels and float_levels[0] < 0 and source.parts[0].shape:
        raise InputError(
            f"The pixels of {source.name(0)} and the other arrays reach below 0. Save them "
            "unnormalised, or give the values of black and white with `pixel_range`."
        )
    return fit_levels(integers, INTEGER_WINDOWS) if integers else None, float_levels
