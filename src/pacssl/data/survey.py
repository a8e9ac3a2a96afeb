"""What planning needs to know of a data set, and every reason to refuse it, before any job."""

import hashlib
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from pacssl.data import named
from pacssl.data.collection import collect
from pacssl.data.decode import Shape
from pacssl.data.locate import list_files, read_source
from pacssl.data.readers.listing import Listing
from pacssl.data.scan_cache import cached
from pacssl.data.shape import choose_decoding
from pacssl.data.splits import check_sizes, shuffled_sizes
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.storage import digest, read_record, write_record


@dataclass(frozen=True)
class Survey:
    sizes: dict[str, int]
    """Images in each split. For a named data set, before its exact copies are dropped."""
    units: dict[str, int]
    classes: list[str]
    """Those of the prior split."""
    shape: Shape
    checksum: str
    """Of the source's content: the same after a copy or a touch."""
    prior_fraction: float = 0.8
    distinct: int = 0
    """Images that are no copy of another."""
    notes: list[str] = field(default_factory=list)


def survey(settings: DataSettings, downloads: Path) -> Survey:
    if settings.path is None:
        known = named.lookup(settings)
        if settings.grouped_by:
            raise InputError(
                f"{settings.name} has no columns or file names to take groups from. Remove `group` "
                "and `group_pattern`, or set `path` to a copy that has them."
            )
        side, _, channels = known.shape
        shape = (settings.size or side, settings.size or side, settings.channels or channels)
        checksum = hashlib.sha256(f'"{settings.name}"'.encode()).hexdigest()
        return _by_count(known.train, known.test, list(known.classes), shape, checksum, settings)

    listing = list_files(settings)
    stamp = _stamp(listing)
    labels = listing.labels and str(listing.labels)
    asked = settings.model_dump(mode="json", exclude={"path", "labels", "title"})
    cache = downloads / ".surveys" / f"{digest([str(listing.root.resolve()), labels, asked])}.json"
    with suppress(InputError, KeyError, TypeError):
        record = read_record(cache, "survey")
        if record["stamp"] == stamp:
            return Survey(**record["survey"] | {"shape": tuple(record["survey"]["shape"])})
    result = _look(listing, settings, downloads)
    with suppress(InputError, OSError, UnicodeError):  # the next look is then only slower
        write_record(cache, "survey", {"stamp": stamp, "survey": asdict(result)})
    return result


def _look(listing: Listing, settings: DataSettings, downloads: Path) -> Survey:
    source, content = read_source(listing, settings), hashlib.sha256()
    for file in source.files:
        content.update(listing.name(file).encode() + b"\0")
        with suppress(OSError), file.open("rb") as opened:  # decoding lists the unreadable
            content.update(hashlib.file_digest(opened, "sha256").digest())
    checksum = content.hexdigest()
    if settings.benchmark:
        pools, shape = map(source.count, ("train", "test")), choose_decoding(source, settings).shape
        return _by_count(next(pools), next(pools), source.classes, shape, checksum, settings)
    with collect(source, settings, partial(cached, downloads, settings.path or "")) as found:
        found.check()
    cut = found.division.cut
    return Survey(
        sizes=cut.sizes,
        units=cut.units,
        classes=found.classes,
        shape=found.scan.decoded.decoding.shape,
        checksum=checksum,
        prior_fraction=cut.prior_fraction,
        distinct=found.distinct,
        notes=found.notes,
    )


def _by_count(
    train: int, test: int, classes: list[str], shape: Shape, checksum: str, settings: DataSettings
) -> Survey:
    share = settings.shares()[0]
    sizes = shuffled_sizes(train, test, settings, share)
    check_sizes(sizes, settings)
    return Survey(sizes, sizes, classes, shape, checksum, share, train + test)


def _stamp(listing: Listing) -> str:
    """Changes whenever a file may have, or the code that reads it."""
    stamp = hashlib.sha256()
    for file in [*listing.files, *sorted(Path(__file__).parent.rglob("*.py"))]:
        stamp.update(os.fsencode(file))
        with suppress(OSError):
            status = file.stat()
            stamp.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0".encode())
    return stamp.hexdigest()
