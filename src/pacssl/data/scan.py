"""The two passes over all images: one takes a digest of each file, and one decodes each file.

Decoding is the slow part, so each distinct file is decoded once, and that one pass measures all
that later steps need. The pixels go to a file rather than into memory.
"""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from PIL import Image

from pacssl.config.data_settings import DataSettings
from pacssl.data.copies import SKETCH, compute_sketch
from pacssl.data.decoding import Decoding, Picture
from pacssl.data.headers import describe_decoding
from pacssl.data.image_table import ImageTable
from pacssl.data.unlabelled import leave_out_unlabelled
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.text import format_count

MAX_THREADS = 8
_LOOK_SIDE = 8
_T = TypeVar("_T")

IMAGE_RECORD = np.dtype(
    [
        ("digest", "<u8"),  # of the file, or of the array
        ("pixel_digest", "<u8"),  # of the full image; for a named data set, of the stored pixels
        ("sketch", SKETCH),  # to find near copies
        ("look", "u1", 3 * _LOOK_SIDE**2),  # the image at 8 × 8 pixels, to find hidden groups
        ("sums", "<i8", (2, 3)),  # of each stored channel's values, and of their squares
        ("checksum", "<u4"),  # of the other fields and the stored pixels, set by the cache
    ]
)
"""What is measured of an image while it is decoded."""


@dataclass
class DecodedImages:
    """Distinct images that were decoded in one way. They are looked up by their digests."""

    decoding: Decoding
    file: IO[bytes] | None = None
    """Holds the pixels of one image after another. Without it, the pixels are not kept."""
    folder: Path = Path()
    """Where that file lies."""
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, IMAGE_RECORD))
    """An IMAGE_RECORD for each image, in the order of the file."""

    @property
    def image_bytes(self) -> int:
        """The number of bytes in one image's pixels."""
        return math.prod(self.decoding.shape)

    def contains(self, digests: np.ndarray) -> np.ndarray:
        """Tell for each digest whether its image has been decoded."""
        return np.isin(digests, self.records["digest"])

    def locate(self, digests: np.ndarray) -> np.ndarray:
        """Return the index into `records` of each of these images."""
        order = np.argsort(self.records["digest"])
        return order[np.searchsorted(self.records["digest"][order], digests)]

    def read_pixels(self, digests: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the pixels of each of these images."""
        assert self.file
        shape, size = self.decoding.shape, self.image_bytes
        for index in self.locate(digests).tolist():
            # Read rather than map: mapped pages count against the memory of a cluster's job.
            self.file.seek(index * size)
            yield np.frombuffer(self.file.read(size), np.uint8).reshape(shape)

    def mean_and_std(self, digests: np.ndarray) -> tuple[list[float], list[float]]:
        """Return each channel's mean and standard deviation over these images, from 0 to 1.

        The deviation is at least one level of 255, so that one can divide by it.
        """
        height, width, channels = self.decoding.shape
        if not len(digests):
            return [0.5] * channels, [0.25] * channels
        sums = self.records["sums"][self.locate(digests)].sum(0)[:, :channels]
        mean, mean_square = sums / (len(digests) * height * width)
        variance = mean_square / 255**2 - np.square(mean / 255)
        return (mean / 255).tolist(), np.sqrt(np.maximum(variance, 1 / 255**2)).tolist()


def add_digests(table: ImageTable) -> ImageTable:
    """Fill `digests`, which reads every file but decodes none."""
    digests = _map_pictures(_digest_picture, table.pictures(), table.names_are_paths)
    return replace(table, digests=np.frombuffer(b"".join(digests), "<u8"))


def decode_images(table: ImageTable, images: DecodedImages, settings: DataSettings) -> ImageTable:
    """Add to `images` those of the table that it lacks, and fill `pixel_digests` and `looks`.

    Unreadable images raise an error that lists them all, or with `skip_unreadable` lose their rows.
    Unlabelled ones always lose their rows, since no claim is about them.
    """
    reasons = _decode_missing(table, images, settings.benchmark)
    failed_digests = np.array(list(reasons), "<u8")
    table = leave_out_unlabelled(table, np.isin(table.digests, failed_digests), "as unreadable")
    failed = np.isin(table.digests, failed_digests)
    unreadable = list(table.missing) + [
        f"{name}: {reasons[digest]}"
        for name, digest in zip(compress(table.names, failed), table.digests[failed], strict=True)
    ]
    none_left = failed[~table.unlabelled].all()
    if unreadable and (none_left or not settings.skip_unreadable):
        skip = "" if none_left else ", or set `skip_unreadable: true` to leave them out"
        lines = [f"{format_count(len(unreadable), 'image')} cannot be read:", *unreadable]
        raise InputError("\n  ".join(lines) + f"\nRepair or remove them{skip}.")

    notes = describe_decoding(images.decoding, settings)
    if unreadable:
        count = format_count(len(unreadable), "unreadable image")
        notes.append(f"Left out {count}: {'; '.join(unreadable)}.")
    table = table.select(~failed)
    indices = images.locate(table.digests)
    return replace(
        table,
        pixel_digests=images.records["pixel_digest"][indices],
        looks=images.records["look"][indices],
        left_out={**table.left_out, "unreadable": len(unreadable)},
        notes=table.notes + notes,
    )


def check_disk_space(folder: Path, needed: int) -> None:
    """Raise an error unless `needed` bytes are free in `folder`."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"Preparing the images takes {needed / 1e9:,.1f} GB in {folder}, and "
            f"{free / 1e9:,.1f} GB are free. Free some space, or set a smaller `size`."
        )


