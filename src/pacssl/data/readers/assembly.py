"""Build a data set's `ImageTable` from its parts, in the same way for every format.

A reader makes a `Part` of each set of images that lie in one split, and then calls `join_parts`.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from itertools import chain, compress
from pathlib import Path
from typing import IO, Self

import numpy as np

from pacssl.data.decoding import Picture, Shape, channels_last, is_sixteen_bit
from pacssl.data.image_table import GIVEN, ImageTable
from pacssl.data.readers.listing import Listing
from pacssl.data.safeguards import check_count, check_pixels, report_unreadable
from pacssl.data.tables.vocabulary import NO_LABEL, cell_text, label_text, means_unlabelled
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list


class UnknownLabelsError(InputError):
    """`exclude_labels` names labels that no image has. They are listed in `labels`."""

    def __init__(self, message: str, labels: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.labels = list(labels)


@dataclass(frozen=True)
class Part:
    """Images that lie in one split: `train`, `val` or `test`. See `ImageTable` for the fields."""

    split: str
    names: Sequence[str]
    pictures: Callable[[], Iterable[Picture]]
    labels: Sequence[str] | None
    """Each image's class by name, or "" if it has none. None if there is no source of labels."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    shape: Shape | None = None
    """The shape that all the images have, if they are arrays."""
    has_deep_arrays: bool = False

    def without(self, excluded: Sequence[str]) -> Self:
        """Return the part without the images that have one of these labels."""
        kept = [not label or label not in excluded for label in self.labels or ()]
        if all(kept):
            return self
        return replace(
            self,
            names=list(compress(self.names, kept)),
            pictures=lambda: compress(self.pictures(), kept),
            labels=list(compress(self.labels or (), kept)),
            columns={title: list(compress(cells, kept)) for title, cells in self.columns.items()},
        )


