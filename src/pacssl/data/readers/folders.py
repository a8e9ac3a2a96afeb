"""The reader of image files: in class folders, in one flat folder, or labelled by tables.

The package `labels` works out each file's label and split. This module finds the tables for it, and
leaves out the segmentation masks that annotation tools save beside the images.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacssl.data.decoding import open_image
from pacssl.data.image_table import GIVEN, ImageTable
from pacssl.data.readers import parquet
from pacssl.data.readers.assembly import Part, join_parts
from pacssl.data.readers.labels.hierarchy import TOP_FOLDER, Hierarchy, are_numbered, classes_of
from pacssl.data.readers.labels.label_tables import ImageFinder, LabelTable, read_label_tables
from pacssl.data.readers.labels.labelling import Labelling
from pacssl.data.readers.labels.requests import is_named_like_request
from pacssl.data.readers.listing import Listing, is_image
from pacssl.data.safeguards import report_unreadable
from pacssl.data.tables.vocabulary import (
    FEW,
    IMAGE_SUFFIXES,
    LABEL_WORD,
    NO_COLUMN,
    TABLE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    split_named_in,
)
from pacssl.utils.errors import InputError
from pacssl.utils.storage import read_text
from pacssl.utils.text import format_count, format_list

_TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".yaml", ".yml", ".ndjson", ".dat", ".lst", ".tab", "")
_BINARY_SUFFIXES = (
    *(".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".rds", ".rdata", ".sav", ".dta"),
    *(".numbers", ".db", ".sqlite", ".feather", ".parquet", ".gz", ".zip"),
)
_PREDICTION_TITLES = {"confidence", "abstain"}
"""The tables that `pacssl predict` and a run write have these columns."""
_PROSE_FILE = re.compile(
    r"(?i)(readme|licen[cs]es?|copying|credits?|attributions?|notice|\w*sums)(\.txt)?"
)
_LABELS_IN_NAME = re.compile(r"(?i)(?<![a-z])(labels?|annotations?|(ground)?truth|gt)(?![a-z])")
_IMAGE_NAME = re.compile(f"(?i)[-\\w/)]{{1,40}}(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})\\b")
_LABEL_KEY = re.compile(
    r"""(?im)(?:^|["'<,;|\t])(?:labels?|class|categor(?:y|ies)|choices?|annotations?)\w*"""
    r"""(?=["'>,;|\t:=]|\r?$)|\blabel=\S"""
)
"""A word like `label` as a column's title, a key or a tag, but not within a sentence."""
_CLASS_AND_NUMBERS = re.compile(r"\S+(?:\s+[\d.]+)*\s*$")
"""The whole text of a file that gives one image's class, perhaps with a box."""

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:mask|seg|segmentation|label|labelid|annotation|anno|outline|trimap|gt|roi"
    r"|ground[ _-]?truth)s?(?![a-z])"
)
_IMAGE_WORD = re.compile(r"(?<![a-z])(?:image|img|scan|raw)(?![a-z])")
_SAMPLE_SIZE = 20
"""About so many sidecars, or suspected masks, are opened and decide for all of them."""


def read(listing: Listing) -> ImageTable:
    """Read the image files, with the labels and splits that folders and tables give them."""
    masks = dict.fromkeys(_find_masks(listing))  # an ordered set
    images = [file for file in listing.images if file not in masks]
    hierarchy = Hierarchy(images, listing)
    side_files = _SideFiles(listing, images, hierarchy)
    tables = side_files.read_tables()
    labelling = Labelling(hierarchy, tables, listing)
    if not listing.labels_are_named:
        side_files.check_no_unread_labels(tables, labelling)

    notes = labelling.notes
    if masks:
        names = format_list(list(map(listing.name, masks)), 3)
        notes.append(f"Left out {format_count(len(masks), 'mask')} of other images: {names}.")
    nesting = hierarchy.nesting if labelling.uses_folders else ""
    if nesting and hierarchy.is_ambiguous:
        raise InputError(nesting)
    if nesting:
        notes.append(nesting)
    parts = [_read_split(split, labelling, hierarchy.unsorted, listing) for split in GIVEN]
    notes += _note_similar_classes(set(labelling.labels.values()))

    format = "class folders" if labelling.labels else "unlabelled images"
    if labelling.table_sources:
        format = "images with a table of labels"
    files = [*labelling.splits, *dict.fromkeys(table.file for table in tables), *masks]
    folder_sources = [hierarchy.describe_labels()] if labelling.uses_folders else []
    labels_from = format_list(folder_sources + labelling.table_sources)
    table = join_parts(parts, listing, format, files, labels_from, notes)
    nesting = nesting if hierarchy.level == TOP_FOLDER else ""
    return replace(table, missing=labelling.missing, nesting=nesting, has_files=True)


