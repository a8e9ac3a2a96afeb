"""Two sources of labels must agree. Otherwise the user says which is right."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from pacssl.data.readers.label_column import Columns, are_numbers, could_be_classes, doubt
from pacssl.data.readers.layout import Layout, are_numbered
from pacssl.data.readers.listing import Listing
from pacssl.data.readers.table import Table
from pacssl.data.readers.titles import CIRCUMSTANCE_TITLE, LABEL_WORD, ORIGIN_TITLE, bare, titled
from pacssl.data.source import counted, some
from pacssl.utils.errors import InputError

Labels = Mapping[Path, str]


def differing(one: Labels, other: Labels) -> list[Path]:
    """The images that both label, and differently. Numbers or other words may stand for names."""
    shared = [image for image in one if image in other]
    ours, theirs = ({bare(labels[image]) for image in shared} for labels in (one, other))
    if ours & theirs and (ours == theirs or not are_numbers(ours | theirs)):
        return [image for image in shared if bare(one[image]) != bare(other[image])]
    matched: dict[str, str] = {}
    for (name, partner), _ in Counter((one[x], other[x]) for x in shared).most_common():
        if name not in matched and partner not in matched.values():
            matched[name] = partner
    return [image for image in shared if matched.get(one[image]) != other[image]]


def united(labels: Labels, more: Labels) -> dict[Path, str]:
    """Of two sources that agree. The second's words for a class give way to the first's."""
    words = {name: labels[image] for image, name in more.items() if image in labels}
    return {image: words.get(name, name) for image, name in more.items()} | dict(labels)


def check_tables(table: Table, labels: Labels, earlier: str, others: Labels) -> None:
    if are_numbers(set(labels.values())):
        images = differing(labels, others)
    else:
        images = [x for x in labels if x in others and bare(labels[x]) != bare(others[x])]
    if images:
        raise InputError(
            f"{earlier} and {table.name} disagree on {counted(len(images), 'image')}: "
            f"{images[0].name} is {others[images[0]]} in one and {labels[images[0]]} in the other. "
            "Choose one with `labels`, or remove the other."
        )


def check_folders(table: Table, labels: Labels, layout: Layout, listing: Listing) -> None:
    """Folders that have nothing to do with the table's classes are mere storage."""
    classes = {bare(name) for name in set(labels.values()) if not are_numbers([name])}
    named = {path: classes & set(map(bare, path)) for path in set(layout.folders.values())}
    if any(named.values()):
        found = ((image, named.get(layout.folders.get(image, ()))) for image in labels)
        images = [image for image, names in found if names and bare(labels[image]) not in names]
    else:
        shared = {image: name for image, name in layout.labels.items() if image in labels}
        folders, names = set(shared.values()), {labels[image] for image in shared}
        if len(folders) < 2 or len(folders) != len(names) or are_numbered(folders):
            return
        images = differing(labels, shared)
        # Unrelated sources agree by chance, so ask for half of the way from there to all.
        if folders != names and len(images) > len(shared) * (1 - 1 / len(folders)) / 2:
            return
    if images:
        raise InputError(
            f"{table.name} and the class folders disagree on {counted(len(images), 'image')}: "
            f"the table says that {listing.name(images[0])} is {labels[images[0]]}. Set "
            f"`label_column: {layout.level}` if the folders are right, or "
            f"`labels: {listing.name(table.file)}` if the table is."
        )


def check_rivals(table: Table, candidates: Columns, layout: Layout) -> None:
    """Folders may be mere storage, so a column that sorts the images otherwise is their rival."""
    storage = are_numbered(layout.classes())
    suspect = storage or LABEL_WORD.search(table.file.name)
    rivals, coarser, confirmed = [], set(), False
    for title in candidates:
        said = table.by_image(table.columns[title])
        cells = {image: cell for image, cell in said.items() if image in layout.labels}
        pairs = {(cell, layout.labels[image]) for image, cell in cells.items()}
        fact = titled(CIRCUMSTANCE_TITLE, [title]) or are_numbers(set(cells.values()))
        if cells and not differing(cells, layout.labels):
            if storage or titled(ORIGIN_TITLE, [title]):
                continue
            if all(bare(cell) == bare(folder) for cell, folder in pairs):
                return
            confirmed = True
        elif could_be_classes(title, cells.values()) and (suspect or not fact):
            rivals.append(title)
            if len(pairs) == len({folder for _, folder in pairs}):
                coarser.add(title)
    if rivals and not (confirmed and coarser == set(rivals)):
        raise doubt(
            table,
            {title: candidates[title] for title in rivals},
            "has columns that could hold the labels",
            f" If the folders ({some(sorted(layout.classes()), 3)}) are the classes, set "
            f"`label_column: {layout.level}`.",
        )
