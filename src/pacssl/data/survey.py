"""A quick look at a data set, to plan a study before any image is decoded."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pacssl.data import named
from pacssl.data.decode import Shape
from pacssl.data.groups import given_test, named_groups
from pacssl.data.locate import list_files, read_source
from pacssl.data.readers.listing import Listing
from pacssl.data.shape import choose_shape
from pacssl.data.splits import cut, split_sizes
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings
from pacssl.storage import read_record, write_record


@dataclass(frozen=True)
class Survey:
    sizes: dict[str, int]
    """Images in each split, before copies are joined and unreadable images left out."""
    units: dict[str, int]
    """Likewise the named groups; without any, the images."""
    classes: list[str]
    shape: Shape
    checksum: str
    """Of the source's content: the same after a copy or a touch."""


def survey(settings: DataSettings, downloads: Path) -> Survey:
    if settings.path is None:
        known = named.lookup(settings)
        if settings.group or settings.group_pattern:
            raise InputError(
                f"{settings.name} has no columns or file names to take groups from. Remove `group` "
                "and `group_pattern`, or set `path` to a copy that has them."
            )
        side, _, channels = known.shape
        shape = (settings.size or side, settings.size or side, settings.channels or channels)
        sizes = split_sizes(known.train, known.test, settings)
        return Survey(sizes, sizes, list(known.classes), shape, _digest(settings.name))

    listing = list_files(settings)
    stamp = _stamp(listing)
    key = _digest([str(listing.root.resolve()), settings.model_dump(exclude_unset=True)])
    cache = downloads / ".surveys" / f"{key[:16]}.json"
    with suppress(InputError, KeyError, TypeError):
        record = read_record(cache, "survey")
        if record["stamp"] == stamp:
            return Survey(**record["survey"] | {"shape": tuple(record["survey"]["shape"])})
    result = _look(listing, settings)
    with suppress(InputError, OSError):  # without the cache, the next look is only slower
        write_record(cache, "survey", {"stamp": stamp, "survey": asdict(result)})
    return result


def _look(listing: Listing, settings: DataSettings) -> Survey:
    source = read_source(listing, settings)
    groups = named_groups(source, settings)
    shape = choose_shape(source, settings)
    try:
        splits = cut(groups, given_test(source, groups), settings)
    except InputError as error:
        raise InputError(" ".join([str(error), *source.notes])) from error
    checksum = hashlib.sha256()
    for file in source.files:
        checksum.update(listing.name(file).encode() + b"\0")
        with suppress(OSError), file.open("rb") as content:  # `prepare` lists the unreadable
            checksum.update(hashlib.file_digest(content, "sha256").digest())
    return Survey(splits.sizes, splits.units, source.classes, shape, checksum.hexdigest())


def _stamp(listing: Listing) -> str:
    """Changes whenever a file may have, or the code that reads it."""
    stamp = hashlib.sha256()
    for file in [*listing.files, *sorted(Path(__file__).parent.rglob("*.py"))]:
        stamp.update(os.fsencode(file))
        with suppress(OSError):
            status = file.stat()
            stamp.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0".encode())
    return stamp.hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
