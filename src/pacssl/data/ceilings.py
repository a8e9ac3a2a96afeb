"""Ceilings far above real use, so that a mistake fails at once instead of filling the machine."""

from collections.abc import Sequence
from pathlib import Path

from pacssl.utils.errors import InputError

MAX_IMAGES = 20_000_000
MAX_PIXELS = 175_000_000
MAX_CELLS = 500_000_000
MAX_COLUMNS = 50_000
MAX_DEPTH = 100
MAX_INFLATION = 100
"""How many times its own size an archive may hold, once that is more than a gigabyte."""


class TooLarge(InputError):
    """One image has more pixels than the limit."""


def check_count(count: int, where: object) -> None:
    if count > MAX_IMAGES:
        raise InputError(
            f"{where} holds more than the limit of {MAX_IMAGES:,} images. "
            "Point `path` at a random sample of them."
        )


def check_depth(steps: Sequence[str], where: object) -> None:
    """`steps` are the names of the folders on a path below `where`."""
    if len(steps) > MAX_DEPTH:
        raise InputError(
            f"{where} has folders nested deeper than the limit of {MAX_DEPTH}, below "
            f"{'/'.join(steps[:3])}. Move the images higher up, or remove those folders."
        )


def check_cells(rows: int, columns: int, where: object) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{where} has {rows:,} rows of {columns:,} columns, and the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Keep only the columns that you need."
        )


def check_unpacked(size: int, archive: Path) -> None:
    if size > max(10**9, MAX_INFLATION * archive.stat().st_size):
        raise InputError(
            f"{archive} unpacks to {size / 1e9:,.1f} GB, over the limit of {MAX_INFLATION} times "
            "its size. If you trust it, unpack it yourself."
        )


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise TooLarge(f"{width} × {height} is over the limit of {MAX_PIXELS:,} pixels")
