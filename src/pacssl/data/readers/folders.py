"""Image files: in class folders, flat, or labelled by a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pacssl.data.readers.assembly import assemble
from pacssl.data.readers.labelling import with_tables
from pacssl.data.readers.layout import TOP, Layout, read_layout
from pacssl.data.readers.listing import Listing, is_image
from pacssl.data.readers.masks import find_masks
from pacssl.data.readers.side_files import SideFiles
from pacssl.data.readers.titles import NONE
from pacssl.data.source import Part, Source, counted, some
from pacssl.utils.errors import InputError


def claim(listing: Listing) -> list[Path]:
    return list(filter(is_image, listing.files))


def read(listing: Listing, classes: Sequence[str]) -> Source:
    masks = dict.fromkeys(find_masks(claimed := claim(listing), listing))
    images = [file for file in claimed if file not in masks]
    layout = read_layout(images, listing)
    beside = SideFiles(listing, images, layout)
    tables = beside.tables()
    layout = with_tables(layout, tables, listing)
    beside.refuse_unread_labels(tables, layout)

    labels, notes, parts, unlabelled = layout.labels, list(layout.notes), [], 0
    if masks:
        names = some(list(map(listing.name, masks)), 3)
        notes.append(f"Left out {counted(len(masks), 'mask')} of other images: {names}.")
    if layout.by_folder and layout.nesting:
        if layout.in_doubt:
            raise InputError(layout.nesting)
        notes.append(layout.nesting)
    for split in ("train", "val", "test"):
        files = [file for file in layout.splits if layout.splits[file] == split]
        labelled = [file for file in files if file in labels]
        if not labelled and not layout.origins:
            parts.append(_part(listing, layout, split, files))
            continue
        bare = [file for file in files if file not in labels]
        if len(set(bare) - layout.unsorted) > len(labelled) and not layout.origins:
            raise InputError(
                f"Most images in {listing.root} lie outside its class folders "
                f"({some(sorted(set(labels.values())))}). Sort them into class folders, "
                f"or set `label_column: {NONE}` to read the images as unlabelled."
            )
        if bare:
            names = some(list(map(listing.name, bare)))
            notes.append(f"Left out {counted(len(bare), 'image')} with no label: {names}.")
        unlabelled += len(bare)
        parts.append(_part(listing, layout, split, labelled))
    notes += _spelling_notes(set(labels.values()))

    format = "class folders" if labels else "unlabelled images"
    format = "images with a table of labels" if layout.origins else format
    origins = [layout.source_of_classes(), *layout.origins] if layout.by_folder else layout.origins
    files = [*layout.splits, *dict.fromkeys(table.file for table in tables), *masks]
    source = assemble(format, files, parts, some(origins), classes, notes, listing.excluded)
    nesting = layout.nesting if layout.by_folder and layout.level == TOP else ""
    unlabelled += source.unlabelled
    return replace(source, missing=layout.missing, unlabelled=unlabelled, nesting=nesting)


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
