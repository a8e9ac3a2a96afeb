"""What planning needs to know of a data set, and every reason to refuse it, before any job."""

import hashlib
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from pacssl.config.data_settings import DataSettings
from pacssl.data import named
from pacssl.data.decoding import Shape
from pacssl.data.draft import KeptDraft, draft_of
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.readers.listing import Listing
from pacssl.data.shape import choose_decoding
from pacssl.data.source import Source
from pacssl.data.splits import MAYBE_SEEN, check_sizes, long_tail, shuffled_sizes
from pacssl.utils.errors import InputError


@dataclass(frozen=True)
class Survey:
    sizes: dict[str, int]
    """Images in each split. For a named data set, an estimate: it is not decoded to plan."""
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
    kept = KeptDraft(listing, settings, downloads)
    if summary := kept.summary():
        return TypeAdapter(Survey).validate_python(summary)
    source = read_source(listing, settings)
    checksum = _checksum(listing, source)
    if settings.benchmark:
        pools = source.count("train"), source.count("test")
        shape = choose_decoding(source, settings).shape
        result, draft = _by_count(*pools, source.classes, shape, checksum, settings), None
    else:
        # Imported late, since most planning finds its answer kept.
        from pacssl.data.collection import collect
        from pacssl.data.scan_cache import cached

        with collect(source, settings, partial(cached, downloads, settings.path)) as found:
            draft = draft_of(found)
        stated = draft.manifest.model_dump(include={key.name for key in fields(Survey)})
        result = replace(Survey(**stated), checksum=checksum, distinct=found.distinct)
    kept.write(asdict(result), draft)
    return result


def _checksum(listing: Listing, source: Source) -> str:
    checksum = hashlib.sha256()
    for file in source.files:
        checksum.update(os.fsencode(listing.name(file)) + b"\0")
        with suppress(OSError), file.open("rb") as content:  # decoding lists the unreadable
            checksum.update(hashlib.file_digest(content, "sha256").digest())
    return checksum.hexdigest()


def _by_count(
    train: int, test: int, classes: list[str], shape: Shape, checksum: str, settings: DataSettings
) -> Survey:
    if settings.maybe_seen(has_splits=True):
        raise InputError(MAYBE_SEEN)
    share, kept = settings.shares()[0], long_tail(len(classes), settings).mean()
    sizes = shuffled_sizes(train, test, settings, share)
    sizes = {split: round(kept * size) for split, size in sizes.items()}
    check_sizes(sizes, settings)
    return Survey(sizes, sizes, classes, shape, checksum, share, train + test)
