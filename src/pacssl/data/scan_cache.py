"""Keep decoded images by their files' content, so that only new ones are ever decoded."""

import hashlib
import math
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import PIL

from pacssl.data.decoding import Decoding
from pacssl.data.scan import RECORD, Decoded
from pacssl.utils.storage import atomic, digest, file_lock

SCANS = ".scans"
"""Below the folder of downloads. It may be deleted whenever no run is going."""


@contextmanager
def without_pixels(decoding: Decoding, *_: np.ndarray) -> Iterator[Decoded]:
    yield Decoded(decoding, np.zeros(0, RECORD))


@contextmanager
def for_now(folder: Path, decoding: Decoding, *_: np.ndarray) -> Iterator[Decoded]:
    """In a nameless file, of which even a kill leaves nothing."""
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Decoded(decoding, np.zeros(0, RECORD), file, folder)


@contextmanager
def cached(
    downloads: Path, path: str, decoding: Decoding, digests: np.ndarray | None = None
) -> Iterator[Decoded]:
    """What is kept for the data at `path`, unless most of that is no longer among `digests`."""
    place = digest(str(Path(path).expanduser().resolve()))
    folder = downloads / SCANS / place / digest(decoding.model_dump(mode="json"))
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(file_lock(folder.parent / "lock", reentrant=True))
            (folder / "pixels").touch()
            file = stack.enter_context((folder / "pixels").open("r+b"))
        except OSError:  # without the cache, the next look is only slower
            yield stack.enter_context(for_now(Path(tempfile.gettempdir()), decoding))
            return
        index, size = folder / f"{_code()}.npy", math.prod(decoding.shape)
        records = _intact(index, file, size)
        useful = digests is None or np.isin(records["file"], digests).sum() > len(records) / 2
        if not (useful and len(records)):
            for stale in folder.glob("*.npy"):
                stale.unlink()
            records = np.zeros(0, RECORD)
        file.truncate(len(records) * size)
        decoded, known = Decoded(decoding, records, file, folder), len(records)
        del records
        try:
            yield decoded
        finally:  # also after a refusal, which the user is about to settle
            if len(decoded.records) > known:
                decoded.records["checksum"][known:] = _checksums(decoded.records, file, size, known)
                file.flush()
                os.fsync(file.fileno())
                with atomic(index) as scratch:
                    np.save(scratch, decoded.records)


def _intact(index: Path, file: IO[bytes], size: int) -> np.ndarray:
    """The records up to the first damage in them or their pixels. The rest is decoded anew."""
    with suppress(OSError, ValueError, EOFError, MemoryError):
        if (records := np.load(index)).dtype == RECORD and records.ndim == 1:
            damaged = _checksums(records, file, size) != records["checksum"]
            return records[: damaged.argmax()] if damaged.any() else records
    return np.zeros(0, RECORD)


def _checksums(records: np.ndarray, file: IO[bytes], size: int, first: int = 0) -> np.ndarray:
    """Of each record from `first` on, with its `size` bytes of pixels."""
    file.seek(first * size)
    fields = records.view(np.uint8).reshape(-1, RECORD.itemsize)[
        first:, : -RECORD["checksum"].itemsize
    ]
    return np.array([zlib.crc32(file.read(size), zlib.crc32(row)) for row in fields], np.uint32)


def _code() -> str:
    code = hashlib.sha256(PIL.__version__.encode())
    for file in sorted(Path(__file__).parent.glob("*.py")):
        code.update(file.read_bytes())
    return code.hexdigest()[:16]
