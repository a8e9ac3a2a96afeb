"""Combine what the folders and the tables say about each image file.

Two sources of labels must agree. Where they do not, the user has to say which is right.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.labels.hierarchy import LEVELS, Hierarchy, are_numbered, classes_of
from pacssl.data.readers.labels.label_columns import (
    ORIGIN_TITLE,
    TextColumns,
    candidate_columns,
    columns_holding,
    could_be_classes,
    doubt_error,
    find_evident_column,
    find_remaining_column,
    merge_one_hot_columns,
    only_column,
)
from pacssl.data.readers.labels.label_tables import LabelTable
from pacssl.data.readers.listing import Listing
from pacssl.data.tables.vocabulary import (
    LABEL_WORD,
    NO_COLUMN,
    NO_LABEL,
    ONE_HOT,
    are_numbers,
    find_no_label_marks,
    find_title,
    loose_spelling,
    split_named_in,
    title_matches,
    unknown_label_column,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

_Labels = Mapping[Path, str]
_LabelTitles = dict[LabelTable, str]
"""The title of the column of labels, for each table that has one."""

_CIRCUMSTANCE_TITLE = re.compile(
    r"(.*[ _.-])?(site|camera|device|photographer|author|owner|source|licen[cs]e|date|time|format)"
)
"""The title of a column that says how an image was taken, not what it shows."""


@dataclass
class Labelling:
    """What the folders and the tables together say about each image file."""

    splits: dict[Path, str]
    """In the order of the data set. An image that is not listed here is not used."""
    labels: dict[Path, str] = field(default_factory=dict)
    columns: dict[str, dict[Path, str]] = field(default_factory=dict)
    """The tables' other columns, by title."""
    table_sources: list[str] = field(default_factory=list)
    """The columns that gave labels, in words."""
    uses_folders: bool = False
    """Whether some labels come from the folders."""
    missing: list[str] = field(default_factory=list)
    """A message for each image that a table labels and that does not exist."""
    notes: list[str] = field(default_factory=list)


def combine_labels(hierarchy: Hierarchy, tables: list[LabelTable], listing: Listing) -> Labelling:
    """Label the images by the tables, and by the folders in splits that no table labels."""
    settings = listing.settings
    labelling = Labelling(dict(hierarchy.splits))
    label_titles: _LabelTitles = {}
    if settings.label_column not in (NO_COLUMN, *LEVELS):
        label_titles = _choose_label_columns(tables, hierarchy, listing, labelling.notes)
    for table, title in label_titles.items():
        _add_table(labelling, table, title, hierarchy, listing, len(label_titles))

    folder_classes = classes_of(hierarchy.labels)
    folders_can_stand_in = folder_classes and not are_numbered(folder_classes)
    if label_titles and not labelling.labels and (_user_chose(listing) or not folders_can_stand_in):
        raise InputError(
            f"No image has a label in {_describe_column(*next(iter(label_titles.items())))}. Fill "
            f"it in, choose others with `label_column`, or set `label_column: {NO_COLUMN}`."
        )
    if not label_titles and not folder_classes:  # tables without labels may still give splits
        for table in tables:
            images = table.by_image(table.image_names)
            labelling.splits |= _stated_splits(table, images, len(tables))

    # The folders label the splits that no table does, provided that they name the same classes.
    covered = {labelling.splits.get(image) for image in labelling.labels}
    from_folders = {
        image: label
        for image, label in hierarchy.labels.items()
        if labelling.splits[image] not in covered
    }
    if labelling.labels and set(from_folders.values()).isdisjoint(labelling.labels.values()):
        from_folders = {}
    labelling.labels = from_folders | labelling.labels
    labelling.uses_folders = bool(from_folders)
    labelling.columns = _collect_other_columns(tables, label_titles, settings)
    return labelling


def _user_chose(listing: Listing) -> bool:
    """Return whether a setting says where the labels are."""
    return bool(listing.labels_file or listing.settings.label_column)


# Which columns hold labels


