"""Images stored as one large array, read a row at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import numpy as np

from pacssl.data.decoding import channels_last, is_sixteen_bit
from pacssl.data.readers.listing import reading
from pacssl.data.safeguards import check_count, check_pixels
from pacssl.data.source import Part
from pacssl.utils.errors import InputError


@dataclass(frozen=True)
class StoredArray:
    file: Path
    name: str
    open: Callable[[], AbstractContextManager[IO[bytes] | BufferedIOBase]]
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool = False

    def rows(self) -> Iterator[np.ndarray]:
        with reading(self.file), self.open() as stream:

            def take(shape: tuple[int, ...]) -> np.ndarray:
                size = math.prod(shape) * self.dtype.itemsize
                if len(data := stream.read(size)) < size:
                    raise EOFError("it ends early")
                return np.frombuffer(data, self.dtype).reshape(shape)

            stream.read(self.offset)
            if self.fortran:  # no image is in one piece, so the whole array has to be read
                yield from take(self.shape[::-1]).T
            else:
                yield from (take(self.shape[1:]) for _ in range(self.shape[0]))
            stream.read(1)  # reaching the end makes gzip and zip verify their checksums


def array_part(array: StoredArray, split: str, labels: Sequence[str] | None) -> Part:
    count = array.shape[0]
    check_count(count, array.name)
    if labels is not None and len(labels) != count:
        raise InputError(
            f"{array.name} holds {count:,} images, but there are {len(labels):,} labels. "
            "Give every image one label."
        )
    try:
        layout = _unflattened(array.shape[1:])
        height, width, channels = channels_last(np.broadcast_to(0, layout)).shape
        check_pixels(height, width)
    except InputError as error:
        raise InputError(
            f"Cannot read {array.name} as images: {error}. Save an array of images × height × "
            "width, with or without channels; of a volume, save one slice."
        ) from error

    def pictures() -> Iterator[np.ndarray]:
        return (row.reshape(layout) for row in array.rows())

    deep = array.dtype.kind == "f" or is_sixteen_bit(array.dtype)
    shape = (height, width, 1 if channels <= 2 else 3)
    return Part(split, count, pictures, lambda i: f"{array.name}[{i}]", labels, shape, deep=deep)


def _unflattened(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A row of 784 is a gray square. A flat colour row does not say how its channels lie."""
    if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
        return (math.isqrt(shape[0]),) * 2
    return shape
