"""Colours as a viewer shows them: converted from the image's own profile to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Of an L, RGB or CMYK image. Gray stays gray."""
    if not (transform := _transform(profile, image.mode)):
        return image
    converted = transform.apply(image)
    return converted.convert("L") if image.mode == "L" else converted


@lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile changes nothing, or is damaged or of other channels: viewers skip it."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    # Most profiles are some sRGB, whatever their names, and converting takes as long as decoding.
    colours = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
