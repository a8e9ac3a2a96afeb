"""Look at each image once before any is decoded: its shape, its depth, and where it came from."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import GRAY_MODES, Shape, deep_values, is_deep, turn_upright
from pacssl.data.depth import FLAT, span_of
from pacssl.data.image_formats import open_image
from pacssl.data.safeguards import TooLarge
from pacssl.data.shape import SIDES, stated_shapes
from pacssl.data.source import Source, some
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count


def with_headers(source: Source, settings: DataSettings) -> Source:
    shapes, spans, exposures = stated_shapes(source), {}, {}
    losses, oversized, parts, first = defaultdict(list), [], [], 0
    for part in source.parts:
        columns: dict[str, list[str]] = {}
        for index, picture in enumerate(part.pictures() if part.deep or not part.shape else ()):
            row = first + index
            if isinstance(picture, np.ndarray):
                spans[row] = span_of(picture)
                continue
            try:
                with open_image(picture) as image:
                    for loss in _losses(image):
                        losses[loss].append(part.name(index))
                    for title, cell in image.info.get("columns", {}).items():
                        if title not in columns:
                            columns[title] = [""] * part.count
                        columns[title][index] = cell
                    if "exif" in image.info or image.format == "TIFF":
                        with suppress(Exception):  # damaged EXIF does not spoil the image
                            exposures[row] = _exposure(image.getexif())
                    if is_deep(image):
                        spans[row] = span_of(deep_values(image))
                    shapes[row] = _shape(image)
            except TooLarge as error:
                oversized.append(f"{part.name(index)}: {error}")
            except InputError:
                continue  # decoding lists it, together with those whose damage lies deeper
        parts.append(replace(part, columns={**columns, **part.columns}))
        first += part.count

    if oversized and not settings.skip_unreadable:
        raise InputError(
            "\n  ".join(["These images are too large:", *oversized])
            + "\nScale them down, or set `skip_unreadable: true` to leave them out."
        )
    notes = [
        f"In {format_count(len(x), 'image')} ({some(x, 3)}), {loss}." for loss, x in losses.items()
    ]
    known = any(camera or not math.isnan(time) for time, camera in exposures.values())
    taken = [exposures.get(row, (math.nan, "")) for row in range(first if known else 0)]
    return replace(
        source,
        parts=parts,
        notes=source.notes + notes,
        shapes=shapes,
        spans={row: span for row, span in spans.items() if span},
        times=[time for time, _ in taken],
        cameras=[camera for _, camera in taken],
    )


def _shape(image: Image.Image) -> Shape:
    gray = image.mode in GRAY_MODES
    if image.mode == "P":
        colours = np.asarray(image.convert("RGBA"))
        gray = not np.ptp(colours[colours[..., 3] > 0][:, :3], axis=1).any()
    if image.width != image.height and max(image.size) <= SIDES[-1]:
        image = turn_upright(image)  # it may be kept at this size, so rotation matters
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
