"""Reading the images' headers before any is decoded, and fitting the decoding to them.

The headers give each image's shape, value range and tags. Whatever the settings leave open about
the stored size, channels, framing, black and white is fitted to these. The choices are few and far
apart, so that adding or removing a single image hardly ever changes them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import (
    GRAY_MODES,
    SIXTEEN_BITS,
    Decoding,
    Levels,
    deep_values,
    is_deep,
    is_sixteen_bit,
    open_image,
    turn_upright,
)
from pacssl.data.groups import BURST_COLUMN, CAMERA_COLUMN
from pacssl.data.image_table import ImageTable
from pacssl.data.safeguards import TooLarge
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

BURST_SECONDS = 30
"""The longest pause between two shots of one burst."""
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


def read_headers(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Fill `shapes`, `value_ranges` and `exif_columns`, and add DICOM tags to `columns`.

    It notes what the files hold that will not be read, and raises an error for oversized images.
    """
    if not (table.names_are_paths or table.has_deep_arrays):
        return table  # arrays of 8 bits, whose shapes the reader knows
    count, shapes = len(table), table.shapes.copy()
    ranges = np.full(count, np.array(NO_RANGE, VALUE_RANGE))
    times, cameras = [math.nan] * count, [""] * count
    tags: dict[str, list[str]] = defaultdict(lambda: [""] * count)
    names_by_remark, oversized = defaultdict(list), []
    for row, (name, picture) in enumerate(zip(table.names, table.pictures(), strict=True)):
        if isinstance(picture, np.ndarray):
            if picture.dtype.kind == "f" or is_sixteen_bit(picture.dtype):
                ranges[row] = _measure_range(picture)
            continue
        try:
            with open_image(picture) as image:
                for remark in _describe_unread_content(image):
                    names_by_remark[remark].append(name)
                for title, cell in image.info.get("columns", {}).items():
                    tags[title][row] = cell
                if "exif" in image.info or image.format == "TIFF":
                    with suppress(Exception):  # damaged EXIF does not spoil the image
                        times[row], cameras[row] = _read_time_and_camera(image.getexif())
                if is_deep(image):
                    ranges[row] = _measure_range(deep_values(image))
                shapes[row] = _read_shape(image)
        except TooLarge as error:
            if not table.unlabelled[row]:
                oversized.append(f"{name}: {error}")
        except InputError:
            continue  # decoding lists it, together with those whose damage lies deeper

    if oversized and not settings.skip_unreadable:
        raise InputError(
            "\n  ".join(["These images are too large:", *oversized])
            + "\nScale them down, or set `skip_unreadable: true` to leave them out."
        )
    notes = [
        f"In {format_count(len(names), 'image')} ({format_list(names, 3)}), {remark}."
        for remark, names in names_by_remark.items()
    ]
    exif_columns = {BURST_COLUMN: _find_bursts(cameras, times), CAMERA_COLUMN: cameras}
    return replace(
        table,
        shapes=shapes,
        columns={**tags, **table.columns},
        value_ranges=None if np.isnan(ranges["least"]).all() else ranges,
        exif_columns={title: cells for title, cells in exif_columns.items() if any(cells)},
        notes=table.notes + notes,
    )


def _read_shape(image: Image.Image) -> tuple[int, int, int]:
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


def _find_bursts(cameras: list[str], times: list[float]) -> list[str]:
    """Name each photo's burst after its camera and its first shot; "" if it has no time."""
    shots = [(cameras[row], time, row) for row, time in enumerate(times) if not math.isnan(time)]
    bursts = [""] * len(times)
    burst, last_camera, last_time = "", "", -math.inf
    for camera, time, row in sorted(shots):
        if camera != last_camera or time - last_time > BURST_SECONDS:
            burst = f"{camera} at {time}"
        bursts[row], last_camera, last_time = burst, camera, time
    return bursts


def _describe_unread_content(image: Image.Image) -> list[str]:
    """Say what a file holds beyond the pixels that are read: pages, bands or bits."""
    remarks = []
    if image.format == "TIFF":
        bands = image.getexif().get(Base.SamplesPerPixel, 1)
        read = len(image.mode.partition(";")[0].rstrip("X"))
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
    is_16_bit_colour = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
    if is_16_bit_colour and np.ptp(np.asarray(image)[..., :3]) < 255 * MIN_CONTRAST:
        remarks.append(
            "the colours are near black or flat, as only the upper 8 of their 16 bits "
            "are read. Save them with 8 bits a channel to keep their contrast"
        )
    return remarks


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


def _measure_range(values: np.ndarray) -> tuple[float, float, float, float, bool]:
    """Return the VALUE_RANGE of an image, or NO_RANGE for one that decoding will refuse."""
    last = values.size - 1
    outliers = min(math.ceil(last / 1000), last // 2)
    ranks = [0, outliers, last - outliers, last]
    least, low, high, largest = np.sort(values, axis=None)[ranks].tolist()
    if not math.isfinite(largest - least):
        return NO_RANGE
    return least, low, high, largest, values.dtype.kind == "f"


def _choose_size(sizes: np.ndarray, settings: DataSettings) -> tuple[int, int]:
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
    float_levels = _fit_levels(floats, [(0, 1), *_INTEGER_WINDOWS])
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
        usual = np.quantile(lows, 0.01, method="higher"), np.quantile(highs, 0.99, method="lower")
        extents += [(lows.min(), highs.max()), usual]
    for low, high in extents:
        slack = 0.02 * (high - low)  # a window still holds values that overshoot it a little
        for black, white in windows:
            holds = black - slack <= low and high <= white + slack
            if holds and (not contrast or contrast >= MIN_CONTRAST * (white - black)):
                return black, white

    suitable = ((low, high) for low, high in extents[1:] if contrast >= MIN_CONTRAST * (high - low))
    low, high = next(suitable, extents[-1])
    step = 2 ** (math.floor(math.log2(high - low or 1)) - 2)
    black = math.floor(low / step) * step
    return black, max(math.ceil(high / step) * step, black + step)
