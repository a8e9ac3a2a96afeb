"""Find out what `path` holds, and hand it to the reader of that format."""

from dataclasses import replace
from pathlib import Path

from pacssl.data.named import KNOWN
from pacssl.data.readers import cifar, folders, idx, npz, parquet
from pacssl.data.readers.labelling import TABLE_SUFFIXES
from pacssl.data.readers.listing import Listing, walk
from pacssl.data.source import Source, counted, some
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

PACKED = (idx, cifar, parquet, npz)
ILLUSTRATIONS = 9
"""Up to this many image files beside packed data are taken to illustrate it."""
ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".7z", ".rar")


def list_files(settings: DataSettings) -> Listing:
    path = Path(settings.path or "").expanduser().absolute()
    known = KNOWN.get(settings.name)
    try:
        if not settings.path or not path.exists():
            raise InputError(
                f"`path` of {settings.name} is {settings.path!r}, and there is no such file or "
                f"folder (looked for {path}). Correct it"
                + (", or remove it to use the standard copy." if known else ".")
            )
        if known and known.folder and (path / known.folder).is_dir():
            path /= known.folder  # a torchvision root, which may hold other data sets too
        if path.is_dir():
            listing = Listing(path, walk(path))
        elif path.suffix.lower() in TABLE_SUFFIXES and not settings.labels:
            listing = Listing(path.parent, walk(path.parent), labels=path)
        else:
            listing = Listing(path.parent, [path, *idx.companions(path), *cifar.companions(path)])
    except OSError as error:
        raise InputError(
            f"Cannot list {error.filename}: {error.strerror}. Check `path` and its permissions."
        ) from error
    if not settings.labels:
        return listing
    labels = Path(settings.labels).expanduser()
    for file in (labels.absolute(), listing.root / labels):
        if file.is_file():
            return Listing(listing.root, [*listing.files, file], labels=file)
    raise InputError(
        f"`labels` of {settings.name} is {settings.labels!r}, and there is no such file, here or "
        f"in {listing.root}. Correct it or remove it."
    )


def read_source(listing: Listing, settings: DataSettings) -> Source:
    classes = KNOWN[settings.name].classes if settings.name in KNOWN else ()
    listing = replace(listing, label_column=settings.label_column, group=settings.group)
    images = folders.claim(listing)
    if len(images) <= ILLUSTRATIONS and not listing.labels:
        for reader in PACKED:
            if reader.claim(listing):
                return _noting_the_rest(reader.read(listing, classes), listing)
    if images:
        return _noting_the_rest(folders.read(listing, classes), listing)
    archives = [file.name for file in listing.files if file.suffix.lower() in ARCHIVES]
    remedy = f"Unpack {some(archives)} first." if archives else "Point `path` at one of these."
    raise InputError(
        f"Found no images in {settings.path}: no image files, .npz, IDX files, CIFAR batches or "
        f"parquet. {remedy}"
    )


def _noting_the_rest(source: Source, listing: Listing) -> Source:
    used = set(source.files)
    rest = [listing.name(file) for file in listing.files if file not in used]
    if not rest:
        return source
    note = f"Did not use {counted(len(rest), 'file')}: {some(rest)}."
    return replace(source, notes=[*source.notes, note])
