"""What every reader returns: parts of a data set, joined into a training and a test pool."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pacssl.data.decoding import Picture, Shape
from pacssl.data.depth import Span
from pacssl.utils.errors import InputError

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
NO_LABEL = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "-", "?")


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
    spans: Mapping[int, Span] = field(default_factory=dict)
    """The values of the images that have more than 8 bits, by row."""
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


def split_named_in(text: str) -> str | None:
    """The split that a name like `x_train` or `test-00000-of-00002` stands for."""
    words = re.findall("t10k|[a-z]+", text.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def means_unlabelled(name: str) -> bool:
    """Not `unknown`, `other` or `none`, which often are classes."""
    words = (
        "(un|no|not|non|to|without)(labell?|sort|annotat|classif[iy]|tagg?|categori[sz])(e?d|e|s)?"
    )
    return bool(re.fullmatch(f"{words}(images|data)?", re.sub(r"[\W_]", "", name.lower())))


def label_names(values: Iterable[object], names: Sequence[str], where: object) -> list[str] | None:
    """Stored labels as class names; None if all are missing, as in a competition's test set."""
    labels = [label_name(value, names) for value in values]
    missing = labels.count("")
    if 0 < missing < len(labels):
        raise InputError(
            f"{where} has no valid label for {counted(missing, 'image')}, the first at index "
            f"{labels.index('')}. Label them or remove them."
        )
    return None if missing else labels


def as_text(value: object) -> str:
    """A stored cell as a CSV would hold it."""
    if isinstance(value, float) and not value.is_integer():
        return "" if np.isnan(value) else str(value)
    return label_name(value, ()).strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[object], shown: int = 5) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more


def label_name(value: object, names: Sequence[str]) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        value = int(value) if value.is_integer() else None
    if isinstance(value, int) and names:
        return names[value] if 0 <= value < len(names) else ""
    return "" if value is None else str(value)
