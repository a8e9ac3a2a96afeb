"""Random draws and orders that come from a hash, so that adding images changes none of them."""

import hashlib

import numpy as np

from pacssl.data.image_table import ImageTable


def uniform_draws(keys: np.ndarray, seed: int | str) -> np.ndarray:
    """Hash each 64-bit key to a uniform draw from [0, 1) that depends only on it and the seed.

    The draws must never change, or a later release would certify on images that priors have seen.
    """
    keyed = hashlib.blake2b(key=hashlib.sha256(str(seed).encode()).digest(), digest_size=8)
    hashes = bytearray()
    for key in keys.astype("<u8").view("V8").tolist():
        hasher = keyed.copy()
        hasher.update(key)
        hashes += hasher.digest()
    return (np.frombuffer(hashes, "<u8") >> np.uint64(11)) / 2**53


def labelling_order(
    table: ImageTable, chosen: np.ndarray, priority: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Order the `chosen` rows in passes: a random image of each unit, then a second, and so on.

    So a unit's size does not raise its chance of a first label. Each pass takes the units by rising
    `priority`. Return the rows, and the number of each one's pass, counted from 0.
    """
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(uniform_draws(table.digests[rows], f"{seed} images"), kind="stable")]
    passes = count_earlier_equals(table.units[rows])
    order = np.lexsort((priority[rows], passes))
    return rows[order], passes[order]


def count_earlier_equals(values: np.ndarray) -> np.ndarray:
    """Return for each value how often it occurs before."""
    order = np.argsort(values, kind="stable")
    counts = np.zeros(len(values), int)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
