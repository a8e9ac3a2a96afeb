"""Keep decoded images by their files' content, so that only new ones are ever decoded."""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import PIL
from filelock import FileLock

from pacssl.data.decode import Decoding
from pacssl.data.scan import RECORD, Decoded
from pacssl.storage import atomic, digest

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
            stack.enter_context(FileLock(folder.parent / "lock", is_singleton=True))
            (folder / "pixels").touch()
            file = stack.enter_context((folder / "pixels").open("r+b"))
        except OSError:  # without the cache, the next look is only slower
            yield stack.enter_context(for_now(Path(tempfile.gettempdir()), decoding))
            return
        index, size = folder / f"{_code()}.npy", math.prod(decoding.shape)
        records = np.zeros(0, RECORD)
        with suppress(OSError, ValueError, EOFError):
            records = np.load(index)
        half = len(records) / 2
        whole = records.dtype == RECORD and os.fstat(file.fileno()).st_size >= len(records) * size
        if not (whole and (digests is None or np.isin(records["file"], digests).sum() > half)):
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
                file.flush()
                os.fsync(file.fileno())
                with atomic(index) as scratch:
                    np.save(scratch, decoded.records)


def _code() -> str:
    code = hashlib.sha256(PIL.__version__.encode())
    for file in sorted(Path(__file__).parent.glob("*.py")):
        code.update(file.read_bytes())
    return code.hexdigest()[:16]
