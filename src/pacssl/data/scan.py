"""Decode every image once, and keep what it takes to recognise it and its copies."""

import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pacssl.data.copies import SKETCH, sketch
from pacssl.data.decode import Decoding, Picture
from pacssl.data.groups import is_benchmark
from pacssl.data.source import Source, counted
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

MAX_THREADS = 8


@dataclass(frozen=True)
class Scan:
    rows: np.ndarray
    """The readable rows of the source. The other arrays have an entry for each of these."""
    digests: np.ndarray
    """Of the whole image, so the same at any stored size."""
    stored_digests: np.ndarray
    """Of the stored pixels; taken only of a benchmark, which drops copies by them."""
    sketches: np.ndarray
    """Empty if near copies are not looked for."""
    notes: list[str]


class _Decoded(NamedTuple):
    pixels: np.ndarray
    digest: bytes
    sketch: np.ndarray | None


class ChannelCounts:
    """Mean and standard deviation of each channel, from exact counts of the 256 levels."""

    def __init__(self, channels: int) -> None:
        self.counts = np.zeros((channels, 256), np.int64)

    def add(self, pixels: np.ndarray) -> None:
        for channel, counts in enumerate(self.counts):
            counts += np.bincount(pixels[..., channel].ravel(), minlength=256)

    def mean(self) -> list[float]:
        return (self.counts @ np.arange(256) / self.counts.sum(1) / 255).tolist()

    def std(self) -> list[float]:
        """At least one level, so that a constant channel can be divided by it."""
        squares = self.counts @ np.arange(256) ** 2 / self.counts.sum(1) / 255**2
        return np.sqrt(np.maximum(squares - np.square(self.mean()), 1 / 255**2)).tolist()


def scan(
    source: Source,
    decoding: Decoding,
    settings: DataSettings,
    keep: Callable[[int, np.ndarray], object],
) -> Scan:
    """Call `keep(row, pixels)` on every readable image."""
    count = source.count()
    benchmark = is_benchmark(settings)
    sketched = settings.copies != "keep" and not benchmark
    digests, stored_digests = np.zeros((2, count), "V16")
    sketches = np.zeros(count if sketched else 0, SKETCH)
    rows: list[int] = []
    faults = list(source.missing)
    images = _each(partial(_decoded, decoding=decoding, sketched=sketched), source)
    for row, image in enumerate(
        tqdm(images, "Reading", count, leave=False, unit="image", disable=None)
    ):
        if isinstance(image, str):
            faults.append(f"{source.name(row)}: {image}")
            continue
        keep(row, image.pixels)
        digests[len(rows)] = image.digest
        if benchmark:
            stored_digests[len(rows)] = _digest(image.pixels)
        if sketched:
            sketches[len(rows)] = image.sketch
        rows.append(row)

    if faults and not (settings.skip_unreadable and rows):
        skip = ", or set `skip_unreadable: true` to leave them out" if rows else ""
        lines = [f"{counted(len(faults), 'image')} cannot be read:", *faults]
        raise InputError("\n  ".join(lines) + f"\nRepair or remove them{skip}.")
    left_out = f"Left out {counted(len(faults), 'unreadable image')}: {'; '.join(faults)}."
    read = slice(len(rows))
    notes = [left_out] if faults else []
    return Scan(np.array(rows), digests[read], stored_digests[read], sketches[read], notes)


def _decoded(picture: Picture, decoding: Decoding, sketched: bool) -> _Decoded | str:
    try:
        whole = decoding.whole(picture)
    except InputError as error:
        return str(error)
    pixels, whole = decoding.framed(whole), whole.convert("RGB")
    return _Decoded(pixels, _digest(np.asarray(whole)), sketch(whole) if sketched else None)


def _digest(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:16]


def _each(decode: Callable[[Picture], _Decoded | str], source: Source) -> Iterator[_Decoded | str]:
    pictures = source.pictures()
    granted = os.environ.get("OMP_NUM_THREADS", "")  # how Snakemake passes on a job's threads
    threads = min(int(granted) if granted.isdecimal() else os.cpu_count() or 1, MAX_THREADS)
    if threads <= 1 or all(part.shape for part in source.parts):
        yield from map(decode, pictures)
        return
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pictures, 16 * threads)):
            yield from pool.map(decode, chunk)