def _choose_label_columns(
    tables: list[LabelTable], hierarchy: Hierarchy, listing: Listing, notes: list[str]
) -> _LabelTitles:
    """Take the evident columns of labels, and judge the other tables in their light."""
    settings = listing.settings
    evident = {table: title for table in tables if (title := find_evident_column(table, settings))}
    if settings.label_column and not evident:
        choices = [title for table in tables for title in table.columns] or [*LEVELS, NO_COLUMN]
        where = format_list([table.name for table in tables] or [listing.root])
        raise unknown_label_column(settings.label_column, choices, where)
    classes = {cell for table, title in evident.items() for cell in table.columns[title]}
    classes = (classes - NO_LABEL) or classes_of(hierarchy.labels)
    titles_seen = {title for table in evident for title in table.columns}
    labelled = {
        image for table, title in evident.items() for image in table.by_image(table.columns[title])
    }

    chosen = dict(evident)
    for table in (table for table in tables if table not in evident):
        images = [matches[0] for matches in table.matches if matches]
        candidates, title = candidate_columns(table, settings), None
        if ONE_HOT in evident.values() and classes & candidates.keys():
            # One-hot like the other table, although some row has no 1.
            title = merge_one_hot_columns(table, settings)
        elif labelled.intersection(images):
            # A second opinion on labelled images, if it names the same classes.
            if not settings.label_column and not are_numbers(classes):
                title = next(iter(columns_holding(classes, candidates)), None)
        elif not classes or table.file == listing.labels_file:
            # The only source of labels.
            title = find_remaining_column(table, candidates)
            if title is None and candidates:
                notes.append(
                    f"The columns of {table.name} ({format_list(list(candidates))}) hold captions "
                    "or measurements, not classes. `label_column` would take one for labels."
                )
        elif not evident and sum(image in hierarchy.labels for image in images) > len(images) / 2:
            # Facts about images in class folders.
            _check_folders_are_the_classes(table, candidates, hierarchy)
        elif evident or any(image in hierarchy.splits for image in images):
            # The labels of another split, under a title that the other tables do not use.
            new = {title: cells for title, cells in candidates.items() if title not in titles_seen}
            title = only_column(columns_holding(classes, new), table)
        if title:
            chosen[table] = title
    # Names say more than numbers, so of tables that agree, one with names comes first.
    in_order = sorted(chosen, key=lambda table: are_numbers(table.columns[chosen[table]]))
    return {table: chosen[table] for table in in_order}


def _check_folders_are_the_classes(
    table: LabelTable, candidates: TextColumns, hierarchy: Hierarchy
) -> None:
    """Raise an error if a column could be the classes, and the folders mere storage."""
    folder_labels, folder_classes = hierarchy.labels, classes_of(hierarchy.labels)
    look_like_storage = are_numbered(folder_classes)
    expect_labels = look_like_storage or LABEL_WORD.search(table.file.name)
    competing, coarser, folders_confirmed = [], set(), False
    for title in candidates:
        by_image = table.by_image(table.columns[title])
        cells = {image: cell for image, cell in by_image.items() if image in folder_labels}
        pairs = {(cell, folder_labels[image]) for image, cell in cells.items()}
        if cells and not _find_disagreements(cells, folder_labels):
            if look_like_storage or title_matches(ORIGIN_TITLE, title):
                continue  # it merely records where the image is stored
            if all(loose_spelling(cell) == loose_spelling(folder) for cell, folder in pairs):
                return
            folders_confirmed = True
            continue
        is_fact = title_matches(_CIRCUMSTANCE_TITLE, title) or are_numbers(set(cells.values()))
        if could_be_classes(title, cells.values()) and (expect_labels or not is_fact):
            competing.append(title)
            if len(pairs) == len({folder for _, folder in pairs}):  # one value for each folder
                coarser.add(title)
    if competing and not (folders_confirmed and coarser == set(competing)):
        raise doubt_error(
            table,
            {title: candidates[title] for title in competing},
            "has columns that could hold the labels",
            f" If the folders ({format_list(sorted(folder_classes), 3)}) are the classes, set "
            f"`label_column: {hierarchy.level}`.",
        )


# What each table adds


def _add_table(
    labelling: Labelling,
    table: LabelTable,
    title: str,
    hierarchy: Hierarchy,
    listing: Listing,
    table_count: int,
) -> None:
    """Check a table's column of labels against the other sources, and add what is new in it."""
    kept, excluded = listing.settings.keep_labels, set(listing.settings.exclude_labels)
    no_label = find_no_label_marks(Counter(table.columns[title]), table.name, kept, excluded)
    labels = table.by_image_strictly(title, "label", no_label - excluded, excluded)
    if not _user_chose(listing):
        used = {image: label for image, label in labels.items() if label not in excluded}
        _check_agrees_with_folders(table, used, hierarchy, listing)
    _check_agrees_with_tables(table, labels, labelling)

    earlier = labelling.labels
    new_images = [image for image in labels if image not in earlier]
    if not new_images:
        return
    _report_unmatched_rows(labelling, table, title, no_label | excluded)
    labelling.table_sources.append(_describe_column(table, title))
    labelling.splits |= _stated_splits(table, dict.fromkeys(new_images), table_count)
    # Where the tables have different words for a class, the earlier table's word is kept.
    earlier_word = {label: earlier[image] for image, label in labels.items() if image in earlier}
    translated = {image: earlier_word.get(label, label) for image, label in labels.items()}
    labelling.labels = translated | earlier


def _describe_column(table: LabelTable, title: str) -> str:
    if title == ONE_HOT:
        return f"the one-hot columns of {table.name}"
    column = title if title.startswith("column ") else f"the column {title}"
    return f"{column} of {table.name}"


def _stated_splits(
    table: LabelTable, images: Collection[Path], table_count: int
) -> dict[Path, str]:
    """Return the images' splits by a column, or by the table's name if it is one of several."""
    table_split = split_named_in(table.name) if table_count > 1 else None
    by_name = dict.fromkeys(images, table_split) if table_split else {}
    by_column = table.by_image(table.splits)
    return by_name | {image: split for image, split in by_column.items() if image in images}