def _read_split(split: str, labelling: Labelling, unsorted: set[Path], listing: Listing) -> Part:
    """Make the part for one split. If some of its images are labelled, note the others."""
    labels = labelling.labels
    files = [file for file, its_split in labelling.splits.items() if its_split == split]
    labelled = [file for file in files if file in labels]
    has_labels = bool(labelled or labelling.table_sources)
    if has_labels:
        unlabelled = [file for file in files if file not in labels]
        if len(set(unlabelled) - unsorted) > len(labelled) and not labelling.table_sources:
            raise InputError(
                f"Most images in {listing.root} lie outside its class folders "
                f"({format_list(sorted(set(labels.values())))}). Sort them into class folders, "
                f"or set `label_column: {NO_COLUMN}` to read the images as unlabelled."
            )
        if unlabelled:
            count = format_count(len(unlabelled), "image")
            shown = format_list(list(map(listing.name, unlabelled)))
            labelling.notes.append(f"Found {count} with no label: {shown}.")
    names, columns = list(map(listing.name, files)), labelling.columns
    cells = {title: [columns[title].get(file, "") for file in files] for title in columns}
    label_cells = [labels.get(file, "") for file in files] if has_labels else None
    return Part(split, names, lambda: files, label_cells, cells)


def _note_similar_classes(classes: set[str]) -> list[str]:
    """Note classes that differ only in case. `A` and `a` may be two letters, or one typo."""
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[name.casefold()].append(name)
    similar = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    note = f"These differ only in case, and count as separate classes: {format_list(similar)}."
    return [note] if similar else []


