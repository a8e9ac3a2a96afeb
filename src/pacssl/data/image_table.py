"""The table that describes a data set, with a row for each image. Every reader returns one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from pacssl.data.decode import Picture, Shape


@dataclass(frozen=True)
class ImageTable:
    """A data set with a row for each image: first the training pool, then the test pool.

    The table holds no pixels. `pictures` streams the images when they are needed.
    """

    # One entry for each row.
    names: list[str]
    """What messages call each image: its path below the data's folder, or its place in an array."""
    pictures: Callable[[], Iterable[Picture]]
    """Yields the images in the order of the rows, as paths, encoded bytes or arrays."""
    labels: list[str] | None
    """The name of each image's class, or None if the images have no labels."""
    splits: list[str]
    """The split in which the data itself puts each image: `train`, `val` or `test`."""
    shapes: np.ndarray
    """Height, width and channels of each image. Zeros where they are not known."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Other facts about each image, such as its patient, by the title of their column."""

    # About the whole data set.
    format: str = ""
    """The format in words, such as `class folders` or `npz`."""
    files: list[Path] = field(default_factory=list)
    """Every file on which the content depends."""
    classes: list[str] = field(default_factory=list)
    """The classes in the order of their numbers. Empty if there are fewer than two."""
    labels_from: str | None = None
    """Where the labels came from, in words, such as `the class folders`."""
    held_out: str | None = None
    """The data's own split that forms the test pool: `val` or `test`."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the data was read, in sentences."""
    missing: list[str] = field(default_factory=list)
    """The images that a label table names but that do not exist. They count as unreadable."""
    excluded: Mapping[str, int] = field(default_factory=dict)
    """The labels that the user excluded, and how many images had each."""
    unlabelled: int = 0
    """The number of images that were left out because they have no label."""
    nesting: str = ""
    """If the outermost of nested folders became the classes by default, the other choices."""
    are_arrays: bool = False
    """Whether the images are stored as arrays, so that they have no file names or headers."""
    deep: bool = False
    """Whether some of those arrays hold 16-bit integers or floats."""
    scratch: TemporaryDirectory[str] | None = None
    """The folder into which zip files were unpacked. It is deleted with the table."""

    @classmethod
    def of_split(
        cls,
        split: str,
        names: list[str],
        pictures: Callable[[], Iterable[Picture]],
        labels: list[str] | None = None,
        columns: dict[str, list[str]] | None = None,
        shape: Shape | None = None,
    ) -> Self:
        """Make a table of images that are all in one split. Give `shape` if they are arrays."""
        count = len(names)
        shapes = np.full((count, 3), shape or 0)
        splits = [split] * count
        return cls(names, pictures, labels, splits, shapes, columns or {}, are_arrays=bool(shape))

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Return the table with only these rows, which keep their order."""
        kept = np.zeros(len(self), bool)
        kept[rows] = True
        if kept.all():
            return self
        return replace(
            self,
            names=list(compress(self.names, kept)),
            pictures=lambda: compress(self.pictures(), kept),
            labels=self.labels and list(compress(self.labels, kept)),
            splits=list(compress(self.splits, kept)),
            shapes=self.shapes[kept],
            columns={title: list(compress(cells, kept)) for title, cells in self.columns.items()},
        )

    def label_numbers(self) -> np.ndarray:
        """Return each image's index into `classes`, or −1 throughout if there are no classes."""
        if not self.classes:
            return np.full(len(self), -1, np.int64)
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.fromiter((numbers[label] for label in self.labels or ()), np.int64, len(self))

    def pool_sizes(self) -> tuple[int, int]:
        """Return the numbers of images in the training pool and in the test pool."""
        test = self.splits.count(self.held_out) if self.held_out else 0
        return len(self) - test, test
