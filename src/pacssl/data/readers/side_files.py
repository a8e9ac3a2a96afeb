"""Sort the files beside the images into tables, files that look like labels, and the rest."""

import re
from pathlib import Path

from pacssl.data.readers import parquet
from pacssl.data.readers.label_column import FEW
from pacssl.data.readers.layout import Layout, are_numbered
from pacssl.data.readers.listing import (
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Listing,
    is_image,
    reading,
)
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.table import Table, read_tables
from pacssl.data.readers.titles import LABEL_WORD, NONE
from pacssl.data.readers.workbooks import sheets
from pacssl.data.source import Source, some, split_named_in
from pacssl.utils.errors import InputError
from pacssl.utils.storage import read_text

TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".yaml", ".yml", ".ndjson", ".dat", ".lst", ".tab", "")
BINARY_SUFFIXES = (
    *(".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".rds", ".rdata", ".sav", ".dta"),
    *(".numbers", ".db", ".sqlite", ".feather", ".parquet", ".gz", ".zip"),
)
PREDICTED = {"confidence", "abstain"}
"""Columns of the tables that `pacssl predict` and a run write."""
_PROSE = re.compile(
    r"(?i)(readme|licen[cs]es?|copying|credits?|attributions?|notice|\w*sums)(\.txt)?"
)
_LABELS = re.compile(r"(?i)(?<![a-z])(labels?|annotations?|(ground)?truth|gt)(?![a-z])")
_IMAGE_NAME = re.compile(f"(?i)[-\\w/)]{{1,40}}(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})\\b")
_LABEL_KEY = re.compile(
    r"""(?im)(?:^|["'<,;|\t])(?:labels?|class|categor(?:y|ies)|choices?|annotations?)\w*"""
    r"""(?=["'>,;|\t:=]|\r?$)|\blabel=\S"""
)
"""As a column's title, a key or a tag, and not as a word in a sentence."""


class SideFiles:
    def __init__(self, listing: Listing, images: list[Path], layout: Layout) -> None:
        self.listing, self.images, self.layout = listing, images, layout
        stems = {image.stem for image in images}
        files = [f for f in listing.files if not is_image(f) and not _PROSE.fullmatch(f.name)]
        files = [file for file in files if "submission" not in file.stem.lower()]
        # One for each image, as `1.xml` or `1.png.json`.
        sidecars = [f for f in files if f.stem in stems or f.name.partition(".")[0] in stems]
        self.sidecars = sidecars if len(sidecars) > min(2, len(images) / 2) else []
        self.files = sorted(set(files) - set(self.sidecars))
        self.predictions: set[Path] = set()

    def tables(self) -> list[Table]:
        chosen = self.listing.labels
        files = [chosen] if chosen else list(filter(self._may_be_table, self.files))
        find = Finder(self.listing, self.images if files else ())
        tables = []
        for table in (table for file in files for table in self._read(file, find)):
            if table.columns.keys() >= PREDICTED:
                self.predictions.add(table.file)
            else:
                tables.append(table)
        if chosen and chosen in self.predictions:
            raise InputError(
                f"{chosen} holds a classifier's predictions, and a certificate needs true labels. "
                f"If you corrected every row, remove its columns {some(sorted(PREDICTED))}."
            )
        if chosen and not tables:
            raise InputError(f"{chosen} {self._labels_none()}")
        return tables

    def refuse_unread_labels(self, tables: list[Table], labelled: Layout) -> None:
        """`labelled` is what was made of the tables and the folders."""
        if self.listing.labels or self.listing.label_column:
            return
        classes = labelled.classes()
        doubtful = not classes or (not labelled.origins and are_numbered(classes))
        read = self.predictions | {table.file for table in tables}
        files = [
            f for f in self.files if f not in read and self._lists_labels(f, classes, doubtful)
        ]
        # Beside true class folders, a file for each image holds its boxes or its outlines.
        sidecars = [f for f in self.sidecars[:20] if doubtful and self._holds_a_label(f)]
        if not (suspects := files or sidecars):
            return
        instead = f"`label_column: {NONE}` to do without labels"
        if labelled.origins:
            title = labelled.origins[0]
            instead = f"`labels` or `label_column` to say that the labels are {title}"
        elif classes:
            folders = some(sorted(classes), 3)
            instead = f"`label_column: {labelled.level}` if the folders ({folders}) are the classes"
        raise InputError(
            f"{self.listing.name(suspects[0])} looks like labels, but as a table it "
            f"{self._labels_none()} Give such a table with `labels`, or set {instead}."
        )

    def _labels_none(self) -> str:
        return (
            "labels none of the images. It needs a column of file names, such as "
            f"{self.listing.name(self.images[0])}, and a column of labels."
        )

    def _may_be_table(self, file: Path) -> bool:
        if file.suffix.lower() == ".parquet":
            return not parquet.holds_images(file)
        if file.suffix.lower() != ".txt":
            return file.suffix.lower() in TABLE_SUFFIXES
        classes = self.layout.classes()  # most text files beside class folders are notes or boxes
        meant = split_named_in(file.stem) or re.search("(?i)meta|group", file.stem)
        return bool(meant or LABEL_WORD.search(file.stem)) or not classes or are_numbered(classes)

    def _read(self, file: Path, find: Finder) -> list[Table]:
        suffix = file.suffix.lower()
        if file == self.listing.labels or suffix in (".csv", ".tsv", ".jsonl", ".parquet"):
            return list(read_tables(file, self.listing, find))
        try:
            tables = list(read_tables(file, self.listing, find))
        except InputError:
            return []  # it may be anything; if it looks like labels, that will stop the run
        if suffix in WORKBOOK_SUFFIXES:
            return tables
        # Any text may mention an image or hold numbers, and any number matches some `7.png`.
        named = [bool(found) for table in tables for found in table.images]
        most_images = sum(named) > len(self.images) / 2
        if not all(table.has_extensions for table in tables):
            enough = most_images and suffix == ".json"
        else:
            meant = split_named_in(file.stem) or LABEL_WORD.search(file.stem)
            enough = most_images or sum(named) >= FEW or bool(meant)
        return tables if enough and sum(named) > len(named) / 2 else []

    def _lists_labels(self, file: Path, classes: set[str], doubtful: bool) -> bool:
        suffix = file.suffix.lower()
        by_name = bool(_LABELS.search(self.listing.name(file)) or "labels" in file.name.lower())
        if suffix not in TEXT_SUFFIXES:
            return by_name and suffix in BINARY_SUFFIXES
        if suffix in ("", ".dat") and not by_name:  # these may be huge, and anything
            return False
        try:
            text, half = _text(file), len(self.images) / 2
        except InputError:
            return by_name or suffix in WORKBOOK_SUFFIXES
        names = len(set(_IMAGE_NAME.findall(text[:1_000_000])))
        has_key = bool(_LABEL_KEY.search(text[:5000]))
        if names >= min(half, FEW) and (by_name or has_key or LABEL_WORD.search(file.name)):
            return True
        # A list of the classes is far shorter than one of the images, and prose has longer lines.
        entries = text.split(",") if suffix == ".json" else text.splitlines()
        long = sum(0 < len(entry.split()) <= 4 for entry in entries) > max(half, 4 * len(classes))
        if suffix not in (".csv", ".tsv", *WORKBOOK_SUFFIXES):
            return by_name and long
        if by_name:
            return long or names > 0 or not classes
        return doubtful and (
            (has_key and long) or (names >= min(half, FEW) and bool(re.search("[,;\t]", text)))
        )

    def _holds_a_label(self, file: Path) -> bool:
        if _LABELS.search(self.listing.name(file).rpartition("/")[0]) or file.suffix == ".cls":
            return True
        if file.suffix.lower() not in TEXT_SUFFIXES:
            return False
        text = _text(file)
        return bool(_LABEL_KEY.search(text) or re.match(r"\S+(?:\s+[\d.]+)*\s*$", text[:2000]))


def refuse_labels_beside(packed: Source, listing: Listing) -> None:
    """Arrays and records have no file names, by which a table could label them."""
    for file in () if packed.classes else sorted(set(listing.files) - set(packed.files)):
        if _LABELS.search(file.name) and file.suffix.lower() in (*TEXT_SUFFIXES, *BINARY_SUFFIXES):
            raise InputError(
                f"{listing.name(file)} looks like labels, and {packed.files[0].name} has none. "
                f"Save them with the images, or set `label_column: {NONE}` to do without."
            )


def _text(file: Path) -> str:
    with reading(file):
        if file.suffix.lower() not in WORKBOOK_SUFFIXES:
            return read_text(file)
        return "\n".join(",".join(row) for grid in sheets(file) for row in grid.rows().values())