class _SideFiles:
    """The files beside the images: label tables, labels that cannot be read, and the rest.

    A file that looks like labels but cannot be used raises an error. Otherwise the images would
    silently count as unlabelled, or their storage folders as classes.
    """

    def __init__(self, listing: Listing, images: list[Path], hierarchy: Hierarchy) -> None:
        self._listing, self._images, self._hierarchy = listing, images, hierarchy
        files = [
            file
            for file in listing.files
            if not is_image(file)
            and not _PROSE_FILE.fullmatch(file.name)
            and "submission" not in file.stem.lower()
        ]
        # A sidecar is a file for one image, such as `1.xml` or `1.png.json`.
        stems = {image.stem for image in images}
        sidecars = [file for file in files if {file.stem, file.name.partition(".")[0]} & stems]
        self._sidecars = sidecars if len(sidecars) > min(2, len(images) / 2) else []
        self._files = sorted(set(files) - set(self._sidecars))
        self._prediction_files: set[Path] = set()

    def read_tables(self) -> list[LabelTable]:
        """Read the table that the user chose, or else every table that names some images.

        The tables of `pacssl label` are read in either case.
        """
        chosen = self._listing.labels_file
        files = list(filter(is_named_like_request if chosen else self._may_be_table, self._files))
        files = list(dict.fromkeys([chosen, *files])) if chosen else files
        if not files:
            return []
        finder = ImageFinder(self._listing, self._images)
        tables = []
        for table in (table for file in files for table in self._read(file, finder)):
            if table.columns.keys() >= _PREDICTION_TITLES:
                self._prediction_files.add(table.file)
            else:
                tables.append(table)
        if chosen in self._prediction_files:
            raise InputError(
                f"{chosen} holds a classifier's predictions, and a certificate needs true labels. "
                "If you corrected every row, remove its columns "
                f"{format_list(sorted(_PREDICTION_TITLES))}."
            )
        if chosen and not any(table.file == chosen for table in tables):
            raise InputError(f"{chosen} labels none of the images. {self._describe_needs()}")
        return tables

    def check_no_unread_labels(self, tables: list[LabelTable], labelling: Labelling) -> None:
        """Raise an error if a file looks like labels, and is not among the `tables`."""
        classes = classes_of(labelling.labels)
        lacks_classes = not classes or (not labelling.table_sources and are_numbered(classes))
        read = self._prediction_files | {table.file for table in tables}
        read |= set(filter(is_named_like_request, self._files))  # its images may have moved
        unread = [file for file in self._files if file not in read]
        suspects = [file for file in unread if self._lists_labels(file, classes, lacks_classes)]
        if lacks_classes:  # beside true class folders, sidecars hold boxes or outlines
            suspects += filter(self._holds_one_label, self._sidecars[:_SAMPLE_SIZE])
        if not suspects:
            return

        if labelling.table_sources:
            source = labelling.table_sources[0]
            remedy = f"`labels` or `label_column` to say that the labels are {source}"
        elif classes:
            level, folders = self._hierarchy.level, format_list(sorted(classes), 3)
            remedy = f"`label_column: {level}` if the folders ({folders}) are the classes"
        else:
            remedy = f"`label_column: {NO_COLUMN}` to do without labels"
        raise InputError(
            f"{self._listing.name(suspects[0])} looks like labels, but as a table it labels none "
            f"of the images. {self._describe_needs()} Give such a table with `labels`, or set "
            f"{remedy}."
        )

    def _describe_needs(self) -> str:
        example = self._listing.name(self._images[0])
        return f"It needs a column of file names, such as {example}, and a column of labels."

    def _may_be_table(self, file: Path) -> bool:
        suffix = file.suffix.lower()
        if suffix == ".parquet":
            return not parquet.holds_images(file)
        if suffix != ".txt":
            return suffix in TABLE_SUFFIXES
        # Most text files beside class folders are notes or boxes, unless their name says otherwise.
        if _is_named_like_table(file) or re.search("(?i)meta|group", file.stem):
            return True
        return not self._hierarchy.classes or are_numbered(self._hierarchy.classes)

    def _read(self, file: Path, finder: ImageFinder) -> list[LabelTable]:
        """Read a file's tables. Text and JSON may be anything, so they must name many images."""
        suffix = file.suffix.lower()
        if file == self._listing.labels_file or suffix in (".csv", ".tsv", ".jsonl", ".parquet"):
            return list(read_label_tables(file, finder))
        try:
            tables = list(read_label_tables(file, finder))
        except InputError:
            return []  # if it looks like labels, `check_no_unread_labels` will say so
        if suffix in WORKBOOK_SUFFIXES:
            return tables

        # Any text may mention an image or hold numbers, and any number matches some `7.png`.
        rows = [matches for table in tables for matches in table.matches]
        matched = sum(map(bool, rows))
        names_most_images = matched > len(self._images) / 2
        if all(table.has_extensions for table in tables):
            is_table = names_most_images or matched >= FEW or _is_named_like_table(file)
        else:
            is_table = names_most_images and suffix == ".json"
        return tables if is_table and matched > len(rows) / 2 else []

    def _lists_labels(self, file: Path, classes: set[str], lacks_classes: bool) -> bool:
        """Guess from its name and its text whether a file lists the labels of many images."""
        suffix = file.suffix.lower()
        named_labels = (
            bool(_LABELS_IN_NAME.search(self._listing.name(file))) or "labels" in file.name.lower()
        )
        if suffix not in _TEXT_SUFFIXES:
            return named_labels and suffix in _BINARY_SUFFIXES
        if suffix in ("", ".dat") and not named_labels:  # these may be huge, and hold anything
            return False
        try:
            text = _read_as_text(file)
        except InputError:
            return named_labels or suffix in WORKBOOK_SUFFIXES

        half_of_images = len(self._images) / 2
        image_names = set(_IMAGE_NAME.findall(text[:1_000_000]))
        names_images = len(image_names) >= min(half_of_images, FEW)
        has_label_key = bool(_LABEL_KEY.search(text[:5000]))
        if names_images and (named_labels or has_label_key or LABEL_WORD.search(file.name)):
            return True

        # A list of the classes is far shorter than one of the images, and prose has longer lines.
        entries = text.split(",") if suffix == ".json" else text.splitlines()
        short_entries = sum(0 < len(entry.split()) <= 4 for entry in entries)
        is_long_list = short_entries > max(half_of_images, 4 * len(classes))
        if suffix not in (".csv", ".tsv", *WORKBOOK_SUFFIXES):
            return named_labels and is_long_list
        if named_labels:
            return is_long_list or bool(image_names) or not classes
        has_columns = bool(re.search("[,;\t]", text))
        return lacks_classes and (
            (has_label_key and is_long_list) or (names_images and has_columns)
        )

    def _holds_one_label(self, sidecar: Path) -> bool:
        """Guess from its folder and its text whether a sidecar gives its image's label."""
        folder = self._listing.name(sidecar).rpartition("/")[0]
        if _LABELS_IN_NAME.search(folder) or sidecar.suffix == ".cls":
            return True
        if sidecar.suffix.lower() not in _TEXT_SUFFIXES:
            return False
        text = _read_as_text(sidecar)
        return bool(_LABEL_KEY.search(text) or _CLASS_AND_NUMBERS.match(text[:2000]))


