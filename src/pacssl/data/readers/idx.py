"""The reader of IDX files, plain or gzipped, in which MNIST and its relatives come."""

import gzip
import re
import struct
from functools import partial
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from pacssl.data.image_table import ImageTable
from pacssl.data.readers.assembly import StoredArray, join_parts, name_labels
from pacssl.data.readers.listing import Listing
from pacssl.data.safeguards import check_count, report_unreadable
from pacssl.data.tables.vocabulary import split_named_in
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

_NAME = re.compile(
    r"(?P<prefix>.*?)(images|labels)?[-._]?idx(?P<rank>[134])([-._]ubyte)?(\.gz)?", re.IGNORECASE
)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def find_files(listing: Listing) -> list[Path]:
    """Return the listed files with a name like `train-images-idx3-ubyte.gz`."""
    return [file for file in listing.files if _NAME.fullmatch(file.name)]


def read(listing: Listing, files: list[Path]) -> ImageTable:
    """Read a file of images for each split, and the file of labels that has the same prefix."""
    # torchvision keeps each file both packed and unpacked, and one of the two is enough.
    by_role = {role: file for file in files if (role := _role(file))}
    image_files = {prefix: file for (prefix, kind), file in by_role.items() if kind == "images"}
    label_files = {prefix: file for (prefix, kind), file in by_role.items() if kind == "labels"}
    for prefix, file in label_files.items():
        if prefix not in image_files:
            raise InputError(f"{file} has no images. Put {prefix}images-idx3-ubyte beside it.")
    splits = {prefix: split_named_in(prefix) or "train" for prefix in image_files}
    if len(set(splits.values())) < len(splits):
        names = format_list([file.name for file in image_files.values()])
        raise InputError(f"Found several data sets: {names}. Keep each in its own folder.")

    parts = []
    for prefix, image_file in image_files.items():
        labels = None
        if label_file := label_files.get(prefix):
            values = [row.flat[0].item() for row in _read_header(label_file).rows()]
            labels = name_labels(
                values, listing.class_names, label_file, listing.settings.named_labels
            )
        elif label_files and listing.class_names:
            raise InputError(f"Put {prefix}labels-idx1-ubyte beside {image_file}.")
        parts.append(_read_header(image_file).as_part(splits[prefix], labels))
    labels_from = format_list([file.name for file in label_files.values()])
    return join_parts(parts, listing, "IDX", by_role.values(), labels_from)


def find_labels_beside(file: Path) -> list[Path]:
    """Return the files of labels that belong to this file, if it is an IDX file of images."""
    role = _role(file)
    if not role or role[1] != "images":
        return []
    return [other for other in sorted(file.parent.iterdir()) if _role(other) == (role[0], "labels")]


def _role(file: Path) -> tuple[str, str] | None:
    """Return an IDX file's prefix, such as `train-`, and whether it holds `images` or `labels`."""
    match = _NAME.fullmatch(file.name)
    return (match["prefix"], "labels" if match["rank"] == "1" else "images") if match else None


def _read_header(file: Path) -> StoredArray:
    with report_unreadable(file), _open(file) as stream:
        zero, type_code, rank = struct.unpack(">HBB", stream.read(4))
        if zero or type_code not in _DTYPES or not rank:
            raise ValueError("it is not an IDX file")
        shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
    check_count(shape[0], file)
    header_size, dtype = 4 + 4 * rank, np.dtype(_DTYPES[type_code])
    return StoredArray(file, file.name, partial(_open, file), header_size, dtype, shape)


def _open(file: Path) -> BufferedIOBase:
    """Recognise gzip by the content, since browsers unpack a download and keep its name."""
    with file.open("rb") as raw:
        is_gzipped = raw.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(file) if is_gzipped else file.open("rb")
