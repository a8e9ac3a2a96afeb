"""What every reader returns: parts of a data set, joined into a training and a test pool."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacssl.data.decoding import Picture, Shape
from pacssl.data.image_table import GIVEN, ImageTable


@dataclass(frozen=True)
class Part:
    split: str
    """`train`, `val` or `test`."""
    count: int
    pictures: Callable[[], Iterable[Picture]]
    name: Callable[[int], str]
    """What messages call the image at an index."""
    labels: Sequence[str] | None
    shape: Shape | None = None
    """Set if the format fixes it, which saves looking at each image."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What else a table says of each image, by the column's title as written; "" where empty."""
    deep: bool = False
    """Whether its pictures are arrays of 16 bits or of floats."""
    given: str = "train"
    """The data's own name for its split, once `split` names the pool that it joined."""

    def without(self, excluded: Sequence[str]) -> "Part":
        """Less the images that have one of these labels."""
        kept = [label not in excluded for label in self.labels or ()]
        if all(kept):
            return self
        rows = list(compress(range(self.count), kept))
        return replace(
            self,
            count=len(rows),
            pictures=lambda: compress(self.pictures(), kept),
            name=lambda index: self.name(rows[index]),
            labels=list(compress(self.labels or (), kept)),
            columns={title: list(compress(cells, kept)) for title, cells in self.columns.items()},
        )


@dataclass(frozen=True)
class Source:
    format: str
    files: list[Path]
    """Everything that the content depends on."""
    parts: list[Part]
    """Those of the training pool, then those of the test pool."""
    classes: list[str]
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Images that a table names in vain. They are reported with the unreadable ones."""
    held_out: str | None = None
    """The data's own split that became the test pool: `val` or `test`."""
    labels_from: str | None = None
    """In words, such as `the class folders`."""
    nesting: str = ""
    """If the outer of nested folders were taken for the classes unasked, what else could be."""
    excluded: Mapping[str, int] = field(default_factory=dict)
    """The labels that were left out, and how many images had each."""
    unlabelled: int = 0
    """Images that were left out for having no label."""
    shapes: np.ndarray | None = None
    """Of each image, once the headers are read; zeros if it cannot be."""
    times: Sequence[float] = ()
    """When each image was taken, by its EXIF: in seconds, or NaN. Empty if none has EXIF."""
    cameras: Sequence[str] = ()
    """Likewise its camera's make, model and serial number, or ""."""
    scratch: TemporaryDirectory[str] | None = None
    """Holds what was unpacked, and is deleted with the source."""

    def count(self, split: str | None = None) -> int:
        return sum(part.count for part in self.parts if split in (None, part.split))

    def pictures(self) -> Iterator[Picture]:
        return chain.from_iterable(part.pictures() for part in self.parts)

    def names(self) -> list[str]:
        return [part.name(index) for part in self.parts for index in range(part.count)]

    def given_splits(self) -> list[str]:
        return [part.given for part in self.parts for _ in range(part.count)]

    def name(self, index: int) -> str:
        for part in self.parts:
            if index < part.count:
                return part.name(index)
            index -= part.count
        raise IndexError(index)

    def labels(self) -> np.ndarray:
        if not self.classes:
            return np.full(self.count(), -1, np.int64)
        number = {name: index for index, name in enumerate(self.classes)}
        numbers = (number[label] for part in self.parts for label in part.labels or ())
        return np.fromiter(numbers, np.int64, self.count())


def as_source(table: ImageTable) -> Source:
    parts, held_out = [], None
    cuts = [0, *(np.flatnonzero(np.diff(table.given_splits)) + 1).tolist(), len(table)]
    for start, end in pairwise(cuts):
        own = table.select(np.isin(np.arange(len(table)), np.arange(start, end)))
        given, is_test = list(GIVEN)[own.given_splits[0]], table.held_out[start]
        held_out = given if is_test else held_out
        shape = None if table.names_are_paths else tuple(own.shapes[0].tolist())
        pool, name = "test" if is_test else "train", own.names.__getitem__
        labels, deep = own.label_names(), table.has_deep_arrays
        parts.append(
            Part(pool, len(own), own.pictures, name, labels, shape, own.columns, deep, given)
        )
    excluded = {x.removeprefix("labelled "): n for x, n in table.left_out.items()}
    return Source(
        table.format,
        list(table.files),
        parts,
        table.classes,
        table.notes,
        list(table.missing),
        held_out,
        table.labels_from,
        table.nesting,
        unlabelled=excluded.pop("unlabelled"),
        excluded=excluded,
        scratch=table.scratch,
    )
