"""Find out which format a data set has, and read it: `read_images(list_files(settings))`.

To add a format, write a module with the two functions of `Reader`, and list it in
`PACKED_READERS`. `idx.py` is a short example.
"""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.readers import cifar, folders, idx, npz, parquet
from pacssl.data.readers.labels.side_files import check_no_labels_beside
from pacssl.data.readers.listing import Listing, image_files, sort_as_walked, unpack_zip_files, walk
from pacssl.data.readers.named import KNOWN
from pacssl.data.safeguards import check_not_special
from pacssl.data.tables.vocabulary import TABLE_SUFFIXES
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list


class Reader(Protocol):
    """The functions that the module of each format has."""

    def find_files(self, listing: Listing) -> list[Path]:
        """Return the listed files that are of this format."""

    def read(self, listing: Listing) -> ImageTable:
        """Read those files, with the help of `assembly`, without decoding any image."""


PACKED_READERS: tuple[Reader, ...] = (idx, cifar, parquet, npz)
"""The formats that pack many images into a file. The first that finds its files reads the data.

If none does, `folders` reads the image files.
"""

_MAX_ILLUSTRATIONS = 9
"""Up to so many image files beside packed data are taken for illustrations of it."""
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".7z", ".rar")


def list_files(settings: DataSettings) -> Listing:
    """List the files of the data set that the settings `path` and `labels` point at."""
    try:
        listing = _add_images_named_in_parquet(_list_path(settings))
    except OSError as error:
        raise InputError(
            f"Cannot list {error.filename}: {error.strerror}. Check `path` and its permissions."
        ) from error
    return _add_labels_file(listing, settings.labels) if settings.labels else listing


def read_images(listing: Listing) -> ImageTable:
    """Read the names, labels and splits of the listed images. No image is decoded yet."""
    if not _is_zipped(listing):
        return _read_unzipped(listing)
    scratch = TemporaryDirectory(prefix="pacssl-")
    try:
        table = _read_unzipped(unpack_zip_files(listing, Path(scratch.name)))
    except InputError as error:
        scratch.cleanup()
        raise InputError(str(error).replace(scratch.name, str(listing.settings.path))) from error
    return replace(table, files=listing.files, scratch=scratch)


def _list_path(settings: DataSettings) -> Listing:
    path = Path(settings.path or "").expanduser().absolute()
    known = KNOWN.get(settings.name)
    if not settings.path or not path.exists():
        raise InputError(
            f"`path` of {settings.name} is {settings.path!r}, and there is no such file or "
            f"folder (looked for {path}). Correct it"
            + (", or remove it to use the standard copy." if known else ".")
        )
    check_not_special(path)
    if known and known.folder and (path / known.folder).is_dir():
        path /= known.folder  # a torchvision root, which may hold other data sets too

    root, labels_file = path.parent, None
    if path.is_dir():
        root, files = path, walk(path)
    elif path.suffix.lower() in TABLE_SUFFIXES and not settings.labels:
        files, labels_file = walk(root), path
    else:
        files = [path, *idx.find_labels_beside(path), *cifar.find_class_names_beside(path)]
    return Listing(root, files, settings, labels_file, known.classes if known else ())


def _add_images_named_in_parquet(listing: Listing) -> Listing:
    """Add the images that Parquet files name by their paths, since they may lie outside `path`."""
    tables = parquet.find_files(listing)
    if not tables or len(folders.find_files(listing)) > _MAX_ILLUSTRATIONS:
        return listing
    if any(map(parquet.holds_images, tables)):
        return listing
    images = [image for table in tables for image in parquet.find_named_images(table)]
    if not images and listing.files == tables:  # the table was moved along with its images
        images = image_files(listing.root)
    if not images:
        return listing
    files = sort_as_walked(Path(os.path.normpath(file)) for file in [*listing.files, *images])
    root = Path(os.path.commonpath([file.parent for file in files]))
    return replace(listing, root=root, files=files)


def _add_labels_file(listing: Listing, setting: str) -> Listing:
    """Look for the table in the working directory, then beside the images, then in a zip file."""
    path = Path(setting).expanduser()
    for file in (path.absolute(), listing.root / path):
        check_not_special(file)
        if file.is_file():
            return replace(listing, files=[*listing.files, file], labels_file=file)
    if listing.files_with_suffix(".zip") and not path.is_absolute():
        return replace(listing, labels_file=listing.root / path)
    raise InputError(
        f"`labels` of {listing.settings.name} is {setting!r}, and there is no such file, here or "
        f"in {listing.root}. Correct it or remove it."
    )


def _is_zipped(listing: Listing) -> bool:
    """Return whether the data is inside zip files, rather than beside them."""
    if not listing.files_with_suffix(".zip"):
        return False
    if any(reader.find_files(listing) for reader in PACKED_READERS):
        return False
    images = folders.find_files(listing)
    return len(images) <= _MAX_ILLUSTRATIONS and all(file.parent == listing.root for file in images)


def _read_unzipped(listing: Listing) -> ImageTable:
    reader = _choose_reader(listing)
    table = reader.read(listing)
    if reader in PACKED_READERS and not listing.settings.label_column:
        check_no_labels_beside(table, listing)
    used = set(table.files)
    unused = [listing.name(file) for file in listing.files if file not in used]
    if not unused:
        return table
    note = f"Did not use {format_count(len(unused), 'file')}: {format_list(unused)}."
    return replace(table, notes=[*table.notes, note])


def _choose_reader(listing: Listing) -> Reader:
    images = folders.find_files(listing)
    if len(images) <= _MAX_ILLUSTRATIONS and not listing.labels_file:
        for reader in PACKED_READERS:
            files = reader.find_files(listing)
            # Beside image files, a Parquet file without images is the table of their labels.
            if files and not (images and reader is parquet and not parquet.holds_images(files[0])):
                return reader
    if images:
        return folders
    packed = [file.name for file in listing.files if file.suffix.lower() in _ARCHIVE_SUFFIXES]
    remedy = f"Unpack {format_list(packed)} first." if packed else "Point `path` at one of these."
    raise InputError(
        f"Found no images in {listing.settings.path}: no image files, .npz, IDX files, CIFAR "
        f"batches or parquet. {remedy}"
    )
