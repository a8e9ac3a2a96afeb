"""Image files: in class folders, flat, or labelled by a table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pacssl.data.readers import parquet
from pacssl.data.readers.layout import LEVELS, Layout, read_layout
from pacssl.data.readers.listing import TABLE_SUFFIXES, Listing, is_image
from pacssl.data.readers.titles import NONE, no_such_column
from pacssl.data.source import Part, Source, assemble, counted, some, split_named_in
from pacssl.errors import InputError


def claim(listing: Listing) -> list[Path]:
    return list(filter(is_image, listing.files))


def read(listing: Listing, classes: Sequence[str]) -> Source:
    images = claim(listing)
    layout = read_layout(images, listing)
    if tables := _tables(listing, images, layout):
        from pacssl.data.readers.labelling import with_tables  # pandas is slow to import

        layout = with_tables(layout, tables, images, listing)
    elif listing.label_column and listing.label_column not in (NONE, *LEVELS):
        raise no_such_column(listing.label_column, [*LEVELS, NONE], listing.root)

    labels, notes, parts = layout.labels, list(layout.notes), []
    if layout.by_folder and layout.nesting:
        if layout.in_doubt:
            raise InputError(layout.nesting)
        notes.append(layout.nesting)
    for split in ("train", "val", "test"):
        files = [file for file in layout.splits if layout.splits[file] == split]
        labelled = [file for file in files if file in labels]
        if not labelled and not layout.by_table:
            parts.append(_part(listing, layout, split, files))
            continue
        bare = [listing.name(file) for file in files if file not in labels]
        if len(bare) > len(labelled) and not layout.by_table:
            raise InputError(
                f"Most images in {listing.root} lie outside its class folders "
                f"({some(sorted(set(labels.values())))}). Sort them into class folders, "
                f"or set `label_column: {NONE}` to read the images as unlabelled."
            )
        if bare:
            notes.append(f"Left out {counted(len(bare), 'image')} with no label: {some(bare)}.")
        parts.append(_part(listing, layout, split, labelled))
    notes += _spelling_notes(set(labels.values()))

    format = "class folders" if labels else "unlabelled images"
    format = "images with a table of labels" if layout.by_table else format
    files = [*layout.splits, *layout.tables]
    origin = (
        some(list(map(listing.name, layout.tables))) if layout.by_table else "the class folders"
    )
    source = assemble(format, files, parts, origin, classes, notes, listing.excluded)
    return replace(source, missing=layout.missing)


def _tables(listing: Listing, images: list[Path], layout: Layout) -> list[Path]:
    if listing.labels:
        return [listing.labels]
    stems = {image.stem for image in images}
    all_labelled = layout.classes() and len(layout.labels) == len(layout.splits)
    wanting = not all_labelled or listing.label_column or listing.group

    def may_label(file: Path) -> bool:
        suffix, stem = file.suffix.lower(), file.stem.lower()
        if suffix == ".txt":  # most are notes, or belong to a single image
            meant = split_named_in(stem) or re.search("label|annot|class|truth|meta|group", stem)
            return bool(wanting and meant and file.stem not in stems)
        if suffix == ".parquet":
            return not parquet.holds_images(file)
        return suffix in TABLE_SUFFIXES and "submission" not in stem

    return list(filter(may_label, listing.files))


def _part(listing: Listing, layout: Layout, split: str, files: list[Path]) -> Part:
    return Part(
        split,
        len(files),
        lambda: files,
        lambda index: listing.name(files[index]),
        [layout.labels[file] for file in files if file in layout.labels] or None,
        columns={t: [cells.get(file, "") for file in files] for t, cells in layout.columns.items()},
    )


def _spelling_notes(labels: set[str]) -> list[str]:
    """`A` and `a` may be two letters or one slip, so they stay apart and the user is told."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    note = f"These differ only in case, and count as separate classes: {some(alike)}."
    return [note] if alike else []