def join_parts(
    parts: Sequence[Part],
    listing: Listing,
    format: str,
    files: Iterable[Path],
    labels_from: str,
    notes: Iterable[str] = (),
) -> ImageTable:
    """Leave out the excluded labels, number the classes, and put the test images last.

    The classes in `listing.class_names` come first. The last four arguments fill the table's fields
    of the same names.
    """
    notes, excluded = list(notes), listing.settings.exclude_labels
    excluded_counts = _count_excluded(parts, excluded) if excluded else {}
    if excluded_counts:
        counts = ", ".join(f"{label} ({count:,})" for label, count in excluded_counts.items())
        notes.append(f"Left out by label: {counts}.")
    parts = [kept for part in parts if (kept := part.without(excluded)).names]
    if not parts:
        raise InputError(f"The data ({format}) holds no images. Check `path`.")
    count = sum(len(part.names) for part in parts)
    check_count(count, "The data")
    if has_labels := any(_labels_of(parts)):
        parts = _without_unlabelled_splits(parts, notes)

    # The last of several splits is held out for testing, and the others are for training.
    splits = {part.split for part in parts}
    held_out = max(splits, key=GIVEN.__getitem__) if len(splits) > 1 else None
    training = [part for part in parts if part.split != held_out]
    test = [part for part in parts if part.split == held_out]
    parts = training + test
    names = [name for part in parts for name in part.names]

    classes = _list_classes(training, test, listing.class_names, notes)
    single_class = classes.pop() if len(classes) == 1 else None
    if single_class is not None:
        notes.append(f"Every image has the class {single_class}, so they count as unlabelled.")
    if len(classes) > max(20, sum(1 for _ in _labels_of(parts)) / 2):
        notes.append(
            f"There are {len(classes):,} classes, nearly one for each image. If these are not "
            "labels, choose others with `label_column`, or set `label_column: none`."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    cells = [cell for part in parts for cell in part.labels or [""] * len(part.names)]
    left_out = {f"labelled {label}": count for label, count in excluded_counts.items()}
    sizes = [len(part.names) for part in parts]
    pictures = [part.pictures for part in parts]  # so that the table does not hold on to the parts
    return ImageTable(
        names=names,
        pictures=lambda: chain.from_iterable(stream() for stream in pictures),
        labels=np.array([numbers.get(cell, -1) for cell in cells], np.int64),
        unlabelled=np.array([has_labels and not cell for cell in cells]),
        given_splits=np.repeat([GIVEN[part.split] for part in parts], sizes),
        shapes=np.repeat([part.shape or (0, 0, 0) for part in parts], sizes, axis=0),
        columns=_join_columns(parts),
        format=format,
        files=list(files),
        classes=classes,
        single_class=single_class,
        labels_from=labels_from if classes else None,
        names_are_paths=not any(part.shape for part in parts),
        has_deep_arrays=any(part.has_deep_arrays for part in parts),
        left_out=left_out,
        unlabelled_left_out=count - len(names),
        notes=notes,
    )


def name_labels(
    values: Sequence[object],
    class_names: Sequence[str],
    where: object,
    named_labels: Sequence[str] = (),
) -> list[str] | None:
    """Turn stored labels into class names. Numbers index `class_names`, if there are any.

    A missing label becomes "". That is None, NaN, a word like `unlabelled`, and −1 among classes
    that count from 0, unless it is one of the `named_labels`, which a setting keeps or excludes.
    Return None if no label is valid, as in a competition's test set. If just some are neither valid
    nor missing, or if −1 is ambiguous, raise an error that names the file or array `where`.
    """
    texts = [cell_text(value) for value in values]
    marks = {text for text in set(texts) if not text or means_unlabelled(text)}
    others = set(texts) - marks - {"-1"}
    if class_names or (others != {"1"} and all(map(str.isdecimal, others))):  # ±1 are two classes
        marks.add("-1")
    could_be_signs = not class_names and others == {"0", "1"} and "-1" not in named_labels
    if could_be_signs and 0 < texts.count("-1") <= len(texts) / 2:
        raise InputError(
            f"{where} has the labels -1, 0 and 1. If -1 is a class, set `keep_labels: -1`. If it "
            "means no label, store NaN in its place, or leave those images out with "
            "`exclude_labels: -1`."
        )
    by_mark = {mark: mark if mark in named_labels else "" for mark in marks}
    pairs = zip(values, texts, strict=True)
    labels = [by_mark.get(text, label_text(value, class_names)) for value, text in pairs]
    invalid = [row for row, label in enumerate(labels) if not label and texts[row] not in marks]
    if invalid and any(labels):
        raise InputError(
            f"{where} has no valid label for {format_count(len(invalid), 'image')}, the first at "
            f"index {invalid[0]}. Correct them, or mark them as missing with -1."
        )
    return labels if any(labels) else None


def _labels_of(parts: Iterable[Part]) -> Iterable[str]:
    return filter(None, chain.from_iterable(part.labels or () for part in parts))


def _count_excluded(parts: Sequence[Part], excluded: Sequence[str]) -> dict[str, int]:
    """Count the images with each excluded label. A label that no image has may be a typo."""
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


def _without_unlabelled_splits(parts: Sequence[Part], notes: list[str]) -> list[Part]:
    """Leave out and note the parts for validation or testing that have no label at all."""
    training = [part for part in parts if part.split == "train"]
    if training and all(part.labels is None for part in training):
        raise InputError(
            f"{training[0].names[0]} and the training images beside it have no labels, but other "
            "images do. Label them, or point `path` at the unlabelled images alone."
        )
    kept = []
    for part in parts:
        if part.split == "train" or any(part.labels or ()):
            kept.append(part)
        else:
            images = format_count(len(part.names), f"unlabelled {part.split} image")
            notes.append(f"Left out {images}.")
    return kept


def _list_classes(
    training: list[Part], test: list[Part], order: Sequence[str], notes: list[str]
) -> list[str]:
    """List the classes that occur, and note those that only the test images have."""
    in_training, in_test = set(_labels_of(training)), set(_labels_of(test))
    only_in_test = format_list(sorted(in_test - in_training))
    if in_test and in_training and in_test.isdisjoint(in_training):
        raise InputError(
            f"The test classes ({only_in_test}) are none of the training classes "
            f"({format_list(sorted(in_training))}). Name them alike, or point `path` at the "
            "training images."
        )
    if only_in_test and in_training:
        notes.append(f"Only the test images have these classes: {only_in_test}.")
    present = in_training | in_test
    ordered = [name for name in dict.fromkeys(order) if name in present]
    return ordered + sorted(present - set(ordered), key=_numbers_first)


def _numbers_first(name: str) -> tuple[float, str]:
    return (int(name) if re.fullmatch(r"-?\d{1,18}", name) else float("inf"), name)


def _join_columns(parts: Sequence[Part]) -> dict[str, list[str]]:
    """Join each column over all parts, which may lack it or spell its title in different ways."""

    def plain(title: str) -> str:
        return re.sub(r"[\W_]", "", title.casefold())

    joined: dict[str, list[str]] = {title: [] for part in parts for title in part.columns}
    for part in parts:
        by_plain_title = {plain(title): cells for title, cells in part.columns.items()}
        for title, column in joined.items():
            cells = part.columns.get(title) or by_plain_title.get(plain(title))
            column.extend(map(str.strip, cells or [""] * len(part.names)))
    return joined


@dataclass(frozen=True)
class StoredArray:
    """An array in an IDX or .npz file, of which only the header has been read."""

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

    def as_part(self, split: str, labels: Sequence[str] | None) -> Part:
        """Check that the array holds an image for each label, and make a part of them."""
        count, row_shape = self.shape[0], self.shape[1:]
        check_count(count, self.name)
        if labels is not None and len(labels) != count:
            raise InputError(
                f"{self.name} holds {count:,} images, but there are {len(labels):,} labels. "
                "Give every image one label."
            )
        # A flat row, as of 784 values, is a gray square. Flat colour rows would be ambiguous.
        if len(row_shape) == 1 and (side := math.isqrt(row_shape[0])) ** 2 == row_shape[0]:
            row_shape = (side, side)
        try:
            height, width, channels = channels_last(np.broadcast_to(0, row_shape)).shape
            check_pixels(height, width)
        except InputError as error:
            raise InputError(
                f"Cannot read {self.name} as images: {error}. Save an array of images × height × "
                "width, with or without channels; of a volume, save one slice."
            ) from error
        return Part(
            split,
            names=[f"{self.name}[{index}]" for index in range(count)],
            pictures=lambda: (row.reshape(row_shape) for row in self.rows()),
            labels=labels,
            shape=(height, width, 1 if channels <= 2 else 3),  # without transparency
            has_deep_arrays=self.dtype.kind == "f" or is_sixteen_bit(self.dtype),
        )
