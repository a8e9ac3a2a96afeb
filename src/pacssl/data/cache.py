"""The cache of a user's data set, so that planning and preparing never repeat each other's work.

It lies in `downloads/.scans`, in one folder for each data set:

    DECODING/pixels       the decoded images, by their files' content, in the order of arrival
    DECODING/CODE.npy     an IMAGE_RECORD for each of them
    SETTINGS.survey.npz   what planning found, valid until a file of the data changes
    SETTINGS.stored.npz   all that `prepare` stores beside the pixels, valid for the same time

Damage is noticed, and only costs time. The cache may be deleted whenever no run is going.

The pixels are stored a second time in a prepared data set's `images.npy`, and neither file can
serve for the other. Planning has to decode before it knows the splits, and must write no results.
`images.npy` holds only the images that one study uses, in the order of its splits, and it must stay
whole when the cache is deleted. Without the cached pixels, every added photo, new seed or new study
would decode all images again.
"""

import hashlib
import inspect
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import PIL

from pacssl.certificates.population import Population
from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Decoding
from pacssl.data.readers.listing import Listing
from pacssl.data.scan import IMAGE_RECORD, DecodedImages
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, digest, file_lock


class Cache:
    """The cached results for the data at one path, read with one choice of settings."""

    def __init__(self, downloads: Path, listing: Listing, settings: DataSettings) -> None:
        path = Path(settings.path or "").expanduser().resolve()
        self._folder = downloads / ".scans" / digest(str(path))
        places = [str(listing.root.resolve()), str(listing.labels_file)]
        self._key = digest([places, settings.model_dump(mode="json", exclude={"path", "labels"})])
        # The stamp changes whenever a file may have changed. It is taken before any file is read,
        # so that an edit during the reading is noticed next time.
        stamp = hashlib.sha256()
        for file in [*listing.files, *_code_files()]:
            stamp.update(os.fsencode(file))
            with suppress(OSError):
                stat = file.stat()
                stamp.update(f" {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0".encode())
        self._stamp = stamp.hexdigest()

    def write(self, kind: str, content: Record) -> None:
        """Remember a record whose values are arrays, or can be written as JSON."""
        arrays = {key: value for key, value in content.items() if isinstance(value, np.ndarray)}
        texts = {key: value for key, value in content.items() if key not in arrays}
        encoded = np.frombuffer(json.dumps([self._stamp, texts]).encode(), np.uint8)
        path = self._folder / f"{self._key}.{kind}.npz"
        with suppress(InputError), atomic(path) as scratch:  # a cache need not be writable
            np.savez(scratch, allow_pickle=False, texts=encoded, **arrays)

    def read(self, kind: str) -> Record | None:
        """Return what `write` was given, unless a file has changed since."""
        path = self._folder / f"{self._key}.{kind}.npz"
        damage = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with suppress(*damage), path.open("rb") as file, np.load(file) as archive:
            stamp, texts = json.loads(archive["texts"].tobytes())
            if stamp == self._stamp:
                return texts | {key: archive[key] for key in archive if key != "texts"}
        return None

    @contextmanager
    def open_images(self, decoding: Decoding, wanted: np.ndarray | None) -> Iterator[DecodedImages]:
        """Lock and yield the cached images, and then save those that were added.

        If most of them are not among the `wanted` digests, the cache starts afresh.
        """
        folder = self._folder / digest(decoding.model_dump(mode="json"))
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(file_lock(self._folder / "lock", reentrant=True))
                (folder / "pixels").touch()
                file = stack.enter_context((folder / "pixels").open("r+b"))
            except OSError:  # without a cache, the next command is only slower
                yield stack.enter_context(open_images(Path(tempfile.gettempdir()), decoding))
                return
            index = folder / f"{_code_digest()}.npy"
            images = DecodedImages(decoding, file, folder)
            _load_intact_records(index, images)
            cached = len(images.records)
            if wanted is not None and np.isin(images.records["digest"], wanted).sum() <= cached / 2:
                cached, images.records = 0, np.zeros(0, IMAGE_RECORD)
            if not cached:
                for stale in folder.glob("*.npy"):
                    stale.unlink()
            file.truncate(cached * images.image_bytes)
            try:
                yield images
            finally:  # also after an error in the data, since the user will correct it and return
                if len(images.records) > cached:
                    images.records["checksum"][cached:] = _compute_checksums(images, cached)
                    file.flush()
                    os.fsync(file.fileno())
                    with atomic(index) as scratch:
                        np.save(scratch, images.records)


Storage = Cache | Path | None
"""Where decoded pixels go: to the cache, to a temporary file in a folder, or nowhere."""


@contextmanager
def open_images(
    storage: Storage, decoding: Decoding, wanted: np.ndarray | None = None
) -> Iterator[DecodedImages]:
    """Yield the images that a storage holds in this decoding, for `decode_images` to add to."""
    if isinstance(storage, Cache):
        with storage.open_images(decoding, wanted) as images:
            yield images
    elif storage:
        with tempfile.TemporaryFile(dir=storage) as file:  # nameless, so a kill leaves nothing
            yield DecodedImages(decoding, file, storage)
    else:
        yield DecodedImages(decoding)


def _load_intact_records(index: Path, images: DecodedImages) -> None:
    """Load the records up to the first that is damaged, or whose pixels are."""
    try:
        records = np.load(index)
        if records.dtype == IMAGE_RECORD and records.ndim == 1:
            images.records = records
            damaged = _compute_checksums(images) != records["checksum"]
            images.records = records[: damaged.argmax()] if damaged.any() else records
    except (OSError, ValueError, EOFError, MemoryError):
        images.records = np.zeros(0, IMAGE_RECORD)


def _compute_checksums(images: DecodedImages, first: int = 0) -> np.ndarray:
    """Return a CRC-32 of each image's record and pixels, from the image `first` on."""
    file, size = images.file, images.image_bytes
    assert file
    file.seek(first * size)
    as_bytes = images.records.view(np.uint8).reshape(-1, IMAGE_RECORD.itemsize)
    records = as_bytes[first:, : -IMAGE_RECORD["checksum"].itemsize]
    return np.array([zlib.crc32(file.read(size), zlib.crc32(row)) for row in records], np.uint32)


def _code_files() -> list[Path]:
    """Return the source files that decide a table: this package, and what it builds on."""
    others = [Path(inspect.getfile(used)) for used in (DataSettings, Population, digests_of)]
    return [*sorted(Path(__file__).parent.rglob("*.py")), *others]


def _code_digest() -> str:
    """Return a digest of the code that decodes, since other code may give other pixels."""
    code = hashlib.sha256(PIL.__version__.encode())
    for file in sorted(Path(__file__).parent.glob("*.py")):
        code.update(file.read_bytes())
    return code.hexdigest()[:16]
