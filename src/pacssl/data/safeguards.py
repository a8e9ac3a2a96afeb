"""Checks that make bad input fail at once and by name, instead of hanging or filling the machine.

The size limits are far above any real use.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    """An image has more pixels than the limit."""


def check_count(count: int, where: object) -> None:
    """Raise an error if `where`, a file or a folder, holds too many images."""
    if count > MAX_IMAGES:
        raise InputError(
            f"{where} holds more than the limit of {MAX_IMAGES:,} images. "
            "Point `path` at a random sample of them."
        )


def check_depth(folders: Sequence[str], where: object) -> None:
    """Raise an error if a path below `where` leads through too many `folders`."""
    if len(folders) > MAX_DEPTH:
        raise InputError(
            f"{where} has folders nested deeper than the limit of {MAX_DEPTH}, below "
            f"{'/'.join(folders[:3])}. Move the images higher up, or remove those folders."
        )


def check_cells(rows: int, columns: int, where: object) -> None:
    """Raise an error if the table `where` has too many columns or cells."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{where} has {rows:,} rows of {columns:,} columns, and the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Keep only the columns that you need."
        )


def check_unpacked_size(size: int, archive: Path) -> None:
    """Raise an error if `size` bytes are too many for this archive to hold, as in a zip bomb."""
    if size > max(10**9, MAX_INFLATION * archive.stat().st_size):
        raise InputError(
            f"{archive} unpacks to {size / 1e9:,.1f} GB, over the limit of {MAX_INFLATION} times "
            "its size. If you trust it, unpack it yourself."
        )


def check_pixels(height: int, width: int) -> None:
    """Raise `TooLarge` if an image of this size has too many pixels."""
    if height * width > MAX_PIXELS:
        raise TooLarge(f"{width} × {height} is over the limit of {MAX_PIXELS:,} pixels")


def check_not_special(path: Path) -> None:
    """Raise an error for a pipe, a socket or a device, since reading one could wait for ever."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe, socket or device, not a file. Remove or replace it.")


@contextmanager
def report_unreadable(file: Path) -> Iterator[None]:
    """Turn whatever a parser raises inside this block into an `InputError` that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise InputError(
            f"Cannot read {file}: {reason or type(error).__name__}. "
            "Replace it with an intact copy, or save it again."
        ) from error
