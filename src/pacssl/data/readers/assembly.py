"""Build a data set's `ImageTable` from its parts, in the same way for every format.

A reader calls `make_part` or `make_array_part` for each set of images that lie in one split, and
then `join_parts`. That excludes labels, numbers the classes and puts the test images last.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from pacssl.data.decoding import Picture, Shape, channels_last, is_sixteen_bit
from pacssl.data.image_table import GIVEN, TRAIN, ImageTable
from pacssl.data.readers.listing import Listing
from pacssl.data.safeguards import check_count, check_pixels, report_unreadable
from pacssl.data.tables.vocabulary import (
    NO_COLUMN,
    NO_LABEL,
    label_text,
    means_unlabelled,
    unknown_label_column,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list


class UnknownLabelsError(InputError):
    """`exclude_labels` names labels that no image has. They are listed in `labels`."""

    def __init__(self, message: str, labels: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.labels = list(labels)


def make_part(
    split: str,
    names: list[str],
    pictures: Callable[[], Iterable[Picture]],
    labels: Sequence[str] | None,
    columns: Mapping[str, Sequence[str]] | None = None,
    shape: Shape | None = None,
) -> ImageTable:
    """Make a table of images that lie in one split.

    Args:
        split: `train`, `val` or `test`.
        names: What messages call each image.
        pictures: Yields each image as a path, as encoded bytes or as an array.
        labels: Each image's class by name, or None if the images have no labels.
        columns: Whatever else is known of each image, by title.
        shape: The shape that all the images have, if they are arrays.
    """
    classes = list(dict.fromkeys(labels or ()))
    return ImageTable(
        names=names,
        pictures=pictures,
        labels=_number_labels(labels or (), classes, len(names)),
        classes=classes,
        given_splits=np.full(len(names), GIVEN[split]),
        shapes=np.full((len(names), 3), shape or 0),
        columns=columns or {},
        names_are_paths=shape is None,
    )


def join_parts(
    parts: Iterable[ImageTable],
    *,
    format: str,
    files: Iterable[Path],
    labels_from: str,
    excluded: Sequence[str] = (),
    class_order: Sequence[str] = (),
    notes: Iterable[str] = (),
) -> ImageTable:
    """Join the parts that `make_part` made into the table of a data set.

    Args:
        parts: They keep their order, except that those of the last split go to the end.
        format: The format's name, for the user.
        files: Every file on which the content depends.
        labels_from: Where the labels come from, in words.
        excluded: The labels whose images are left out.
        class_order: The format's own order of classes. Other classes follow, sorted.
        notes: Sentences for the user, to which more may be added.
    """
    parts, notes = list(parts), list(notes)
    excluded_counts = _count_excluded(parts, excluded)
    if excluded_counts:
        counts = ", ".join(f"{label} ({count:,})" for label, count in excluded_counts.items())
        notes.append(f"Left out by label: {counts}.")
        parts = [_without_labels(part, excluded) for part in parts]
    parts = [part for part in parts if len(part)]
    if not parts:
        raise InputError(f"The data ({format}) holds no images. Check `path`.")
    count = sum(map(len, parts))
    check_count(count, "The data")
    parts = _drop_unlabelled_parts(parts, notes)

    # The last of several splits is held out for testing, and the others are for training.
    splits = sorted({part.given_splits[0] for part in parts})
    held_out = splits[-1] if len(splits) > 1 else None
    training = [part for part in parts if part.given_splits[0] != held_out]
    test = [part for part in parts if part.given_splits[0] == held_out]
    parts = training + test
    names = [name for part in parts for name in part.names]

    classes = _list_classes(training, test, class_order, notes)
    single_class = classes.pop() if len(classes) == 1 else None
    if single_class is not None:
        notes.append(f"Every image has the class {single_class}, so they count as unlabelled.")
    if len(classes) > max(20, len(names) / 2):
        notes.append(
            f"There are {len(classes):,} classes, nearly one for each image. If these are not "
            "labels, choose others with `label_column`, or set `label_column: none`."
        )
    left_out = {f"labelled {label}": count for label, count in excluded_counts.items()}
    pictures = [part.pictures for part in parts]  # so that the table does not hold on to the parts
    return ImageTable(
        names=names,
        pictures=lambda: chain.from_iterable(stream() for stream in pictures),
        labels=_number_labels(_labels_of(parts), classes, len(names)),
        given_splits=np.concatenate([part.given_splits for part in parts]),
        shapes=np.concatenate([part.shapes for part in parts]),
        columns=_join_columns(parts),
        format=format,
        files=list(files),
        classes=classes,
        single_class=single_class,
        labels_from=labels_from if classes else None,
        names_are_paths=all(part.names_are_paths for part in parts),
        has_deep_arrays=any(part.has_deep_arrays for part in parts),
        left_out=left_out | {"unlabelled": count - len(names)},
        notes=notes,
    )


def name_labels(
    values: Iterable[object], class_names: Sequence[str], where: object
) -> list[str] | None:
    """Turn stored labels into class names. Numbers index `class_names`, if there are any.

    Return None if no label is valid, as in a competition's test set. If only some are invalid,
    raise an error that names the file or array `where`.
    """
    labels = [label_text(value, class_names) for value in values]
    invalid = labels.count("")
    if 0 < invalid < len(labels):
        raise InputError(
            f"{where} has no valid label for {format_count(invalid, 'image')}, the first at index "
            f"{labels.index('')}. Label them or remove them."
        )
    return None if invalid else labels


def check_no_label_column(table: ImageTable, listing: Listing, files: list[Path]) -> None:
    """Raise an error if `label_column` is set for a format that has no columns to choose from."""
    wanted = listing.settings.label_column
    if wanted and (table.classes or wanted != NO_COLUMN):
        raise unknown_label_column(wanted, [], format_list(files))


def _labels_of(parts: Iterable[ImageTable]) -> Iterable[str]:
    return (label for part in parts for label in part.label_names() or ())


def _number_labels(labels: Iterable[str], classes: list[str], count: int) -> np.ndarray:
    if not classes:
        return np.full(count, -1, np.int64)
    numbers = {name: number for number, name in enumerate(classes)}
    return np.fromiter((numbers[label] for label in labels), np.int64, count)


def _count_excluded(parts: list[ImageTable], excluded: Sequence[str]) -> dict[str, int]:
    """Count the images with each excluded label. A label that no image has may be a typo."""
    if not excluded:
        return {}
    counts = Counter(_labels_of(parts))
    absent = [label for label in excluded if label not in counts]
    if unknown := [name for name in absent if name not in NO_LABEL and not means_unlabelled(name)]:
        raise UnknownLabelsError(
            f"`exclude_labels` names {format_list(unknown)}, which no image has. "
            f"The labels are: {format_list(sorted(counts), 30) or 'none'}.",
            unknown,
        )
    if set(counts) <= set(excluded):
        raise InputError("`exclude_labels` leaves no labelled image. Exclude fewer labels.")
    return {label: counts[label] for label in excluded if counts[label]}


def _without_labels(part: ImageTable, excluded: Sequence[str]) -> ImageTable:
    return part.select(np.array([label not in excluded for label in _labels_of([part])], bool))


def _drop_unlabelled_parts(parts: list[ImageTable], notes: list[str]) -> list[ImageTable]:
    """Beside labelled images, leave out unlabelled validation and test images, with a note."""
    labelled = [part for part in parts if part.classes]
    if not labelled:
        return parts
    split_names = {number: name for name, number in GIVEN.items()}
    for part in (part for part in parts if not part.classes):
        if part.given_splits[0] == TRAIN:
            raise InputError(
                f"{part.names[0]} and the training images beside it have no labels, but other "
                "images do. Label them, or point `path` at the unlabelled images alone."
            )
        split = split_names[part.given_splits[0]]
        notes.append(f"Left out {format_count(len(part), f'unlabelled {split} image')}.")
    return labelled


def _list_classes(
    training: list[ImageTable], test: list[ImageTable], order: Sequence[str], notes: list[str]
) -> list[str]:
    """List the classes that occur, and note those that only the test images have."""
    in_training, in_test = set(_labels_of(training)), set(_labels_of(test))
    only_in_test = format_list(sorted(in_test - in_training))
    if in_test and in_test.isdisjoint(in_training):
        raise InputError(
            f"The test classes ({only_in_test}) are none of the training classes "
            f"({format_list(sorted(in_training))}). Name them alike, or point `path` at the "
            "training images."
        )
    if only_in_test:
        notes.append(f"Only the test images have these classes: {only_in_test}.")
    present = in_training | in_test
    ordered = [name for name in dict.fromkeys(order) if name in present]
    return ordered + sorted(present - set(ordered), key=_numbers_first)


def _numbers_first(name: str) -> tuple[float, str]:
    return (int(name) if re.fullmatch(r"-?\d{1,18}", name) else float("inf"), name)


def _join_columns(parts: list[ImageTable]) -> dict[str, list[str]]:
    """Join each column over all parts, which may lack it or spell its title in different ways."""

    def plain(title: str) -> str:
        return re.sub(r"[\W_]", "", title.casefold())

    joined: dict[str, list[str]] = {title: [] for part in parts for title in part.columns}
    for part in parts:
        by_plain_title = {plain(title): cells for title, cells in part.columns.items()}
        for title, column in joined.items():
            cells = part.columns.get(title) or by_plain_title.get(plain(title)) or [""] * len(part)
            column.extend(cell.strip() for cell in cells)
    return joined


# Images that are stored as one large array, as in IDX and .npz files


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, of which only the header has been read."""

    file: Path
    name: str
    """What messages call the array."""
    open: Callable[[], AbstractContextManager[IO[bytes] | BufferedIOBase]]
    """Opens the stream that holds the header and then the values."""
    header_size: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool = False

    def rows(self) -> Iterator[np.ndarray]:
        """Yield the entries along the first axis."""
        with report_unreadable(self.file), self.open() as stream:

            def read(shape: tuple[int, ...]) -> np.ndarray:
                size = math.prod(shape) * self.dtype.itemsize
                if len(content := stream.read(size)) < size:
                    raise EOFError("it ends early")
                return np.frombuffer(content, self.dtype).reshape(shape)

            stream.read(self.header_size)
            if self.fortran_order:  # no image is in one piece, so the whole array has to be read
                yield from read(self.shape[::-1]).T
            else:
                yield from (read(self.shape[1:]) for _ in range(self.shape[0]))
            stream.read(1)  # reaching the end makes gzip and zip verify their checksums


