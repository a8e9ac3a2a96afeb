"""Find out which format a data set has, and read it: `read_images(list_files(settings))`.

To add a format, write a module like `idx.py`, and list it in `PACKED_READERS`. It needs two
functions: `find_files(listing)` returns the listed files that are of the format, and
`read(listing, files)` returns their `ImageTable`, without decoding any image.
"""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.readers import cifar, folders, idx, npz, parquet
from pacssl.data.readers.listing import Listing, image_files, sort_as_walked, unpack_zip_files, walk
from pacssl.data.readers.named import KNOWN
from pacssl.data.safeguards import check_not_special
from pacssl.data.tables.vocabulary import (
    NO_COLUMN,
    TABLE_SUFFIXES,
    split_named_in,
    unknown_label_column,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

PACKED_READERS = (idx, cifar, parquet, npz)
"""The formats that pack many images into a file. If none finds its files, `folders` reads."""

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
    if not tables or len(listing.images) > _MAX_ILLUSTRATIONS:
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
    images = listing.images
    return len(images) <= _MAX_ILLUSTRATIONS and all(file.parent == listing.root for file in images)


def _read_unzipped(listing: Listing) -> ImageTable:
    table = _read_any_format(listing)
    used = set(table.files)
    if unused := [listing.name(file) for file in listing.files if file not in used]:
        count = format_count(len(unused), "file")
        table.notes.append(f"Did not use {count}: {format_list(unused)}.")
    return table


def _read_any_format(listing: Listing) -> ImageTable:
    images = listing.images
    if len(images) <= _MAX_ILLUSTRATIONS and not listing.labels_file:
        for reader in PACKED_READERS:
            files = reader.find_files(listing)
            # Beside image files, a Parquet file without images is the table of their labels.
            if files and not (images and reader is parquet and not parquet.holds_images(files[0])):
                return _read_packed(reader, listing, files)
    if images:
        return folders.read(listing)
    packed = [file.name for file in listing.files if file.suffix.lower() in _ARCHIVE_SUFFIXES]
    remedy = f"Unpack {format_list(packed)} first." if packed else "Point `path` at one of these."
    raise InputError(
        f"Found no images in {listing.settings.path}: no image files, .npz, IDX files, CIFAR "
        f"batches or parquet. {remedy}"
    )


def _read_packed(reader: ModuleType, listing: Listing, files: list[Path]) -> ImageTable:
    parents = {file.parent for file in files}
    if reader is parquet:  # its shards may lie in a folder for each split
        parents = {folder.parent if split_named_in(folder.name) else folder for folder in parents}
    if len(parents) > 1:
        names = format_list(sorted(parents))
        raise InputError(f"Found several data sets: {names}. Point `path` at one.")
    table = reader.read(listing, files)
    wanted = listing.settings.label_column
    if wanted and reader in (idx, cifar) and (table.classes or wanted != NO_COLUMN):
        raise unknown_label_column(wanted, [], format_list(files))  # these have no columns
    if not wanted and not table.classes:
        folders.check_no_labels_beside(table, listing)
    return table
