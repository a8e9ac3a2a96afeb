"""Short digests of many values at once, by which images, rows and groups are recognised."""

import hashlib
from collections.abc import Iterable

import numpy as np


def digests_of(values: Iterable[bytes | str | np.ndarray]) -> np.ndarray:
    """Return the first 64 bits of each value's SHA-256, as an array of uint64.

    These digests decide the splits and are stored, so they must never change.
    """
    hashes = b"".join([hashlib.sha256(_as_bytes(value)).digest() for value in values])
    return np.frombuffer(hashes, "<u8")[::4].copy()


def _as_bytes(value: bytes | str | np.ndarray) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return value.tobytes() if isinstance(value, np.ndarray) else value