def make_array_part(
    array: StoredArray,
    split: str,
    labels: Sequence[str] | None,
    columns: Mapping[str, Sequence[str]] | None = None,
) -> ImageTable:
    """Check that an array holds images, and make a part of them as `make_part` does."""
    count = array.shape[0]
    check_count(count, array.name)
    if labels is not None and len(labels) != count:
        raise InputError(
            f"{array.name} holds {count:,} images, but there are {len(labels):,} labels. "
            "Give every image one label."
        )
    row_shape = _unflatten(array.shape[1:])
    try:
        height, width, channels = channels_last(np.broadcast_to(0, row_shape)).shape
        check_pixels(height, width)
    except InputError as error:
        raise InputError(
            f"Cannot read {array.name} as images: {error}. Save an array of images × height × "
            "width, with or without channels; of a volume, save one slice."
        ) from error

    def pictures() -> Iterator[np.ndarray]:
        return (row.reshape(row_shape) for row in array.rows())

    names = [f"{array.name}[{index}]" for index in range(count)]
    shape = (height, width, 1 if channels <= 2 else 3)  # a second or fourth channel is transparency
    part = make_part(split, names, pictures, labels, columns, shape)
    return replace(part, has_deep_arrays=array.dtype.kind == "f" or is_sixteen_bit(array.dtype))


def _unflatten(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Take a flat row, as of 784 values, for a gray square. Flat colour rows are ambiguous."""
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return side, side
    return shape
