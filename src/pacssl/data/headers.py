"""Look at each image once before any is decoded: its shape, its depth, and where it came from."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from pacssl.data.ceilings import TooLarge
from pacssl.data.decode import (
    GRAY_MODES,
    SIXTEEN_BITS,
    Levels,
    Picture,
    Shape,
    deep_values,
    is_deep,
    upright,
)
from pacssl.data.depth import FLAT, FLOAT_WINDOWS, INTEGER_WINDOWS, Span, fit_levels, span_of
from pacssl.data.opening import opened
from pacssl.data.shape import SIDES
from pacssl.data.source import Part, Source, counted, some
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings


@dataclass
class _Found:
    """What the images have shown so far."""

    shapes: Counter[Shape] = field(default_factory=Counter)
    integer_spans: list[Span] = field(default_factory=list)
    float_spans: list[Span] = field(default_factory=list)
    exposures: dict[int, tuple[float, str]] = field(default_factory=dict)
    """Time and camera, by row."""
    remarks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    oversized: list[str] = field(default_factory=list)

    def add_values(self, values: np.ndarray) -> None:
        if span := span_of(values):
            (self.float_spans if values.dtype.kind == "f" else self.integer_spans).append(span)


def with_headers(source: Source, settings: DataSettings) -> Source:
    found, parts, first = _Found(), [], 0
    for part in source.parts:
        parts.append(part if part.shape and not part.deep else _look_through(part, first, found))
        first += part.count
    if found.oversized and not settings.skip_unreadable:
        raise InputError(
            "\n  ".join(["These images are too large:", *found.oversized])
            + "\nScale them down, or set `skip_unreadable: true` to leave them out."
        )

    notes = [
        f"In {counted(len(names), 'image')} ({some(names, 3)}), {text}."
        for text, names in found.remarks.items()
    ]
    levels = _levels(found.integer_spans, INTEGER_WINDOWS, settings.pixel_range, notes)
    float_levels = _levels(found.float_spans, FLOAT_WINDOWS, settings.pixel_range, notes)
    if float_levels and float_levels[0] < 0 and parts[0].shape and not settings.pixel_range:
        raise InputError(
            f"The pixels of {parts[0].name(0)} and the other arrays reach below 0. Save them "
            "unnormalised, or give the values of black and white with `pixel_range`."
        )
    rows = range(source.count() if found.exposures else 0)
    exposures = [found.exposures.get(row, (math.nan, "")) for row in rows]
    return replace(
        source,
        parts=parts,
        notes=source.notes + notes,
        shapes=found.shapes,
        levels=None if levels == SIXTEEN_BITS else levels or settings.pixel_range,
        float_levels=float_levels,
        times=[time for time, _ in exposures],
        cameras=[camera for _, camera in exposures],
    )


def _look_through(part: Part, first_row: int, found: _Found) -> Part:
    """The part, with the columns that its files hold. A table's columns come first."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * part.count)
    picture: Picture
    for index, picture in enumerate(part.pictures()):
        if isinstance(picture, np.ndarray):
            found.add_values(picture)
            continue
        try:
            with opened(picture) as image:
                for remark in _losses(image):
                    found.remarks[remark].append(part.name(index))
                for title, cell in image.info.get("columns", {}).items():
                    columns[title][index] = cell
                if "exif" in image.info or image.format == "TIFF":
                    with suppress(Exception):  # damaged EXIF does not spoil the image
                        found.exposures[first_row + index] = _exposure(image.getexif())
                if is_deep(image):
                    found.add_values(deep_values(image))
                found.shapes[_shape(image)] += 1
        except TooLarge as error:
            found.oversized.append(f"{part.name(index)}: {error}")
        except InputError:
            continue  # decoding lists it, together with those whose damage lies deeper
    return replace(part, columns={**columns, **part.columns})


def _shape(image: Image.Image) -> Shape:
    gray = image.mode in GRAY_MODES
    if image.mode == "P":
        colours = np.asarray(image.convert("RGBA"))
        gray = not np.ptp(colours[colours[..., 3] > 0][:, :3], axis=1).any()
    if image.width != image.height and max(image.size) <= SIDES[-1]:
        image = upright(image)  # it may be kept at this size, so rotation matters
    return image.height, image.width, 1 if gray else 3


def _exposure(exif: Image.Exif) -> tuple[float, str]:
    """Not `DateTime`, which says when the file was last edited."""
    tags = {**exif, **exif.get_ifd(IFD.Exif)}

    def text(tag: Base) -> str:
        return str(tags.get(tag, "")).strip("\0 ")

    camera = " ".join(filter(None, map(text, (Base.Make, Base.Model, Base.BodySerialNumber))))
    try:
        taken = datetime.fromisoformat(text(Base.DateTimeOriginal).replace(":", "-", 2))
    except ValueError:
        return math.nan, camera
    digits = text(Base.SubsecTimeOriginal)
    fraction = float(f"0.{digits}") if digits.isdecimal() else 0
    return taken.replace(tzinfo=UTC).timestamp() + fraction, camera


def _losses(image: Image.Image) -> list[str]:
    """What the file holds beyond the pixels that are read."""
    losses = []
    if image.format == "TIFF":
        bands = image.getexif().get(Base.SamplesPerPixel, 1)
        read = len(image.mode.partition(";")[0].rstrip("X"))
        if (pages := getattr(image, "n_frames", 1)) > 1:
            losses.append(f"only the first of {pages} pages is read")
        if bands > read:
            extra = "the fourth band is" if (bands, read) == (4, 3) else "the others are"
            losses.append(f"only {read} of {bands} bands are read, and {extra} left out")
        elif image.mode in ("RGBA", "LA"):
            losses.append(
                f"the {'fourth' if read == 4 else 'second'} band is taken for transparency, as the "
                "file says. If it is a measurement, such as infrared, save the images without it"
            )
    deep_colour = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
    if deep_colour and np.ptp(np.asarray(image)[..., :3]) < 255 * FLAT:
        losses.append(
            "the colours are near black or flat, as only the upper 8 of their 16 bits "
            "are read. Save them with 8 bits a channel to keep their contrast"
        )
    return losses


def _levels(
    spans: list[Span], windows: list[Levels], given: Levels | None, notes: list[str]
) -> Levels | None:
    if not spans:
        return None
    black, white = levels = given or fit_levels(spans, windows)
    least, largest = min(span.least for span in spans), max(span.largest for span in spans)
    plain = levels in ((0, 1), (0, 255), SIXTEEN_BITS) and black <= least and largest <= white
    if not given and not plain:
        notes.append(
            f"The pixel values run from {least:g} to {largest:g}. In all images {black} is taken "
            f"for black and {white} for white; `pixel_range` sets other values."
        )
    return levels
