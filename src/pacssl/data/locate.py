"""Find out what `path` holds, and hand it to the reader of that format."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pacssl.config.data_settings import DataSettings
from pacssl.data.headers import with_headers
from pacssl.data.named import KNOWN
from pacssl.data.readers import archives, cifar, folders, idx, npz, parquet
from pacssl.data.readers.listing import (
    TABLE_SUFFIXES,
    Listing,
    in_walking_order,
    refuse_special,
    walk,
)
from pacssl.data.readers.side_files import refuse_labels_beside
from pacssl.data.readers.titles import NONE, no_such_column
from pacssl.data.source import Source, counted, some
from pacssl.utils.errors import InputError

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
        refuse_special(path)
        if known and known.folder and (path / known.folder).is_dir():
            path /= known.folder  # a torchvision root, which may hold other data sets too
        if path.is_dir():
            listing = Listing(path, walk(path))
        elif path.suffix.lower() in TABLE_SUFFIXES and not settings.labels:
            listing = Listing(path.parent, walk(path.parent), labels=path)
        else:
            listing = Listing(path.parent, [path, *idx.companions(path), *cifar.companions(path)])
        listing = _following_paths(listing)
    except OSError as error:
        raise InputError(
            f"Cannot list {error.filename}: {error.strerror}. Check `path` and its permissions."
        ) from error
    if not settings.labels:
        return listing
    labels = Path(settings.labels).expanduser()
    for file in (labels.absolute(), listing.root / labels):
        refuse_special(file)
        if file.is_file():
            return Listing(listing.root, [*listing.files, file], labels=file)
    if archives.claim(listing) and not labels.is_absolute():  # it may be inside
        return replace(listing, labels=listing.root / labels)
    raise InputError(
        f"`labels` of {settings.name} is {settings.labels!r}, and there is no such file, here or "
        f"in {listing.root}. Correct it or remove it."
    )


def read_source(listing: Listing, settings: DataSettings) -> Source:
    listing = replace(
        listing,
        label_column=settings.label_column,
        group=settings.group,
        group_pattern=settings.group_pattern,
        excluded=tuple(settings.exclude_labels),
        kept=tuple(settings.keep_labels),
    )
    if not _zipped(listing):
        return _with_headers(listing, settings)
    scratch = TemporaryDirectory(prefix="pacssl-")
    try:
        source = _with_headers(archives.unpacked(listing, Path(scratch.name)), settings)
    except InputError as error:
        scratch.cleanup()
        raise InputError(str(error).replace(scratch.name, str(settings.path))) from error
    return replace(source, files=listing.files, scratch=scratch)


def _zipped(listing: Listing) -> bool:
    """Whether the data is in zip files, and not beside them."""
    if not archives.claim(listing) or any(reader.claim(listing) for reader in PACKED):
        return False
    images = folders.claim(listing)
    return len(images) <= ILLUSTRATIONS and all(image.parent == listing.root for image in images)


def _following_paths(listing: Listing) -> Listing:
    """A parquet file without images is a table, and the files that it names may lie elsewhere."""
    tables = parquet.claim(listing)
    if not tables or len(folders.claim(listing)) > ILLUSTRATIONS:
        return listing
    if any(map(parquet.holds_images, tables)):
        return listing
    images = [image for table in tables for image in parquet.named_images(table)]
    if not images and listing.files == tables:  # moved, along with its images
        images = folders.claim(Listing(listing.root, walk(listing.root)))
    if not images:
        return listing
    files = in_walking_order(Path(os.path.normpath(file)) for file in [*listing.files, *images])
    return replace(listing, root=Path(os.path.commonpath([f.parent for f in files])), files=files)


def _read(listing: Listing, settings: DataSettings) -> Source:
    classes = KNOWN[settings.name].classes if settings.name in KNOWN else ()
    images = folders.claim(listing)
    if len(images) <= ILLUSTRATIONS and not listing.labels:
        for reader in PACKED:
            files = reader.claim(listing)
            if not files or (images and reader is parquet and not parquet.holds_images(files[0])):
                continue
            source = reader.read(listing, classes)
            if not settings.label_column:
                refuse_labels_beside(source, listing)
            elif reader in (idx, cifar) and (source.classes or settings.label_column != NONE):
                raise no_such_column(settings.label_column, [], some(files))
            return source
    if images:
        return folders.read(listing, classes)
    others = [file.name for file in listing.files if file.suffix.lower() in ARCHIVES]
    remedy = f"Unpack {some(others)} first." if others else "Point `path` at one of these."
    raise InputError(
        f"Found no images in {settings.path}: no image files, .npz, IDX files, CIFAR batches or "
        f"parquet. {remedy}"
    )


def _with_headers(listing: Listing, settings: DataSettings) -> Source:
    source = with_headers(_read(listing, settings), settings)
    used = set(source.files)
    if rest := [listing.name(file) for file in listing.files if file not in used]:
        source.notes.append(f"Did not use {counted(len(rest), 'file')}: {some(rest)}.")
    return source