def check_no_labels_beside(packed: ImageTable, listing: Listing) -> None:
    """Raise an error if unlabelled packed images have a file beside them that looks like labels.

    Such images have no file names, by which a table could label them.
    """
    for file in sorted(set(listing.files) - set(packed.files)):
        is_data = file.suffix.lower() in (*_TEXT_SUFFIXES, *_BINARY_SUFFIXES)
        if is_data and _LABELS_IN_NAME.search(file.name):
            raise InputError(
                f"{listing.name(file)} looks like labels, and {packed.files[0].name} has none. "
                f"Save them with the images, or set `label_column: {NO_COLUMN}` to do without."
            )


def _is_named_like_table(file: Path) -> bool:
    return bool(split_named_in(file.stem) or LABEL_WORD.search(file.stem))


def _read_as_text(file: Path) -> str:
    """Return a file's text, and for a workbook its cells as in a CSV file."""
    with report_unreadable(file):
        if file.suffix.lower() not in WORKBOOK_SUFFIXES:
            return read_text(file)
        from pacssl.data.tables.table_files import load_workbook  # imports pyarrow, which is slow

        rows = (row for sheet in load_workbook(file) for row in sheet.head(len(sheet)).values())
        return "\n".join(map(",".join, rows))


def _find_masks(listing: Listing) -> list[Path]:
    """Find the files whose path says `mask`, that share an image's name, and that look flat.

    The pixels count too, since `mask/1.png` may as well be the photo of a masked face.
    """
    files = listing.images
    mask_words = {file: len(_MASK_WORD.findall(listing.name(file).lower())) for file in files}
    in_every_path = min(mask_words.values())  # as in `mask data/`, such a word says nothing
    suspects = [file for file in files if mask_words[file] > in_every_path]
    if not suspects:
        return []
    images = {_subject_words(file): file for file in files if mask_words[file] == in_every_path}
    image_of = {}
    for file in suspects:
        subject = _subject_words(file)
        if image := images.get(subject) or images.get(subject[:-1]):  # as in `case_7_mask_2.png`
            image_of[file] = image
    sample = list(image_of)[:: len(image_of) // _SAMPLE_SIZE + 1]
    flat = sum(_flatness(file) >= max(0.8, _flatness(image_of[file]) + 0.01) for file in sample)
    return list(image_of) if flat > len(sample) / 2 else []


def _subject_words(file: Path) -> tuple[str, ...]:
    """Return the words `case` and `7` for both `case_7_mask.png` and `Case 7 image.jpg`."""
    stem = _IMAGE_WORD.sub(" ", _MASK_WORD.sub(" ", file.stem.lower()))
    return tuple(re.findall(r"[^\W_]+", stem))


def _flatness(file: Path) -> float:
    """Return the share of the pixels that have one of the 16 most common values."""
    with suppress(InputError), open_image(file) as image:
        values = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
        counts = np.unique(values, return_counts=True)[1]
        return np.sort(counts)[-16:].sum() / values.size
    return 0
