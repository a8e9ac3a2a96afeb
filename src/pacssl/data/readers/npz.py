"""The reader of NumPy's .npz files, which does not load their images into memory."""

import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pacssl.data.image_table import ImageTable
from pacssl.data.readers.assembly import Part, StoredArray, join_parts, name_labels
from pacssl.data.readers.listing import Listing
from pacssl.data.safeguards import report_unreadable
from pacssl.data.tables.vocabulary import (
    NO_COLUMN,
    SPLIT_WORDS,
    cell_text,
    find_title,
    label_text,
    means_unlabelled,
    split_named_in,
    unknown_label_column,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

_CONTENTS = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "arr0"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "arr1"), "labels"),
    **dict.fromkeys(("classes", "classnames", "labelnames", "targetnames"), "classes"),
}
"""What an array holds, by its key without separators and without the name of a split."""

_UNLABELLED = "unlabelled"  # stands in for the split of further training images, which lack labels


class _Role(NamedTuple):
    """What an array's key says about it: `y_train` holds the `labels` of the split `train`."""

    content: str | None
    split: str | None


def find_files(listing: Listing) -> list[Path]:
    """Return the listed .npz files."""
    return listing.files_with_suffix(".npz")


def read(listing: Listing, files: list[Path]) -> ImageTable:
    """Read each array of images, with the labels and the other arrays of the same split."""
    wanted = listing.settings.label_column
    parts, notes = [], []
    for file in files:
        keys = list(array_sizes(file))
        by_role = {_role(key): key for key in keys}
        image_keys = [key for role, key in by_role.items() if role.content == "images"]
        # `np.savez(file, a, b, c, d)` does not say which array is which.
        if not image_keys or "arr_2" in keys:
            raise InputError(
                f"{file} has no array of images, only: {format_list(keys)}. Save arrays called "
                "images and labels, or x_train, y_train, x_test and y_test."
            )
        used = {key for role, key in by_role.items() if role.content}
        for named in (wanted, listing.settings.group):
            used |= {key for key in keys if find_title(named, [_title(key)])}
        if unused := [key for key in keys if key not in used]:
            notes.append(f"Did not use these arrays of {file.name}: {format_list(unused)}.")
        if key := by_role.get(_Role("classes", None)):
            class_names = list(map(label_text, read_array(file, key).tolist()))
            listing = replace(listing, class_names=class_names)
        for key in image_keys:
            images = _read_header(file, key)
            usual_labels = by_role.get(_Role("labels", _role(key).split))
            parts.append(_read_part(images, key, usual_labels, listing))
            if len(images.shape) > 3 and min(images.shape[1], images.shape[3]) in (2, 4):
                notes.append(f"The last channel of {images.name} is taken for transparency.")

    if wanted not in (None, NO_COLUMN) and not any(part.labels for part in parts):
        raise unknown_label_column(str(wanted), parts[0].columns, format_list(files))
    file_names = format_list([file.name for file in files])
    labels_from = f"the array {wanted or 'of labels'} in {file_names}"
    return join_parts(parts, listing, "npz", files, labels_from, notes)


def array_sizes(file: Path) -> dict[str, int]:
    """Return, by key, the bytes that each array of an .npz file takes with its header."""
    with report_unreadable(file), zipfile.ZipFile(file) as archive:
        members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
        return {member.filename.removesuffix(".npy"): member.file_size for member in members}


def read_array(file: Path, key: str) -> np.ndarray:
    """Load one array of an .npz file, after checking that its header is safe to follow."""
    _read_header(file, key)
    with report_unreadable(file), _open_array(file, key) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _role(key: str) -> _Role:
    separated = re.sub("(?<=[a-zA-Z])(?=[A-Z][a-z])", "_", key)  # as in `xTrain`
    words = re.findall("[a-z]+|[0-9]+", separated.lower())
    if any(map(means_unlabelled, words)):  # as in `x_unlabelled`
        rest = "".join(word for word in words if not means_unlabelled(word))
        return _Role(_CONTENTS.get(rest or "images"), _UNLABELLED)
    rest = "".join(word for word in words if word not in SPLIT_WORDS)
    return _Role(_CONTENTS.get(rest or "images"), split_named_in(" ".join(words)))


def _title(key: str) -> str:
    """Return the title by which settings name an array: `patient` for `patient_train`."""
    words = (word for word in key.split("_") if not means_unlabelled(word))
    return "_".join(word for word in words if word.lower() not in SPLIT_WORDS)


def _read_part(
    images: StoredArray, images_key: str, usual_labels_key: str | None, listing: Listing
) -> Part:
    """Read the images' labels, and make a column of each other array with a value for each."""
    file, count, split = images.file, images.shape[0], _role(images_key).split
    settings = listing.settings
    sources = (split,) if split == _UNLABELLED else (split, None)
    keys_by_title = {
        _title(key): key
        for key in array_sizes(file)
        if key != images_key and _role(key).split in sources
    }
    labels_key = usual_labels_key
    if settings.label_column:
        labels_key = keys_by_title.get(find_title(settings.label_column, keys_by_title) or "")
    # The names of the classes belong to the usual labels, and to no other array.
    class_names = listing.class_names if labels_key == usual_labels_key else ()
    labels = None
    if labels_key is not None:
        where = f"The array {labels_key} of {file}"
        values = _read_labels(file, labels_key)
        labels = name_labels(values, class_names, where, settings.named_labels)

    columns = {}
    group_title = find_title(settings.group, keys_by_title)
    for title, key in keys_by_title.items():
        array = _read_header(file, key, allow_objects=title != group_title)
        fits = array.shape in ((count,), (count, 1)) and not array.dtype.hasobject
        if fits and key != labels_key and _role(key).content != "classes":
            columns[title] = list(map(cell_text, read_array(file, key).ravel().tolist()))
    split = split if split != _UNLABELLED else None
    part = images.as_part(split or split_named_in(file.stem) or "train", labels)
    return replace(part, columns=columns)


def _read_labels(file: Path, key: str) -> list[object]:
    """Read labels from a vector, a single column or one-hot rows."""
    values = np.atleast_1d(read_array(file, key))
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.ndim != 1:
        raise InputError(
            f"The array {key} of {file} has shape {values.shape}, so an image may have several "
            f"labels or none. Give each image one label, or set `label_column: {NO_COLUMN}`."
        )
    return values.tolist()


def _read_header(file: Path, key: str, allow_objects: bool = False) -> StoredArray:
    """Read an array's header. Refuse Python objects, and a shape that the bytes cannot fill."""
    with report_unreadable(file), _open_array(file, key) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
        header_size = stream.tell()
    if dtype.hasobject and not allow_objects:
        raise InputError(
            f"The array {key} of {file} holds Python objects, and loading those can run code. "
            "Save it as an array of numbers, or of text with `.astype(str)`."
        )
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    stored = array_sizes(file)[key] - header_size
    if not dtype.hasobject and (claimed > stored or min(shape, default=0) < 0):
        raise InputError(
            f"Cannot read {file}: the header of {key} claims the shape {shape}, or {claimed:,} "
            f"bytes, and the array has {stored:,}. Replace it with an intact copy, or save it "
            "again."
        )
    name, opener = f"{file.name}:{key}", partial(_open_array, file, key)
    return StoredArray(file, name, opener, header_size, dtype, shape or (1,), fortran_order)


@contextmanager
def _open_array(file: Path, key: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(file) as archive, archive.open(f"{key}.npy") as stream:
        yield stream
