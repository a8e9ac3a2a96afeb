"""IDX files, plain or gzipped, as MNIST and its relatives come."""

import gzip
import re
import struct
from collections.abc import Sequence
from functools import partial
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from pacssl.data.readers.arrays import StoredArray, array_part
from pacssl.data.readers.assembly import assemble
from pacssl.data.readers.listing import Listing, reading, require_one_folder
from pacssl.data.safeguards import check_count
from pacssl.data.source import Source, label_names, some, split_named_in
from pacssl.utils.errors import InputError

NAME = re.compile(r"(.*?)(images|labels)?[-._]?idx([134])(?:[-._]ubyte)?(?:\.gz)?", re.IGNORECASE)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def claim(listing: Listing) -> list[Path]:
    return [file for file in listing.files if NAME.fullmatch(file.name)]


def companions(file: Path) -> list[Path]:
    """The labels beside a file of images."""
    if not (role := _role(file)) or role[1] != "images":
        return []
    return [other for other in sorted(file.parent.iterdir()) if _role(other) == (role[0], "labels")]


def read(listing: Listing, classes: Sequence[str]) -> Source:
    # torchvision keeps each file both packed and unpacked; one is enough.
    found = {role: file for file in claim(listing) if (role := _role(file))}
    require_one_folder(file.parent for file in claim(listing))
    prefixes = [prefix for prefix, kind in found if kind == "images"]
    for prefix, _ in found:
        if prefix not in prefixes:
            raise InputError(
                f"{found[prefix, 'labels']} has no images. Put {prefix}images-idx3-ubyte beside it."
            )
    splits = [split_named_in(prefix) or "train" for prefix in prefixes]
    if len(set(splits)) < len(splits):
        names = [found[prefix, "images"].name for prefix in prefixes]
        raise InputError(f"Found several data sets: {some(names)}. Keep each in its own folder.")

    parts = []
    for prefix, split in zip(prefixes, splits, strict=True):
        labels = None
        if file := found.get((prefix, "labels")):
            labels = label_names((row.flat[0].item() for row in _array(file).rows()), classes, file)
        elif any(kind == "labels" for _, kind in found) and classes:
            raise InputError(f"Put {prefix}labels-idx1-ubyte beside {found[prefix, 'images']}.")
        parts.append(array_part(_array(found[prefix, "images"]), split, labels))
    origin = some([file.name for (_, kind), file in found.items() if kind == "labels"])
    return assemble("IDX", found.values(), parts, origin, classes, excluded=listing.excluded)


def _role(file: Path) -> tuple[str, str] | None:
    match = NAME.fullmatch(file.name)
    return (match[1], "labels" if match[3] == "1" else "images") if match else None


def _array(file: Path) -> StoredArray:
    with reading(file), _opened(file) as stream:
        zero, code, rank = struct.unpack(">HBB", stream.read(4))
        if zero or code not in TYPES or not rank:
            raise ValueError("it is not an IDX file")
        shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
    check_count(shape[0], file)
    opener = partial(_opened, file)
    return StoredArray(file, file.name, opener, 4 + 4 * rank, np.dtype(TYPES[code]), shape)


def _opened(file: Path) -> BufferedIOBase:
    with file.open("rb") as raw:  # by content: browsers unpack a download and keep its name
        packed = raw.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(file) if packed else file.open("rb")
