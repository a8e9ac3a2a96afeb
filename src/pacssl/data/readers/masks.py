"""Tell the outlines that annotation tools save beside images from the images themselves."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from pacssl.data.image_formats import open_image
from pacssl.data.readers.listing import Listing
from pacssl.utils.errors import InputError

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:mask|seg|segmentation|label|labelid|annotation|anno|outline|trimap|gt|roi"
    r"|ground[ _-]?truth)s?(?![a-z])"
)
_IMAGE_WORD = re.compile(r"(?<![a-z])(?:image|img|scan|raw)(?![a-z])")
_SAMPLE = 20


def find_masks(images: list[Path], listing: Listing) -> list[Path]:
    """Those whose path says so, that have an image of their name, and that are flat.

    The pixels count, since `mask/1.png` may as well be the photo of a face.
    """
    paths = {file: listing.name(file).lower() for file in images}
    # A word in every path, as in `mask data/`, says nothing.
    words = {file: len(_MASK_WORD.findall(path)) for file, path in paths.items()}
    least = min(words.values())
    if least == max(words.values()):
        return []
    plain = {_subject(file): file for file in images if words[file] == least}
    partners = {
        file: partner
        for file in images
        if words[file] > least
        if (partner := plain.get(_subject(file)) or plain.get(_subject(file)[:-1]))
    }
    sample = list(partners)[:: len(partners) // _SAMPLE + 1]
    flat = sum(_flatness(file) >= max(0.8, _flatness(partners[file]) + 0.01) for file in sample)
    return list(partners) if flat > len(sample) / 2 else []


def _subject(file: Path) -> tuple[str, ...]:
    """`case 7`, of `case_7_mask.png` and of `Case 7 image.jpg`."""
    stem = _IMAGE_WORD.sub(" ", _MASK_WORD.sub(" ", file.stem.lower()))
    return tuple(re.findall(r"[^\W_]+", stem))


def _flatness(file: Path) -> float:
    """The share of the pixels that have one of the few most common values."""
    with suppress(InputError), open_image(file) as image:
        values = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
        counts = np.unique(values, return_counts=True)[1]
        return np.sort(counts)[-16:].sum() / values.size
    return 0