def _report_unmatched_rows(
    labelling: Labelling, table: LabelTable, title: str, unused_labels: set[str]
) -> None:
    """Record labelled rows that match no file as missing, except for totals and remarks."""
    has_extensions = table.has_extensions
    rows = zip(table.lines, table.image_names, table.matches, table.columns[title], strict=True)
    for line, name, images, label in rows:
        if images or not name or label in unused_labels:
            continue
        if (has_extensions and "." not in name) or name.casefold() in ("total", "sum"):
            labelling.notes.append(f"Skipped line {line} of {table.name}, which names no image.")
        else:
            labelling.missing.append(f"{name}: named on line {line} of {table.name}, but not found")


def _collect_other_columns(
    tables: list[LabelTable], label_titles: _LabelTitles, settings: DataSettings
) -> dict[str, dict[Path, str]]:
    """Collect the other columns. Groups are read strictly, since certificates rest on them."""
    columns: dict[str, dict[Path, str]] = {}
    for table in tables:
        group_title = find_title(settings.group, table.columns)
        for title, cells in table.columns.items():
            if settings.group and title == group_title:
                groups = table.by_image_strictly(title, "group", NO_LABEL - {*settings.keep_labels})
                columns.setdefault(settings.group, {}).update(groups)
            elif title != label_titles.get(table):
                columns.setdefault(title, {}).update(table.by_image(cells))
    return columns


# Whether two sources agree


def _find_disagreements(one: _Labels, other: _Labels) -> list[Path]:
    """List the images that both sources label, and differently.

    One source may have numbers or other words for the classes of the other. Their classes are then
    paired up one to one, starting with the most common pair.
    """
    shared = [image for image in one if image in other]
    one_names = {loose_spelling(one[image]) for image in shared}
    other_names = {loose_spelling(other[image]) for image in shared}
    if one_names & other_names and (
        one_names == other_names or not are_numbers(one_names | other_names)
    ):
        return _find_other_spellings(one, other)
    partners: dict[str, str] = {}
    pairs = Counter((one[image], other[image]) for image in shared)
    for (name, partner), _ in pairs.most_common():
        if name not in partners and partner not in partners.values():
            partners[name] = partner
    return [image for image in shared if partners.get(one[image]) != other[image]]


def _find_other_spellings(one: _Labels, other: _Labels) -> list[Path]:
    """List the images whose two labels differ in more than case and separators."""
    shared = (image for image in one if image in other)
    return [image for image in shared if loose_spelling(one[image]) != loose_spelling(other[image])]


def _check_agrees_with_tables(table: LabelTable, labels: _Labels, labelling: Labelling) -> None:
    """Raise an error if a table contradicts earlier ones. It may only number their classes."""
    earlier = labelling.labels
    compare = _find_disagreements if are_numbers(set(labels.values())) else _find_other_spellings
    if images := compare(labels, earlier):
        image = images[0]
        raise InputError(
            f"{format_list(labelling.table_sources)} and {table.name} disagree on "
            f"{format_count(len(images), 'image')}: {image.name} is {earlier[image]} in one and "
            f"{labels[image]} in the other. Choose one with `labels`, or remove the other."
        )


def _check_agrees_with_folders(
    table: LabelTable, labels: _Labels, hierarchy: Hierarchy, listing: Listing
) -> None:
    if images := _find_misplaced_images(labels, hierarchy):
        raise InputError(
            f"{table.name} and the class folders disagree on {format_count(len(images), 'image')}: "
            f"the table says that {listing.name(images[0])} is {labels[images[0]]}. Set "
            f"`label_column: {hierarchy.level}` if the folders are right, or "
            f"`labels: {listing.name(table.file)}` if the table is."
        )


def _find_misplaced_images(labels: _Labels, hierarchy: Hierarchy) -> list[Path]:
    """List the images that lie in the folder of another class than a table's `labels` give them.

    Folders that have nothing to do with the table's classes are mere storage, and never disagree.
    """
    # Folders that are named after the table's classes, at any depth.
    classes = {loose_spelling(name) for name in set(labels.values()) if not are_numbers([name])}
    classes_in_path = {
        path: classes & set(map(loose_spelling, path)) for path in set(hierarchy.folders.values())
    }
    if any(classes_in_path.values()):
        return [
            image
            for image, label in labels.items()
            if (folder_classes := classes_in_path.get(hierarchy.folders.get(image, ())))
            and loose_spelling(label) not in folder_classes
        ]

    # As many folders as classes, under other names.
    by_folder = {image: folder for image, folder in hierarchy.labels.items() if image in labels}
    folders, names = set(by_folder.values()), {labels[image] for image in by_folder}
    if len(folders) < 2 or len(folders) != len(names) or are_numbered(folders):
        return []
    images = _find_disagreements(labels, by_folder)
    # Unrelated sources agree on some images by chance. Related ones disagree on at most half as
    # many as chance would.
    disagreements_by_chance = len(by_folder) * (1 - 1 / len(folders))
    are_unrelated = folders != names and len(images) > disagreements_by_chance / 2
    return [] if are_unrelated else images
