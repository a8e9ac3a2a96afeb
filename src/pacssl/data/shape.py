"""The shape at which a data set is stored, and how its images are brought to it."""

from collections import Counter

import numpy as np

from pacssl.data.decode import Decoding, Shape
from pacssl.data.source import Source
from pacssl.settings.data import DataSettings

SIDES = (8, 16, 32, 64)
"""Fitted sides. They are few, so that a single image hardly ever sways the choice."""


def choose_decoding(source: Source, settings: DataSettings) -> Decoding:
    shapes = Counter(source.shapes)
    for part in source.parts:
        if part.shape:
            shapes[part.shape] += part.count
    shapes = shapes or Counter([(SIDES[0], SIDES[0], 1)])  # none can be read, as decoding will say
    sides = np.repeat([shape[:2] for shape in shapes], list(shapes.values()), axis=0)

    if settings.size:
        height = width = settings.size
    elif (sides == sides[0]).all() and SIDES[0] <= sides.min() and sides.max() <= SIDES[-1]:
        height, width = sides[0].tolist()
    else:
        typical = np.median(sides.min(axis=1))
        height = width = next((side for side in SIDES if side >= typical), SIDES[-1])
    scales = sides / (height, width)
    kept_by_crop = np.median(scales.min(axis=1) / scales.max(axis=1))
    return Decoding(
        shape=(height, width, settings.channels or max(shape[2] for shape in shapes)),
        levels=source.levels,
        float_levels=source.float_levels,
        interpolation=settings.interpolation,
        fit=getattr(settings, "fit", None) or ("crop" if kept_by_crop >= 0.5 else "whole"),
        resize_first=getattr(settings, "resize_first", False),
        colour_managed=True,
    )


def choose_shape(source: Source, settings: DataSettings) -> Shape:
    """Until its callers have moved."""
    return choose_decoding(source, settings).shape
