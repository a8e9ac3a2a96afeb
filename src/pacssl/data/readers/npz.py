"""NumPy archives, read without loading their images into memory."""

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from pacssl.data.readers.arrays import StoredArray, array_part
from pacssl.data.readers.assembly import assemble
from pacssl.data.readers.listing import Listing, reading, require_one_folder
from pacssl.data.readers.titles import NONE, called, no_such_column
from pacssl.data.source import (
    SPLIT_WORDS,
    Part,
    Source,
    as_text,
    label_names,
    some,
    split_named_in,
)
from pacssl.utils.errors import InputError

ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "arr0"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "arr1"), "labels"),
    **dict.fromkeys(("classes", "classnames", "labelnames", "targetnames"), "classes"),
}


def claim(listing: Listing) -> list[Path]:
    return [file for file in listing.files if file.suffix.lower() == ".npz"]


def read(listing: Listing, classes: Sequence[str]) -> Source:
    files = claim(listing)
    require_one_folder(file.parent for file in files)
    parts: list[Part] = []
    notes = []
    for file in files:
        keys = list(array_sizes(file))
        # `np.savez(file, a, b, c, d)` does not say which array is which.
        found = {} if "arr_2" in keys else {_role(key): key for key in keys}
        if not any(role == "images" for role, _ in found):
            raise InputError(
                f"{file} has no array of images, only: {some(keys)}. Save arrays called images "
                "and labels, or x_train, y_train, x_test and y_test."
            )
        extra = [key for key in keys if not _role(key)[0] or key not in found.values()]
        chosen = (listing.label_column, listing.group)
        if unused := [key for key in extra if not any(called(x, [_title(key)]) for x in chosen)]:
            notes.append(f"Did not use these arrays of {file.name}: {some(unused)}.")
        if key := found.get(("classes", None)):
            classes = label_names(read_array(file, key).tolist(), (), file) or ()
        for (role, split), key in found.items():
            if role == "images":
                beside = {_title(k): k for k in keys if k != key and _role(k)[1] in (split, None)}
                images, usual = _array(file, key), found.get(("labels", split))
                parts.append(_part(images, split, beside, usual, listing, classes))
                if images.shape[3:] and {2, 4} & {min(images.shape[1], images.shape[3])}:
                    notes.append(f"The last channel of {images.name} is taken for transparency.")
    if listing.label_column not in (None, NONE) and not any(part.labels for part in parts):
        raise no_such_column(str(listing.label_column), parts[0].columns, some(files))
    origin = f"the array {listing.label_column or 'of labels'} in {some([f.name for f in files])}"
    return assemble("npz", files, parts, origin, classes, notes, listing.excluded)


def _part(
    images: StoredArray,
    split: str | None,
    beside: dict[str, str],
    usual: str | None,
    listing: Listing,
    classes: Sequence[str],
) -> Part:
    """`beside` has the keys of the split's other arrays by title; `usual` is that of its labels."""
    file, key = images.file, usual
    if listing.label_column:
        key = beside.get(called(listing.label_column, beside) or "")
    labels = _labels(file, key, classes if key == usual else ())
    count, columns = images.shape[0], {}
    for title, other in beside.items():
        array = _array(file, other, checked=title == called(listing.group, beside))
        fits = array.shape in ((count,), (count, 1)) and not array.dtype.hasobject
        if fits and other != key and _role(other)[0] != "classes":
            columns[title] = list(map(as_text, read_array(file, other).ravel().tolist()))
    pool = split or split_named_in(file.stem) or "train"
    return replace(array_part(images, pool, labels), columns=columns)


def _role(key: str) -> tuple[str | None, str | None]:
    words = re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-zA-Z])(?=[A-Z][a-z])", "_", key).lower())
    rest = "".join(word for word in words if word not in SPLIT_WORDS)
    return ROLES.get(rest or "images"), split_named_in(" ".join(words))


def _title(key: str) -> str:
    return "_".join(word for word in key.split("_") if word.lower() not in SPLIT_WORDS)


def _labels(file: Path, key: str | None, classes: Sequence[str]) -> list[str] | None:
    if key is None:
        return None
    values = np.atleast_1d(read_array(file, key))
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.ndim != 1:
        raise InputError(
            f"The array {key} of {file} has shape {values.shape}, so an image may have several "
            f"labels or none. Give each image one label, or set `label_column: {NONE}`."
        )
    return label_names(values.tolist(), classes, f"The array {key} of {file}")


def array_sizes(file: Path) -> dict[str, int]:
    """The bytes that each array takes with its header, by its key."""
    with reading(file), zipfile.ZipFile(file) as archive:
        members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
        return {member.filename[:-4]: member.file_size for member in members}


def read_array(file: Path, key: str) -> np.ndarray:
    """The whole array, once its header has been checked."""
    _array(file, key)
    with reading(file), _member(file, key) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _array(file: Path, key: str, checked: bool = True) -> StoredArray:
    with reading(file), _member(file, key) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        offset = stream.tell()
    if checked and dtype.hasobject:
        raise InputError(
            f"The array {key} of {file} holds Python objects, and loading those can run code. "
            "Save it as an array of numbers, or of text with `.astype(str)`."
        )
    claimed, held = math.prod(shape) * max(dtype.itemsize, 1), array_sizes(file)[key] - offset
    if not dtype.hasobject and (claimed > held or min(shape, default=0) < 0):
        raise InputError(
            f"Cannot read {file}: the header of {key} claims the shape {shape}, or {claimed:,} "
            f"bytes, and the array has {held:,}. Replace it with an intact copy, or save it again."
        )
    opener = partial(_member, file, key)
    return StoredArray(file, f"{file.name}:{key}", opener, offset, dtype, shape or (1,), fortran)


@contextmanager
def _member(file: Path, key: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(file) as archive, archive.open(f"{key}.npy") as stream:
        yield stream
