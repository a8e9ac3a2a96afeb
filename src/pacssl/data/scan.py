"""Decode every image once, and keep what it takes to recognise it, its copies and its kin."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.copies import SKETCH, sketch
from pacssl.data.decoding import Decoding, Picture
from pacssl.data.source import Source
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.text import format_count

MAX_THREADS = 8
_LOOK_SIDE = 8
_T = TypeVar("_T")
RECORD = np.dtype(
    [
        ("file", "<u8"),  # a digest of the file, or of the array
        ("image", "<u8"),  # of the whole image's pixels; for a benchmark, of the stored ones
        ("sketch", SKETCH),
        ("look", "u1", 3 * _LOOK_SIDE**2),
        ("powers", "<i8", (2, 3)),  # the sums of each stored channel, and of its squares
        ("checksum", "<u4"),  # in the cache, of the other fields and the stored pixels
    ]
)


@dataclass
class Decoded:
    """Images that have been decoded in one way, each distinct file once."""

    decoding: Decoding
    records: np.ndarray
    file: IO[bytes] | None = None
    """Their pixels, in that order, if they are kept."""
    folder: Path = Path()
    """Where that file lies."""

    def pixels(self, slot: int) -> np.ndarray:
        """Read, not mapped: mapped pages count against a cluster job's memory."""
        assert self.file
        size = math.prod(self.decoding.shape)
        self.file.seek(slot * size)
        return np.frombuffer(self.file.read(size), np.uint8).reshape(self.decoding.shape)

    def slots(self, digests: np.ndarray) -> np.ndarray:
        order = np.argsort(self.records["file"])
        return order[np.searchsorted(self.records["file"][order], digests)]

    def moments(self, slots: np.ndarray) -> tuple[list[float], list[float]]:
        """Each channel's mean, and its deviation: at least one level, so that it can divide."""
        height, width, channels = self.decoding.shape
        if not len(slots):
            return [0.5] * channels, [0.25] * channels
        count = len(slots) * height * width
        sums, squares = self.records["powers"][slots].sum(0)[:, :channels] / count
        variance = squares / 255**2 - np.square(sums / 255)
        return (sums / 255).tolist(), np.sqrt(np.maximum(variance, 1 / 255**2)).tolist()


@dataclass(frozen=True)
class Scan:
    decoded: Decoded
    rows: np.ndarray
    """The readable rows of the source."""
    slots: np.ndarray
    """Where each of them is in `decoded`."""
    unreadable: list[str]


def file_digests(source: Source) -> np.ndarray:
    return np.frombuffer(b"".join(_each(_file_digest, source.pictures(), source)), "<u8")


def scan(source: Source, digests: np.ndarray, decoded: Decoded, settings: DataSettings) -> Scan:
    """Add to `decoded` the images that it lacks. `digests` is what `file_digests` gives."""
    is_new = np.zeros(len(digests), bool)
    is_new[np.unique(digests, return_index=True)[1]] = True
    is_new &= ~np.isin(digests, decoded.records["file"])
    reasons = _decode_new(source, digests, is_new, decoded, settings.benchmark)

    failed = np.isin(digests, np.array(list(reasons), "<u8"))
    unreadable = source.missing + [
        f"{source.name(row)}: {reasons[digests[row]]}" for row in np.flatnonzero(failed).tolist()
    ]
    if unreadable and (failed.all() or not settings.skip_unreadable):
        skip = "" if failed.all() else ", or set `skip_unreadable: true` to leave them out"
        lines = [f"{format_count(len(unreadable), 'image')} cannot be read:", *unreadable]
        raise InputError("\n  ".join(lines) + f"\nRepair or remove them{skip}.")
    return Scan(decoded, np.flatnonzero(~failed), decoded.slots(digests[~failed]), unreadable)


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"Preparing the images takes {needed / 1e9:,.1f} GB in {folder}, and "
            f"{free / 1e9:,.1f} GB are free. Free some space, or set a smaller `size`."
        )


def _decode_new(
    source: Source, digests: np.ndarray, is_new: np.ndarray, decoded: Decoded, benchmark: bool
) -> dict[int, str]:
    """Gives the reason for each file that cannot be read, by its digest."""
    new, known, size = int(is_new.sum()), len(decoded.records), math.prod(decoded.decoding.shape)
    if not new:
        return {}
    if decoded.file:
        check_space(decoded.folder, new * size)
        decoded.file.seek(known * size)
    records, reasons = np.zeros(known + new, RECORD), {}
    records[:known] = decoded.records
    decode = partial(_decoded, decoding=decoded.decoding, benchmark=benchmark)
    images = _each(decode, compress(source.pictures(), is_new), source)
    with progress("Reading", new, unit="images") as steps:
        for digest, image in zip(digests[is_new].tolist(), images, strict=True):
            steps.update()
            if isinstance(image, str):
                reasons[digest] = image
                continue
            pixels, facts = image
            if decoded.file:
                decoded.file.write(pixels.data)
            records[known] = (digest, *facts, 0)
            known += 1
    decoded.records = records[:known]
    return reasons


def _decoded(
    picture: Picture, decoding: Decoding, benchmark: bool
) -> tuple[np.ndarray, tuple[object, ...]] | str:
    """The stored pixels and the rest of a RECORD; or the reason why there are none."""
    try:
        if benchmark:
            pixels = decoding.pixels(picture)
            return pixels, (_number(_array_digest(pixels)), 0, 0, _powers(pixels))
        whole = decoding.full_image(picture)
    except InputError as error:
        return str(error)
    pixels = decoding.fit_to_shape(whole)
    whole = whole if whole.mode == "RGB" else whole.convert("RGB")
    small = whole.resize((_LOOK_SIDE, _LOOK_SIDE), Image.Resampling.BOX)
    look = np.frombuffer(small.tobytes(), np.uint8)
    return pixels, (_number(_array_digest(np.asarray(whole))), sketch(whole), look, _powers(pixels))


def _powers(pixels: np.ndarray) -> np.ndarray:
    """Exact, since doubles hold these integers."""
    planes = pixels.reshape(-1, pixels.shape[2]).T.astype(float, order="C")
    return np.array([planes.sum(axis=1), np.vecdot(planes, planes)])


def _file_digest(picture: Picture) -> bytes:
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).digest()[:8]
    if not isinstance(picture, str | os.PathLike):
        return _array_digest(np.asarray(picture))
    with suppress(OSError):  # decoding will say what is wrong
        if (path := Path(picture)).is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()[:8]
    return hashlib.sha256(os.fsencode(picture)).digest()[:8]


def _array_digest(array: np.ndarray) -> bytes:
    digest = hashlib.sha256(f"{array.shape} {array.dtype.str}".encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.digest()[:8]


def _number(digest: bytes) -> int:
    return int.from_bytes(digest, "little")


def _each(work: Callable[[Picture], _T], given: Iterable[Picture], source: Source) -> Iterator[_T]:
    pictures = iter(given)
    granted = os.environ.get("OMP_NUM_THREADS", "")  # how Snakemake passes on a job's threads
    threads = min(int(granted) if granted.isdecimal() else os.cpu_count() or 1, MAX_THREADS)
    if threads <= 1 or all(part.shape for part in source.parts):
        yield from map(work, pictures)
        return
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pictures, 16 * threads)):
            yield from pool.map(work, chunk)
