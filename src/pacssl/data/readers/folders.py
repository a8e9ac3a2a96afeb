"""Image files: in class folders, flat, or labelled by a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pacssl.data.readers.labelling import read_labels, spelling_notes
from pacssl.data.readers.listing import Listing
from pacssl.data.source import SPLIT_WORDS, Part, Source, assemble, counted, some, split_named_in
from pacssl.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    *(".heic", ".heif"),  # not decoded, but photographs must not vanish without a word
)

Folders = dict[Path, tuple[str, ...]]
"""For each image, the names of the folders that lead to it."""


def claim(listing: Listing) -> list[Path]:
    return [file for file in listing.files if file.name.lower().endswith(IMAGE_SUFFIXES)]


def read(listing: Listing, classes: Sequence[str]) -> Source:
    images = claim(listing)
    splits = _by_split({file: tuple(listing.name(file).split("/")[:-1]) for file in images})
    split_of = {file: name for name, split in splits.items() for file in split}
    labels = {file: path[0] for split in splits.values() for file, path in split.items() if path}
    format = "class folders" if labels else "unlabelled images"

    notes, missing, facts = [], [], {}
    if tables := read_labels(listing, images, has_classes=bool(labels)):
        if any(table.labels for table in tables.values()):
            format, labels = "images with a table of labels", {}
        for table in tables.values():
            labels |= table.labels
            facts |= table.facts
            split_of |= table.splits
            notes += table.notes
            missing += table.missing

    parts = []
    for split in ("train", "val", "test"):
        files = [file for file in split_of if split_of[file] == split]
        labelled = [file for file in files if file in labels]
        bare = [listing.name(file) for file in files if file not in labels]
        if not labelled and not (tables and labels):
            parts.append(_part(listing, split, files, None, facts))
            continue
        if len(bare) > len(labelled) and not tables:
            raise InputError(
                f"Most images in {listing.root} lie outside its class folders "
                f"({some(sorted(set(labels.values())))}). Sort them into class folders, "
                "or move those folders away to read the images as unlabelled."
            )
        if bare:
            notes.append(f"Left out {counted(len(bare), 'image')} with no label: {some(bare)}.")
        parts.append(_part(listing, split, labelled, [labels[file] for file in labelled], facts))
    notes += spelling_notes(set(labels.values()))
    return replace(assemble(format, [*split_of, *tables], parts, classes, notes), missing=missing)


def _part(
    listing: Listing,
    split: str,
    files: list[Path],
    labels: list[str] | None,
    facts: dict[Path, dict[str, str]],
) -> Part:
    titles = dict.fromkeys(title for row in facts.values() for title in row)
    columns = {title: [facts.get(file, {}).get(title, "") for file in files] for title in titles}
    return Part(
        split,
        len(files),
        lambda: files,
        lambda index: listing.name(files[index]),
        labels,
        columns=columns,
    )


def _by_split(images: Folders) -> dict[str, Folders]:
    """Group by `train/`, `val/` and `test/`, and strip all that lies above the class folders."""
    images = _unwrapped(images, keep=0)
    split_of = _split_folders({path[0] for path in images.values() if path})
    if not split_of:
        return {"train": images}
    splits: dict[str, Folders] = defaultdict(dict)
    for file, path in images.items():
        if path and path[0] in split_of:
            splits[split_of[path[0]]][file] = path[1:]
    return {name: _unwrapped(split, keep=1) for name, split in splits.items()}


def _split_folders(names: set[str]) -> dict[str, str]:
    """It takes two: one folder called `train`, beside `bus` and `car`, is a class."""
    loose = {name: split for name in names if (split := split_named_in(name))}
    exact = {name: split for name, split in loose.items() if name.lower() in SPLIT_WORDS}
    found = loose if len(loose) == len(names) else exact
    return found if len(set(found.values())) > 1 else {}


def _unwrapped(images: Folders, keep: int) -> Folders:
    """Drop the folders that all images share, as unpacking an archive leaves them."""
    paths = set(images.values())
    depth = 0
    while all(len(path) > depth + keep for path in paths) and len({p[depth] for p in paths}) == 1:
        depth += 1
    return {file: path[depth:] for file, path in images.items()}
