"""What image files hold beyond 8-bit gray or colour: more bits, more bands and more pages."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from PIL import Image

from pacssl.data.decode import SAMPLES_PER_PIXEL, Levels, Picture, opened
from pacssl.data.source import Part, Source, counted, some
from pacssl.errors import InputError

SAMPLE = 50
"""Images of each part whose headers say whether all are worth opening."""
FEWEST_LEVELS = 24
"""Of the 256. An image that spans fewer looks flat."""
WINDOWS = [(black, black + 2**bits - 1) for black in (0, 2**15) for bits in (8, 10, 12, 14)]
"""What cameras put in 16 bits, some after an offset. Few, so that one image hardly sways them."""
FULL = (0, 2**16 - 1)


@dataclass(frozen=True)
class _Look:
    span: Levels | None = None
    """The least and the largest of 16-bit values."""
    remarks: tuple[str, ...] = ()


def with_depth(source: Source, given: Levels | None) -> Source:
    """Fit one range of 16-bit values to all images, and note what the stored pixels lose."""
    has_tiffs = any(file.suffix.lower() in (".tif", ".tiff") for file in source.files)
    spans, remarks = [], defaultdict(list)
    for part in source.parts:
        if part.deep if part.shape else has_tiffs or _stands_out(part):
            for index, look in enumerate(map(_look, part.pictures())):
                spans += [look.span] if look.span else []
                for remark in look.remarks:
                    remarks[remark].append(part.name(index))
    notes = [
        f"In {counted(len(x), 'image')} ({some(x, 3)}), {text}." for text, x in remarks.items()
    ]
    if not spans:
        return replace(source, notes=source.notes + notes, levels=given)

    lows, highs = np.array(spans).T
    low, high = lows.min(), highs.max()
    fitting = (w for w in WINDOWS if w[0] <= low and high <= w[1] and high - low >= FEWEST_LEVELS)
    black, white = levels = given or next(fitting, FULL)
    if levels != FULL and not given:
        notes.append(
            f"The 16-bit values run from {low} to {high}, so {black} is taken for black and "
            f"{white} for white. `pixel_range` sets other values."
        )
    if np.median(highs - lows) * 255 / (white - black) < FEWEST_LEVELS:
        notes.append(
            f"Most 16-bit images are near black or flat: their values run from about "
            f"{np.median(lows):.0f} to {np.median(highs):.0f}, where {black} is black and {white} "
            "white. Set `pixel_range` to keep their contrast."
        )
    return replace(source, notes=source.notes + notes, levels=None if levels == FULL else levels)


def _stands_out(part: Part) -> bool:
    return any(_look(picture) != _Look() for picture in islice(part.pictures(), SAMPLE))


def _look(picture: Picture) -> _Look:
    if isinstance(picture, np.ndarray):
        return _Look((int(picture.min()), int(picture.max())))
    try:
        with opened(picture) as image:
            remarks = _tiff_remarks(image) if image.format == "TIFF" else []
            if image.mode.startswith("I"):
                values = np.asarray(image)
                return _Look((int(values.min()), int(values.max())), tuple(remarks))
            # Pillow decodes only the upper byte of 16-bit colour.
            is_deep = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
            if is_deep and np.ptp(np.asarray(image)[..., :3]) < FEWEST_LEVELS:
                remarks.append(
                    "the colours are near black or flat, as only the upper 8 of their 16 bits "
                    "are read. Save them with 8 bits a channel to keep their contrast"
                )
            return _Look(None, tuple(remarks))
    except InputError:
        return _Look()  # decoding lists it


def _tiff_remarks(image: Image.Image) -> list[str]:
    remarks = []
    bands, read = (
        image.getexif().get(SAMPLES_PER_PIXEL, 1),
        len(image.mode.partition(";")[0].rstrip("X")),
    )
    if (pages := getattr(image, "n_frames", 1)) > 1:
        remarks.append(f"only the first of {pages} pages is read")
    if bands > read:
        extra = "the fourth band is" if (bands, read) == (4, 3) else "the others are"
        remarks.append(f"only {read} of {bands} bands are read, and {extra} left out")
    elif image.mode in ("RGBA", "LA"):
        remarks.append(
            f"the {'fourth' if read == 4 else 'second'} band is taken for transparency, as the "
            "file says. If it is a measurement, such as infrared, save the images without it"
        )
    return remarks
