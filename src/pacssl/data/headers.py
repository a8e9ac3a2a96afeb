"""Reading each image's header before any is decoded: its shape, its value range and its tags."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import (
    GRAY_MODES,
    Shape,
    deep_values,
    is_deep,
    is_sixteen_bit,
    turn_upright,
)
from pacssl.data.image_formats import open_image
from pacssl.data.image_table import ImageTable
from pacssl.data.pixel_format import MIN_CONTRAST, NO_RANGE, SIDES, VALUE_RANGE, measure_range
from pacssl.data.safeguards import TooLarge
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list


def read_headers(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Fill `shapes`, `value_ranges` and the EXIF columns, and add DICOM tags to `columns`.

    It notes what the files hold that will not be read, and raises an error for oversized images.
    """
    if not (table.names_are_paths or table.has_deep_arrays):
        return table  # arrays of 8 bits, whose shapes the reader knows
    count, shapes = len(table), table.shapes.copy()
    ranges = np.full(count, np.array(NO_RANGE, VALUE_RANGE))
    times, cameras = [math.nan] * count, [""] * count
    tags: dict[str, list[str]] = defaultdict(lambda: [""] * count)
    names_by_loss, oversized = defaultdict(list), []
    for row, (name, picture) in enumerate(zip(table.names, table.pictures(), strict=True)):
        if isinstance(picture, np.ndarray):
            if picture.dtype.kind == "f" or is_sixteen_bit(picture.dtype):
                ranges[row] = measure_range(picture)
            continue
        try:
            with open_image(picture) as image:
                for loss in _describe_losses(image):
                    names_by_loss[loss].append(name)
                for title, cell in image.info.get("columns", {}).items():
                    tags[title][row] = cell
                if "exif" in image.info or image.format == "TIFF":
                    with suppress(Exception):  # damaged EXIF does not spoil the image
                        times[row], cameras[row] = _read_time_and_camera(image.getexif())
                if is_deep(image):
                    ranges[row] = measure_range(deep_values(image))
                shapes[row] = _read_shape(image)
        except TooLarge as error:
            oversized.append(f"{name}: {error}")
        except InputError:
            continue  # decoding lists it, together with those whose damage lies deeper

    if oversized and not settings.skip_unreadable:
        raise InputError(
            "\n  ".join(["These images are too large:", *oversized])
            + "\nScale them down, or set `skip_unreadable: true` to leave them out."
        )
    notes = [
        f"In {format_count(len(names), 'image')} ({format_list(names, 3)}), {loss}."
        for loss, names in names_by_loss.items()
    ]
    has_exif = any(cameras) or not all(map(math.isnan, times))
    return replace(
        table,
        shapes=shapes,
        columns={**tags, **table.columns},
        value_ranges=None if np.isnan(ranges["least"]).all() else ranges,
        exif_times=times if has_exif else None,
        exif_cameras=cameras if has_exif else None,
        notes=table.notes + notes,
    )


def _read_shape(image: Image.Image) -> Shape:
    is_gray = image.mode in GRAY_MODES
    if image.mode == "P":  # a palette may hold only shades of gray
        colours = np.asarray(image.convert("RGBA"))
        visible = colours[colours[..., 3] > 0][:, :3]
        is_gray = not np.ptp(visible, axis=1).any()
    if image.width != image.height and max(image.size) <= SIDES[-1]:
        image = turn_upright(image)  # it may be stored at this size, so its rotation matters
    return image.height, image.width, 1 if is_gray else 3


def _read_time_and_camera(exif: Image.Exif) -> tuple[float, str]:
    """Return when a photo was taken, in seconds or as NaN, and the name of its camera."""
    tags = {**exif, **exif.get_ifd(IFD.Exif)}

    def text(tag: Base) -> str:
        return str(tags.get(tag, "")).strip("\0 ")

    camera = " ".join(filter(None, map(text, (Base.Make, Base.Model, Base.BodySerialNumber))))
    try:
        # The tag `DateTime` would say when the file was last edited.
        taken = datetime.fromisoformat(text(Base.DateTimeOriginal).replace(":", "-", 2))
    except ValueError:
        return math.nan, camera
    digits = text(Base.SubsecTimeOriginal)
    fraction = float(f"0.{digits}") if digits.isdecimal() else 0
    return taken.replace(tzinfo=UTC).timestamp() + fraction, camera


def _describe_losses(image: Image.Image) -> list[str]:
    """Say what a file holds beyond the pixels that are read: pages, bands or bits."""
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
    is_16_bit_colour = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
    if is_16_bit_colour and np.ptp(np.asarray(image)[..., :3]) < 255 * MIN_CONTRAST:
        losses.append(
            "the colours are near black or flat, as only the upper 8 of their 16 bits "
            "are read. Save them with 8 bits a channel to keep their contrast"
        )
    return losses
