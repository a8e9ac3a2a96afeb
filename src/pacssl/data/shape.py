"""The shape at which a data set is stored."""

from collections import Counter

import numpy as np

from pacssl.data.ceilings import TooLarge
from pacssl.data.decode import GRAY_MODES, Picture, Shape, flattened, opened
from pacssl.data.source import Source
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

SIDES = (8, 16, 32, 64)
"""Fitted sides. They are few, so that a single image hardly ever sways the choice."""


def choose_shape(source: Source, settings: DataSettings) -> Shape:
    shapes = _shapes(source, settings.skip_unreadable) or Counter([(SIDES[0], SIDES[0], 1)])
    channels = settings.channels or max(shape[2] for shape in shapes)
    if settings.size:
        return settings.size, settings.size, channels
    (height, width), *others = {shape[:2] for shape in shapes}
    if not others and SIDES[0] <= min(height, width) and max(height, width) <= SIDES[-1]:
        return height, width, channels
    typical = np.median(np.repeat([min(shape[:2]) for shape in shapes], list(shapes.values())))
    side = next((side for side in SIDES if side >= typical), SIDES[-1])
    return side, side, channels


def _shapes(source: Source, skip_oversized: bool) -> Counter[Shape]:
    shapes: Counter[Shape] = Counter()
    oversized = []
    for part in source.parts:
        if part.shape:
            shapes[part.shape] += part.count
            continue
        for index, picture in enumerate(part.pictures()):
            try:
                shapes[_shape_of(picture)] += 1
            except TooLarge as error:
                oversized.append(f"\n  {part.name(index)}: {error}")
            except InputError:
                continue  # decoding lists it, together with those whose damage lies deeper
    if oversized and not skip_oversized:
        raise InputError(
            f"These images are too large:{''.join(oversized)}\n"
            "Scale them down, or set `skip_unreadable: true` to leave them out."
        )
    return shapes


def _shape_of(picture: Picture) -> Shape:
    """From the header alone, where that is enough."""
    assert not isinstance(picture, np.ndarray), "parts made of arrays state their shape"
    with opened(picture) as image:
        gray = image.mode in GRAY_MODES
        if image.mode == "P":
            colours = np.asarray(flattened(image).convert("RGB"))
            gray = bool((colours == colours[..., :1]).all())
        if image.width != image.height and max(image.size) <= SIDES[-1]:
            image = flattened(image)  # it may be kept at this size, so rotation matters
        return image.height, image.width, 1 if gray else 3
