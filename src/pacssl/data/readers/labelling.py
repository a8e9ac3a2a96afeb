"""Choose the tables that label a folder of images, and join them."""

from collections import defaultdict
from pathlib import Path

from pacssl.data.readers.listing import Listing
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.table import Table, read_table
from pacssl.data.source import some, split_named_in
from pacssl.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")


def read_labels(listing: Listing, images: list[Path], has_classes: bool) -> dict[Path, Table]:
    """One table, or one for each split. Class folders yield only to a column titled `label`."""
    files = [file for file in listing.files if file.suffix.lower() in TABLE_SUFFIXES]
    if not files and not listing.labels:
        return {}
    find = Finder(listing, images)
    if listing.labels:
        table = read_table(listing.labels, listing, find, must_be_titled=False)
        if table is None:
            raise _no_labels(listing.labels, listing, images)
        return {listing.labels: table}

    tables = {f: table for f in files if (table := read_table(f, listing, find, has_classes))}
    if not tables and not has_classes:
        meant = [file for file in files if "label" in file.stem.lower()]
        if meant:
            raise _no_labels(meant[0], listing, images)
    if len(tables) > 1:
        splits = {file: split_named_in(listing.name(file)) for file in tables}
        labelled = [image for table in tables.values() for image in table.labels]
        if None in splits.values() or len(set(labelled)) < len(labelled):
            raise InputError(
                f"Several tables name these images: {some([listing.name(f) for f in tables])}. "
                "Choose one with `labels`."
            )
        for file, table in tables.items():
            table.splits = dict.fromkeys(table.labels, str(splits[file])) | table.splits
    return tables


def spelling_notes(labels: set[str]) -> list[str]:
    """`A` and `a` may be two letters or one slip, so they stay apart and the user is told."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    note = f"These differ only in case, and count as separate classes: {some(alike)}."
    return [note] if alike else []


def _no_labels(file: Path, listing: Listing, images: list[Path]) -> InputError:
    return InputError(
        f"{file} labels none of the images in {listing.root}. It needs a column of file names, "
        f"such as {listing.name(images[0])}, and a column of labels."
    )
