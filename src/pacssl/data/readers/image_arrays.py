"""Images that are stored as one large array, as in IDX and .npz files, read a row at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import numpy as np

from pacssl.data.decoding import channels_last, is_sixteen_bit
from pacssl.data.image_table import ImageTable
from pacssl.data.readers.assembly import make_part
from pacssl.data.safeguards import check_count, check_pixels, report_unreadable
from pacssl.utils.errors import InputError


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, of which only the header has been read."""

    file: Path
    name: str
    """What messages call the array."""
    open: Callable[[], AbstractContextManager[IO[bytes] | BufferedIOBase]]
    """Opens the stream that holds the header and then the values."""
    header_size: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool = False

    def rows(self) -> Iterator[np.ndarray]:
        """Yield the entries along the first axis."""
        with report_unreadable(self.file), self.open() as stream:

            def read(shape: tuple[int, ...]) -> np.ndarray:
                size = math.prod(shape) * self.dtype.itemsize
                if len(content := stream.read(size)) < size:
                    raise EOFError("it ends early")
                return np.frombuffer(content, self.dtype).reshape(shape)

            stream.read(self.header_size)
            if self.fortran_order:  # no image is in one piece, so the whole array has to be read
                yield from read(self.shape[::-1]).T
            else:
                yield from (read(self.shape[1:]) for _ in range(self.shape[0]))
            stream.read(1)  # reaching the end makes gzip and zip verify their checksums


def make_array_part(
    array: StoredArray,
    split: str,
    labels: Sequence[str] | None,
    columns: Mapping[str, Sequence[str]] | None = None,
) -> ImageTable:
    """Check that an array holds images, and make a part of them as `make_part` does."""
    count = array.shape[0]
    check_count(count, array.name)
    if labels is not None and len(labels) != count:
        raise InputError(
            f"{array.name} holds {count:,} images, but there are {len(labels):,} labels. "
            "Give every image one label."
        )
    row_shape = _unflatten(array.shape[1:])
    try:
        height, width, channels = channels_last(np.broadcast_to(0, row_shape)).shape
        check_pixels(height, width)
    except InputError as error:
        raise InputError(
            f"Cannot read {array.name} as images: {error}. Save an array of images × height × "
            "width, with or without channels; of a volume, save one slice."
        ) from error

    def pictures() -> Iterator[np.ndarray]:
        return (row.reshape(row_shape) for row in array.rows())

    names = [f"{array.name}[{index}]" for index in range(count)]
    shape = (height, width, 1 if channels <= 2 else 3)  # a second or fourth channel is transparency
    part = make_part(split, names, pictures, labels, columns, shape)
    return replace(part, has_deep_arrays=array.dtype.kind == "f" or is_sixteen_bit(array.dtype))


def _unflatten(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A row of 784 is a gray square. A flat colour row does not say how its channels are laid."""
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return side, side
    return shape
