"""Decode every image once, and find the unreadable ones and the exact copies."""

import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
from tqdm import tqdm

from pacssl.data.decode import Picture, Shape, convert
from pacssl.data.source import Source, counted, some
from pacssl.errors import InputError

MAX_THREADS = 8


@dataclass(frozen=True)
class Scan:
    train: np.ndarray
    """Rows of the source that are readable and not a copy of an earlier row."""
    test: np.ndarray
    notes: list[str]


class Moments:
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
    source: Source, shape: Shape, skip_unreadable: bool, keep: Callable[[int, np.ndarray], object]
) -> Scan:
    """Call `keep(row, pixels)` on every readable image."""
    digests = np.zeros(source.count(), "V16")
    readable = np.ones(source.count(), bool)
    faults = list(source.missing)
    progress = tqdm(
        _decoded(source, shape), "Reading", source.count(), leave=False, unit="image", disable=None
    )
    for row, pixels in enumerate(progress):
        if isinstance(pixels, str):
            readable[row] = False
            faults.append(f"{source.name(row)}: {pixels}")
        else:
            digests[row] = hashlib.sha256(pixels.data).digest()[:16]
            keep(row, pixels)

    notes = []
    if faults and not (skip_unreadable and readable.any()):
        skip = ", or set `skip_unreadable: true` to leave them out" if readable.any() else ""
        lines = [f"{counted(len(faults), 'image')} cannot be read:", *faults]
        raise InputError("\n  ".join(lines) + f"\nRepair or remove them{skip}.")
    if faults:
        notes.append(f"Left out {counted(len(faults), 'unreadable image')}: {'; '.join(faults)}.")

    rows = np.flatnonzero(readable)
    _, first, group = np.unique(digests[rows], return_index=True, return_inverse=True)
    originals = rows[first[group]]
    is_copy = originals != rows
    if is_copy.any():
        notes += _about_copies(source, rows[is_copy], originals[is_copy])
    kept = rows[~is_copy]
    in_train = kept < source.count("train")
    if source.count("test") and in_train.all():
        notes.append("No test image was left, so the test split is cut from the training images.")
    return Scan(kept[in_train], kept[~in_train], notes)


def _decoded(source: Source, shape: Shape) -> Iterator[np.ndarray | str]:
    """The pixels of each image in turn, or the reason why there are none."""

    def attempt(picture: Picture) -> np.ndarray | str:
        try:
            return convert(picture, shape)
        except InputError as error:
            return str(error)

    pictures = source.pictures()
    granted = os.environ.get("OMP_NUM_THREADS", "")  # how Snakemake passes on a job's threads
    threads = min(int(granted) if granted.isdecimal() else os.cpu_count() or 1, MAX_THREADS)
    if threads <= 1 or all(part.shape for part in source.parts):
        yield from map(attempt, pictures)
        return
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pictures, 16 * threads)):
            yield from pool.map(attempt, chunk)


def _about_copies(source: Source, copies: np.ndarray, originals: np.ndarray) -> list[str]:
    def examples(chosen: np.ndarray) -> str:
        pairs = zip(copies[chosen][:3], originals[chosen][:3], strict=True)
        return some([f"{source.name(copy)} = {source.name(original)}" for copy, original in pairs])

    labels, train = source.labels(), source.count("train")
    kinds = {
        "Removed exact copies, so that no image is in two splits": np.ones(len(copies), bool),
        "Test images among these that copied a training image": (copies >= train)
        & (originals < train),
        "Copies whose label differed from that of the image kept": labels[copies]
        != labels[originals],
    }
    return [
        f"{text}: {chosen.sum():,} (such as {examples(chosen)})."
        for text, chosen in kinds.items()
        if chosen.any()
    ]