def _decode_missing(table: ImageTable, images: DecodedImages, benchmark: bool) -> dict[int, str]:
    """Decode the files that `images` lacks. Return why some cannot be read, by their digests."""
    wanted = np.zeros(len(table), bool)
    wanted[np.unique(table.digests, return_index=True)[1]] = True
    wanted &= ~images.contains(table.digests)
    new, count = int(wanted.sum()), len(images.records)
    if not new:
        return {}
    if images.file:
        check_disk_space(images.folder, new * images.image_bytes)
        images.file.seek(count * images.image_bytes)
    records, reasons = np.zeros(count + new, IMAGE_RECORD), {}
    records[:count] = images.records
    decode = partial(_decode_picture, decoding=images.decoding, benchmark=benchmark)
    results = _map_pictures(decode, compress(table.pictures(), wanted), table.names_are_paths)
    with progress("Reading", new, unit="images") as bar:
        for digest, result in zip(table.digests[wanted].tolist(), results, strict=True):
            bar.update()
            if isinstance(result, str):
                reasons[digest] = result
                continue
            pixels, measurements = result
            if images.file:
                images.file.write(pixels.data)
            records[count] = (digest, *measurements, 0)
            count += 1
    images.records = records[:count]
    return reasons


def _decode_picture(
    picture: Picture, decoding: Decoding, benchmark: bool
) -> tuple[np.ndarray, tuple[object, ...]] | str:
    """Return the pixels and the measured fields of an IMAGE_RECORD, or why they cannot be read."""
    try:
        if benchmark:  # it is searched for neither near copies nor groups
            pixels = decoding.pixels(picture)
            return pixels, (_pixel_digest(pixels), 0, 0, _channel_sums(pixels))
        image = decoding.full_image(picture)
    except InputError as error:
        return str(error)
    pixels = decoding.fit_to_shape(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    tiny = image.resize((_LOOK_SIDE, _LOOK_SIDE), Image.Resampling.BOX)
    look = np.frombuffer(tiny.tobytes(), np.uint8)
    pixel_digest = _pixel_digest(np.asarray(image))
    return pixels, (pixel_digest, compute_sketch(image), look, _channel_sums(pixels))


def _channel_sums(pixels: np.ndarray) -> np.ndarray:
    """Sum each channel's values and their squares. Doubles hold these integers exactly."""
    planes = pixels.reshape(-1, pixels.shape[2]).T.astype(float, order="C")
    return np.array([planes.sum(axis=1), np.vecdot(planes, planes)])


def _digest_picture(picture: Picture) -> bytes:
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).digest()[:8]
    if not isinstance(picture, str | os.PathLike):
        return _digest_array(np.asarray(picture))
    with suppress(OSError):
        if (path := Path(picture)).is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()[:8]
    # The file cannot be read. Its path stands in until decoding says what is wrong with it.
    return hashlib.sha256(os.fsencode(picture)).digest()[:8]


def _digest_array(array: np.ndarray) -> bytes:
    digest = hashlib.sha256(f"{array.shape} {array.dtype.str}".encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.digest()[:8]


def _pixel_digest(pixels: np.ndarray) -> int:
    return int.from_bytes(_digest_array(pixels), "little")


def _map_pictures(
    function: Callable[[Picture], _T], pictures: Iterable[Picture], are_files: bool
) -> Iterator[_T]:
    """Apply a function to each picture in order. Threads speed up files, but not arrays."""
    granted = os.environ.get("OMP_NUM_THREADS", "")  # how Snakemake passes on a job's threads
    threads = min(int(granted) if granted.isdecimal() else os.cpu_count() or 1, MAX_THREADS)
    if threads <= 1 or not are_files:
        yield from map(function, pictures)
        return
    remaining = iter(pictures)
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(remaining, 16 * threads)):  # in chunks, to bound the memory
            yield from pool.map(function, chunk)
