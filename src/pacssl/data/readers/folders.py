"""The reader of image files: in class folders, in one flat folder, or labelled by tables.

The package `labels` works out each file's label and split. This module builds the table from that,
and leaves out the segmentation masks that annotation tools save beside the images.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacssl.data.image_formats import open_image
from pacssl.data.image_table import ImageTable
from pacssl.data.readers.assembly import join_parts, make_part
from pacssl.data.readers.labels.hierarchy import TOP_FOLDER, Hierarchy, read_hierarchy
from pacssl.data.readers.labels.labelling import Labelling, combine_labels
from pacssl.data.readers.labels.side_files import SideFiles
from pacssl.data.readers.listing import Listing, is_image
from pacssl.data.tables.vocabulary import NO_COLUMN
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:mask|seg|segmentation|label|labelid|annotation|anno|outline|trimap|gt|roi"
    r"|ground[ _-]?truth)s?(?![a-z])"
)
_IMAGE_WORD = re.compile(r"(?<![a-z])(?:image|img|scan|raw)(?![a-z])")
_MASKS_OPENED = 20
"""The pixels of about so many suspected masks decide for all of them."""


def find_files(listing: Listing) -> list[Path]:
    """Return the listed image files."""
    return list(filter(is_image, listing.files))


def read(listing: Listing) -> ImageTable:
    """Read the image files, with the labels and splits that folders and tables give them."""
    files = find_files(listing)
    masks = dict.fromkeys(_find_masks(files, listing))  # an ordered set
    images = [file for file in files if file not in masks]
    hierarchy = read_hierarchy(images, listing)
    side_files = SideFiles(listing, images, hierarchy)
    tables = side_files.read_tables()
    labelling = combine_labels(hierarchy, tables, listing)
    side_files.check_no_unread_labels(tables, labelling)

    notes = list(labelling.notes)
    if masks:
        names = format_list(list(map(listing.name, masks)), 3)
        notes.append(f"Left out {format_count(len(masks), 'mask')} of other images: {names}.")
    nesting = hierarchy.nesting if labelling.uses_folders else ""
    if nesting and hierarchy.is_ambiguous:
        raise InputError(nesting)
    if nesting:
        notes.append(nesting)
    parts = [
        _read_split(split, labelling, hierarchy, listing, notes)
        for split in ("train", "val", "test")
    ]
    notes += _note_similar_classes(set(labelling.labels.values()))

    format = "class folders" if labelling.labels else "unlabelled images"
    folder_sources = [hierarchy.describe_labels()] if labelling.uses_folders else []
    table = join_parts(
        parts,
        format="images with a table of labels" if labelling.table_sources else format,
        files=[*labelling.splits, *dict.fromkeys(table.file for table in tables), *masks],
        labels_from=format_list(folder_sources + labelling.table_sources),
        excluded=listing.settings.exclude_labels,
        class_order=listing.class_names,
        notes=notes,
    )
    unlabelled = table.left_out["unlabelled"] + len(labelling.splits) - sum(map(len, parts))
    return replace(
        table,
        missing=labelling.missing,
        left_out={**table.left_out, "unlabelled": unlabelled},
        nesting=nesting if hierarchy.level == TOP_FOLDER else "",
    )


def _read_split(
    split: str, labelling: Labelling, hierarchy: Hierarchy, listing: Listing, notes: list[str]
) -> ImageTable:
    """Make the part for one split. If some images are labelled, leave out and note the others."""
    labels = labelling.labels
    files = [file for file, its_split in labelling.splits.items() if its_split == split]
    labelled = [file for file in files if file in labels]
    if labelled or labelling.table_sources:
        unlabelled = [file for file in files if file not in labels]
        stray = set(unlabelled) - hierarchy.unsorted
        if len(stray) > len(labelled) and not labelling.table_sources:
            raise InputError(
                f"Most images in {listing.root} lie outside its class folders "
                f"({format_list(sorted(set(labels.values())))}). Sort them into class folders, "
                f"or set `label_column: {NO_COLUMN}` to read the images as unlabelled."
            )
        if unlabelled:
            count = format_count(len(unlabelled), "image")
            names = format_list(list(map(listing.name, unlabelled)))
            notes.append(f"Left out {count} with no label: {names}.")
        files = labelled
    return make_part(
        split,
        names=list(map(listing.name, files)),
        pictures=lambda: files,
        labels=[labels[file] for file in labelled],
        columns={
            title: [cells.get(file, "") for file in files]
            for title, cells in labelling.columns.items()
        },
    )


def _note_similar_classes(classes: set[str]) -> list[str]:
    """Note classes that differ only in case. `A` and `a` may be two letters, or one typo."""
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[name.casefold()].append(name)
    similar = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    note = f"These differ only in case, and count as separate classes: {format_list(similar)}."
    return [note] if similar else []


# Masks


def _find_masks(files: list[Path], listing: Listing) -> list[Path]:
    """Find the files whose path says `mask`, that share an image's name, and that look flat.

    The pixels count too, since `mask/1.png` may as well be the photo of a masked face.
    """
    mask_words = {file: len(_MASK_WORD.findall(listing.name(file).lower())) for file in files}
    in_every_path = min(mask_words.values())  # as in `mask data/`, such a word says nothing
    suspects = [file for file in files if mask_words[file] > in_every_path]
    if not suspects:
        return []
    images = {_subject(file): file for file in files if mask_words[file] == in_every_path}
    image_of = {}
    for file in suspects:
        subject = _subject(file)
        if image := images.get(subject) or images.get(subject[:-1]):  # as in `case_7_mask_2.png`
            image_of[file] = image
    sample = list(image_of)[:: len(image_of) // _MASKS_OPENED + 1]
    flat = sum(_flatness(file) >= max(0.8, _flatness(image_of[file]) + 0.01) for file in sample)
    return list(image_of) if flat > len(sample) / 2 else []


def _subject(file: Path) -> tuple[str, ...]:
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
