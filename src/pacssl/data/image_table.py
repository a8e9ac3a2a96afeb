"""The table of images: one row for each image, from the reader to the stored data set.

A reader fills in the first columns, and each step of `pipeline` returns the table with a few more.
Embeddings and tables of predictions use the same table, with a row for each image and no pixels.
The columns are lists and NumPy arrays, not pandas, so that commands start quickly.

A *unit* is what a certificate counts as one independent draw: a group that the user named, or else
an image together with its copies.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

if TYPE_CHECKING:
    from pacssl.data.decoding import Picture

TRAIN, VAL, GIVEN_TEST = range(3)
"""The splits that the data itself may give, as folders, files or a column named after them."""
GIVEN = {"train": TRAIN, "val": VAL, "test": GIVEN_TEST}

PRIOR, CERTIFICATE, TEST, UNUSED = range(4)
"""The splits that pacssl assigns."""
SPLITS = ("prior", "certificate", "test")

_COLUMNS_BEFORE_SPLITTING = (
    *("names", "labels", "unlabelled", "given_splits", "shapes", "value_ranges", "digests"),
    *("pixel_digests", "looks", "groups", "originals", "unit_keys", "units"),
)


def _unfilled() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageTable:
    """The images of a data set, one in each row, and what is known of the data set as a whole."""

    # Columns that the reader fills.
    names: Sequence[str]
    """What messages call each image, such as its path."""
    labels: np.ndarray = field(default_factory=_unfilled)
    """Indices into `classes`; −1 for an image without a label, and for all if there is no class."""
    unlabelled: np.ndarray = field(default_factory=_unfilled)
    """Whether the image lacks a label although others have one. By default, none does."""
    given_splits: np.ndarray = field(default_factory=_unfilled)
    """The split that the data itself gives: TRAIN, VAL or GIVEN_TEST."""
    shapes: np.ndarray = field(default_factory=_unfilled)
    """Height, width and channels; zeros while they are unknown."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Whatever else the data says of each image, by the column's title; "" for an empty cell."""
    pictures: Callable[[], Iterable["Picture"]] = tuple
    """Yields each row's file, bytes or array. Nothing is read before it is needed."""
    predicted: np.ndarray | None = None
    """In a table of predictions, the number of the predicted class."""

    # Columns that `headers` fills.
    value_ranges: np.ndarray | None = None
    """The VALUE_RANGE of each image with more than 8 bits."""
    exif_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each photo's burst and camera, or "". `assign_groups` moves them to `columns`."""

    # Columns that `scan`, `groups` and `copies` fill.
    digests: np.ndarray = field(default_factory=_unfilled)
    """uint64: a digest of the file or array, which its name and label do not change."""
    pixel_digests: np.ndarray = field(default_factory=_unfilled)
    """uint64: a digest of the decoded image, which is the same in every lossless format."""
    looks: np.ndarray | None = None
    """A short vector that is similar for similar images: see `look_kind`."""
    groups: Sequence[str] | None = None
    """The name of the image's group, if the user named groups."""
    originals: np.ndarray = field(default_factory=_unfilled)
    """The first row among the image's copies, or the image's row if it has none."""
    unit_keys: np.ndarray = field(default_factory=_unfilled)
    """uint64: the key of the image's unit, from which its split is drawn."""
    units: np.ndarray = field(default_factory=_unfilled)
    """The number of the image's unit, counted from 0 in the order of the keys."""

    # Columns that `splits` fills.
    drawn_splits: np.ndarray = field(default_factory=_unfilled)
    """The split that the image gets if it has a label, and if no setting drops it."""
    splits: np.ndarray = field(default_factory=_unfilled)
    """PRIOR, CERTIFICATE, TEST or UNUSED. The `unlabelled` images are in no split."""
    leaked: np.ndarray = field(default_factory=_unfilled)
    """Whether the image certifies although the prior split has its group or a copy of it."""

    # What the reader knows of the whole data set.
    format: str = ""
    """The name of the format, such as `class folders`."""
    files: Sequence[Path] = ()
    """Every file that the content depends on."""
    classes: list[str] = field(default_factory=list)
    single_class: str | None = None
    """The label, if all images have the same one. They then count as unlabelled."""
    labels_from: str | None = None
    """Where the labels come from, in words, such as `the class folders`."""
    missing: Sequence[str] = ()
    """Images that a table names and that do not exist. They are reported as unreadable."""
    nesting: str = ""
    """If the outer of nested folders were taken for the classes, a hint at the other choices."""
    names_are_paths: bool = False
    """Whether the names are those of the user's files, so that their words may reveal groups."""
    has_files: bool = False
    """Whether each image is a file of its own, which a table can label by its name."""
    name_column: str | None = None
    """The title of the column that holds the names, if one of `columns` does."""
    has_deep_arrays: bool = False
    """Whether some pictures are arrays of 16 bits or of floats."""
    look_kind: Literal["look", "embedding", "errors"] = "look"
    """What `looks` holds: the image at 8 × 8 pixels, its embedding, or 1 for a wrong prediction."""
    scratch: TemporaryDirectory[str] | None = None
    """Holds what was unpacked from an archive, and is deleted with the table."""

    # What the later steps find out about the whole data set.
    copy_samples: Sequence[list[int]] = ()
    """The rows of a few sets of copies, to show to the user; the least similar come first."""
    order: np.ndarray = field(default_factory=_unfilled)
    """The rows of the prior, certificate and test split, in the order in which they are stored."""
    ordered_units: np.ndarray = field(default_factory=_unfilled)
    """The unit of each row of `order`, counted from 0 in that order."""
    prior_training: np.ndarray = field(default_factory=_unfilled)
    """The rows on which a prior is trained: the prior split, and unlabelled images among it.

    A label for one of them changes neither which they are nor their order, so nothing trains again.
    """
    prior_fraction: float = 0.0
    test_certifies: bool = False
    """Whether the data's own test split became the certificate split."""
    other_classes: list[str] = field(default_factory=list)
    """The classes that the prior split lacks."""

    # What every step may add to.
    left_out: Mapping[str, int] = field(default_factory=dict)
    """The number of images left out for each reason, such as `labelled Skip` or `unreadable`."""
    unlabelled_left_out: int = 0
    """The number of `unlabelled` images whose rows were removed."""
    notes: list[str] = field(default_factory=list)
    """Sentences that tell the user how the data was read and split."""
    problems: list[str] = field(default_factory=list)
    """Reasons why no certificate on this data would hold, each with the setting that solves it."""

    def __post_init__(self) -> None:
        if not len(self.unlabelled):
            object.__setattr__(self, "unlabelled", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.names)

    def select(self, kept: np.ndarray) -> Self:
        """Return the rows where `kept` is true, of a table that is not split yet."""
        if kept.all():
            return self

        def select_from(column: Any) -> Any:
            if column is None or not len(column):
                return column
            return column[kept] if isinstance(column, np.ndarray) else list(compress(column, kept))

        changes = {name: select_from(getattr(self, name)) for name in _COLUMNS_BEFORE_SPLITTING}
        changes["originals"] = first_equal(changes["originals"])
        changes["units"] = dense_ranks(changes["units"])
        changes["columns"] = {title: select_from(cells) for title, cells in self.columns.items()}
        pictures = self.pictures
        return replace(self, **changes, pictures=lambda: compress(pictures(), kept))

    @property
    def held_out(self) -> np.ndarray:
        """Whether each row is in the last of the data's own splits, if the data has several."""
        given = self.given_splits[~self.unlabelled]
        return (self.given_splits == given.max()) & (given.min() < given.max())

    def pool_sizes(self) -> tuple[int, int]:
        """Return the number of images that the data gives for training, and for testing."""
        test = int(self.held_out.sum())
        return len(self) - test, test

    def label_names(self) -> list[str] | None:
        """Return each image's label as a name, or "" if it lacks one; None if all do."""
        if self.classes:
            names = [*self.classes, ""]
            return [names[label] for label in self.labels.tolist()]
        if self.single_class is None:
            return None
        return ["" if lacks else self.single_class for lacks in self.unlabelled.tolist()]

    @property
    def prior_classes(self) -> list[str]:
        """The classes of the prior split, which are those that a classifier can predict."""
        others = set(self.other_classes)
        return [name for name in self.classes if name not in others]

    @property
    def has_groups(self) -> bool:
        """Whether the user named groups."""
        return self.groups is not None

    @property
    def is_copy(self) -> np.ndarray:
        """Whether each image is a copy of an earlier one."""
        return self.originals != np.arange(len(self))

    def count_distinct(self) -> int:
        """Return the number of images that are neither equal to nor a copy of an earlier one."""
        return len(np.unique(self.pixel_digests[~self.is_copy]))

    def count_unlabelled(self) -> int:
        """Return the number of images that lack a label, including those whose rows are gone."""
        return int(self.unlabelled.sum()) + self.unlabelled_left_out

    def count_unlabelled_in_training(self) -> int:
        """Return the number of images without a label on which a prior is trained."""
        return int(self.unlabelled[self.prior_training].sum())

    @property
    def sizes(self) -> dict[str, int]:
        """The number of images in each split."""
        return {split: len(self.rows_of(split)) for split in SPLITS}

    @property
    def unit_counts(self) -> dict[str, int]:
        """The number of units in each split."""
        starts_unit = np.diff(self.ordered_units, prepend=-1) > 0
        splits = self.splits[self.order[starts_unit]]
        return {split: int((splits == number).sum()) for number, split in enumerate(SPLITS)}

    def rows_of(self, split: str) -> np.ndarray:
        """Return the rows of `prior`, `certificate` or `test`, in the order of storage."""
        return self.order[self.splits[self.order] == SPLITS.index(split)]


def first_equal(values: np.ndarray) -> np.ndarray:
    """Return for each value the index at which it first occurs."""
    _, first, index = np.unique(values, return_index=True, return_inverse=True)
    return first[index]


def shares_with(numbers: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Tell for each row whether some `chosen` row has the same unit or original as it has."""
    return (np.bincount(numbers[chosen], minlength=len(numbers)) > 0)[numbers]


def dense_ranks(values: np.ndarray) -> np.ndarray:
    """Replace the smallest of some integers by 0, the next larger by 1, and so on."""
    if len(values) and int(values.max()) - int(values.min()) < 4 * len(values):
        offsets = (values - values.min()).astype(np.intp)  # counting is faster than sorting here
        return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]
    return np.unique(values, return_inverse=True)[1]
