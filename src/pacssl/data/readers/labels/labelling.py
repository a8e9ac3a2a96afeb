"""Decide which columns hold the labels, and combine them with what the folders say.

Where several columns could hold the labels, or two sources disagree, the user has to choose.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from statistics import median

from pacssl.data.readers.labels.hierarchy import LEVELS, Hierarchy, are_numbered
from pacssl.data.readers.labels.label_tables import LabelTable, TextColumns, binary_columns
from pacssl.data.readers.labels.requests import LABEL, is_request
from pacssl.data.readers.listing import Listing
from pacssl.data.tables.vocabulary import (
    FEW,
    LABEL_TITLE,
    LABEL_WORD,
    NO_COLUMN,
    NO_LABEL,
    ONE_HOT,
    ONES,
    are_numbers,
    find_no_label_marks,
    find_title,
    list_column_error,
    loose_spelling,
    split_named_in,
    title_matches,
    unknown_label_column,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

_Labels = Mapping[Path, str]

# The titles of columns that say where an image comes from or how it was taken, not what it shows.
_ORIGIN_TITLE = re.compile(
    r"(.*[ _-])?(id|group|subject|patient|specimen|session|batch|folder|dir|directory|fold)"
)
_CIRCUMSTANCE_TITLE = re.compile(
    r"(.*[ _.-])?(site|camera|device|photographer|author|owner|source|licen[cs]e|date|time|format)"
)
_CAPTION_TITLE = re.compile(r"text|.*(caption|prompt|description|sentence)s?")


class NoLabelsError(InputError):
    """A table has a column for labels, and it is empty."""


class Labelling:
    """The label, the split and the other columns of each image file, by folders and tables.

    An image that `splits` lacks is not used.
    """

    def __init__(self, hierarchy: Hierarchy, tables: list[LabelTable], listing: Listing) -> None:
        self._hierarchy, self._listing, self._settings = hierarchy, listing, listing.settings
        self.splits = dict(hierarchy.splits)
        self.labels: dict[Path, str] = {}
        self.table_sources: list[str] = []  # the columns that gave labels, in words
        self.missing: list[str] = []  # a message for each labelled image that does not exist
        self.notes: list[str] = []

        requests = list(filter(is_request, tables))
        tables = [table for table in tables if table not in requests]
        requested = {table: self._read_request(table) for table in requests}
        requested = {table: labels for table, labels in requested.items() if labels}

        titles = {}
        if self._settings.label_column not in (NO_COLUMN, *LEVELS) and (tables or not requests):
            titles = self._choose_columns(tables)
        for table, title in titles.items():
            self._add_labels(table, title, len(titles))
        folders_can_stand_in = hierarchy.classes and not are_numbered(hierarchy.classes)
        is_empty = titles and not (self.labels or requested)
        if is_empty and (listing.labels_are_named or not folders_can_stand_in):
            raise NoLabelsError(
                f"No image has a label in {_describe_column(*next(iter(titles.items())))}. Fill "
                f"it in, choose others with `label_column`, or set `label_column: {NO_COLUMN}`."
            )
        if not titles and not hierarchy.classes:  # tables without labels may still give splits
            for table in tables:
                self._add_splits(table, table.by_image(table.image_names), len(tables))

        # The folders label the splits that no table does, provided that they name the same classes.
        covered = {self.splits.get(image) for image in self.labels}
        from_folders = {
            image: label
            for image, label in hierarchy.labels.items()
            if self.splits[image] not in covered
        }
        if self.labels and set(from_folders.values()).isdisjoint(self.labels.values()):
            from_folders = {}
        if any(_are_storage(from_folders, labels) for labels in requested.values()):
            from_folders = {}
        self.labels = from_folders | self.labels
        self.uses_folders = bool(from_folders)
        for table, labels in requested.items():
            self._add_requested(table, labels)
        if requested:
            names = format_list([table.name for table in requested], 2)
            self.table_sources.append(f"the column {LABEL} of {names}")
        if self.labels:
            self._read_folders_of_unlabelled()

        self.columns: dict[str, dict[Path, str]] = {}
        for table in tables:
            self._add_other_columns(table, titles.get(table))
        for table in requests:
            self._add_other_columns(table, LABEL)

    def _read_folders_of_unlabelled(self) -> None:
        """Honour the folders that keep an image without a label from training.

        One is an excluded folder like `unsorted`, whose name then stands for the label. The other
        is the outermost folder without any label, if it is named like `test` or `val`.
        """
        with_labels = {image.parent for image in self.labels}
        with_labels |= {outer for folder in with_labels for outer in folder.parents}
        for image in [image for image in self.splits if image not in self.labels]:
            names = self._listing.name(image).split("/")[:-1]
            excluded = [name for name in names if name in self._settings.exclude_labels]
            without = [folder.name for folder in image.parents if folder not in with_labels]
            if excluded and image in self._hierarchy.unsorted:
                self.labels[image] = excluded[0]
            elif without and self.splits[image] == "train":
                self.splits[image] = split_named_in(without[-1]) or "train"

    def _read_request(self, table: LabelTable) -> dict[Path, str]:
        """Return the labels that have been filled in, in a table of `pacssl label`."""
        if self._settings.label_column == NO_COLUMN:
            return {}
        return self._read_column(table, LABEL)[0]

    def _read_column(self, table: LabelTable, title: str) -> tuple[dict[Path, str], set[str]]:
        """Return a column's labels by image, and the marks in it that mean no label."""
        excluded = set(self._settings.exclude_labels)
        no_label = find_no_label_marks(Counter(table.columns[title]), table.name, self._settings)
        return table.by_image_strictly(title, "label", no_label - excluded, excluded), no_label

    def _add_requested(self, table: LabelTable, labels: dict[Path, str]) -> None:
        """Add requested labels to those of the folders and the other tables."""
        if images := _find_other_spellings(labels, self.labels):
            raise InputError(
                f"{table.name} and other labels differ on {format_count(len(images), 'image')}: "
                f"{self._listing.name(images[0])} is {labels[images[0]]} in it, and "
                f"{self.labels[images[0]]} elsewhere. Correct one of them."
            )
        self.labels = labels | self.labels

    def _choose_columns(self, tables: list[LabelTable]) -> dict[LabelTable, str]:
        """Take the evident columns of labels, and judge the other tables in their light."""
        hierarchy, wanted = self._hierarchy, self._settings.label_column
        evident = {table: title for table in tables if (title := self._find_evident_column(table))}
        if wanted and not evident:
            choices = [title for table in tables for title in table.columns] or [*LEVELS, NO_COLUMN]
            where = format_list([table.name for table in tables] or [self._listing.root])
            raise unknown_label_column(wanted, choices, where)
        classes, labelled = set[str](), set[Path]()
        for table, column in evident.items():
            classes.update(table.columns[column])
            labelled.update(table.by_image(table.columns[column]))
        classes = (classes - NO_LABEL) or hierarchy.classes
        titles_seen = {title for table in evident for title in table.columns}

        chosen = dict(evident)
        for table in (table for table in tables if table not in evident):
            images = [matches[0] for matches in table.matches if matches]
            candidates, title = table.candidates(), None
            if ONE_HOT in evident.values() and classes & candidates.keys():
                # One-hot like the other table, although some row has no 1.
                title = table.merge_one_hot_columns()
            elif labelled.intersection(images):
                # A second opinion on labelled images, if it names the same classes.
                if not wanted and not are_numbers(classes):
                    title = next(iter(_columns_holding(classes, candidates)), None)
            elif not classes or table.file == self._listing.labels_file:
                # The only source of labels.
                title = _find_remaining_column(table, candidates)
                if title is None and candidates:
                    self.notes.append(
                        f"The columns of {table.name} ({format_list(list(candidates))}) hold "
                        "captions or measurements, not classes. `label_column` would take one for "
                        "labels."
                    )
            elif not evident and sum(file in hierarchy.labels for file in images) > len(images) / 2:
                # Facts about images in class folders.
                _check_folders_are_the_classes(table, candidates, hierarchy)
            elif evident or any(image in hierarchy.splits for image in images):
                # The labels of another split, under a title that the other tables do not use.
                new = {name: cells for name, cells in candidates.items() if name not in titles_seen}
                title = _only_column(table, _columns_holding(classes, new))
            if title:
                chosen[table] = title
        # Names say more than numbers, so of tables that agree, one with names comes first.
        in_order = sorted(chosen, key=lambda table: are_numbers(table.columns[chosen[table]]))
        return {table: chosen[table] for table in in_order}

    def _find_evident_column(self, table: LabelTable) -> str | None:
        """Return the column of labels if a setting, a title or a one-hot layout leaves no doubt."""
        wanted = self._settings.label_column
        if wanted == ONE_HOT:
            return table.merge_one_hot_columns()
        if wanted:
            return find_title(wanted, table.columns)
        for title in filter(LABEL_WORD.search, table.list_titles):
            raise list_column_error(title, table.name)

        if titles := [title for title in table.columns if title_matches(LABEL_TITLE, title)]:
            group = find_title(self._settings.group, titles)
            titles = [title for title in titles if title != group] or titles
            titles = [title for title in titles if title.casefold() == "label"] or titles
            return _only_column(table, {title: table.columns[title] for title in titles})

        candidates = table.candidates()
        binary = binary_columns(candidates)
        is_one_hot = len(binary) > 1 and set(_count_ones_by_row(binary)) == {1}
        others = (title for title in candidates if title not in binary)
        if is_one_hot and not any(_could_be_classes(title, candidates[title]) for title in others):
            return table.merge_one_hot_columns()
        return None

    def _add_labels(self, table: LabelTable, title: str, table_count: int) -> None:
        """Check a column of labels against the other sources, and add what is new in it."""
        listing, earlier, excluded = self._listing, self.labels, set(self._settings.exclude_labels)
        labels, no_label = self._read_column(table, title)
        used = {image: label for image, label in labels.items() if label not in excluded}
        if not listing.labels_are_named and (images := _find_misplaced(used, self._hierarchy)):
            raise InputError(
                f"{table.name} and the class folders disagree on "
                f"{format_count(len(images), 'image')}: the table says that "
                f"{listing.name(images[0])} is {labels[images[0]]}. Set `label_column: "
                f"{self._hierarchy.level}` if the folders are right, or "
                f"`labels: {listing.name(table.file)}` if the table is."
            )
        # A later table may number the classes of the earlier ones, but not rename them.
        compare = _find_disagreements if are_numbers({*labels.values()}) else _find_other_spellings
        if images := compare(labels, earlier):
            image = images[0]
            raise InputError(
                f"{format_list(self.table_sources)} and {table.name} disagree on "
                f"{format_count(len(images), 'image')}: {image.name} is {earlier[image]} in one "
                f"and {labels[image]} in the other. Choose one with `labels`, or remove the other."
            )
        if labels.keys() <= earlier.keys():
            return

        rows = zip(table.lines, table.image_names, table.matches, table.columns[title], strict=True)
        for line, name, matches, label in rows:
            if matches or not name or label in no_label or label in excluded:
                continue
            if (table.has_extensions and "." not in name) or name.casefold() in ("total", "sum"):
                self.notes.append(f"Skipped line {line} of {table.name}, which names no image.")
            else:
                self.missing.append(f"{name}: named on line {line} of {table.name}, but not found")
        self.table_sources.append(_describe_column(table, title))
        named = table.by_image(table.image_names)  # also those whose cell is empty
        new_images = dict.fromkeys(image for image in named if image not in earlier)
        self._add_splits(table, new_images, table_count)
        # Where the tables have different words for a class, the earlier table's word is kept.
        words = {label: earlier[image] for image, label in labels.items() if image in earlier}
        self.labels = {image: words.get(label, label) for image, label in labels.items()} | earlier

    def _add_splits(self, table: LabelTable, images: Collection[Path], table_count: int) -> None:
        """Take the images' splits from a column, or from the name of one of several tables."""
        if table_count > 1 and (split := split_named_in(table.name)):
            self.splits |= dict.fromkeys(images, split)
        by_column = table.by_image(table.splits)
        self.splits |= {image: split for image, split in by_column.items() if image in images}

    def _add_other_columns(self, table: LabelTable, label_title: str | None) -> None:
        group, group_title = self._settings.group, table.group_title
        for title, cells in table.columns.items():
            if group and title == group_title:  # read strictly, since certificates rest on groups
                blank = NO_LABEL - set(self._settings.keep_labels)
                groups = table.by_image_strictly(title, "group", blank)
                self.columns.setdefault(group, {}).update(groups)
            elif title != label_title:
                self.columns.setdefault(title, {}).update(table.by_image(cells))


def _describe_column(table: LabelTable, title: str) -> str:
    if title == ONE_HOT:
        return f"the one-hot columns of {table.name}"
    column = title if title.startswith("column ") else f"the column {title}"
    return f"{column} of {table.name}"


# Which columns could hold labels


def _find_remaining_column(table: LabelTable, candidates: TextColumns) -> str | None:
    """Return the only candidate that holds neither captions nor measurements, if there is one."""
    rest = {title: cells for title, cells in candidates.items() if not _are_captions(title, cells)}
    if not LABEL_WORD.search(table.file.name) and all(map(_cannot_be_classes, rest.values())):
        return None
    return _only_column(table, rest)


def _columns_holding(classes: Collection[str], candidates: TextColumns) -> TextColumns:
    return {
        title: cells
        for title, cells in candidates.items()
        if sum(cell in classes for cell in cells) > len(_filled(cells)) / 2
    }


def _only_column(table: LabelTable, candidates: TextColumns) -> str | None:
    if len(candidates) > 1:
        raise _doubt_error(table, candidates)
    return next(iter(candidates), None)


def _doubt_error(table: LabelTable, candidates: TextColumns, hint: str = "") -> InputError:
    """Ask the user to choose among the candidates, and the alternative that `hint` may offer."""
    columns = "columns" if hint else "several columns"
    binary = binary_columns(candidates)
    if len(binary) > 1 and median(_count_ones_by_row(binary)) <= 1:
        hint += f" If a 1 marks each image's class, set `label_column: {ONE_HOT}`."
    return InputError(
        f"{table.name} has {columns} that could hold the labels "
        f"({format_list(list(candidates), 20)}). Choose one with `label_column`, or set "
        f"`label_column: {NO_COLUMN}` to do without labels.{hint}"
    )


def _check_folders_are_the_classes(
    table: LabelTable, candidates: TextColumns, hierarchy: Hierarchy
) -> None:
    """Raise an error if a column could be the classes, and the folders mere storage."""
    folder_labels, folder_classes = hierarchy.labels, hierarchy.classes
    look_like_storage = are_numbered(folder_classes)
    expect_labels = look_like_storage or LABEL_WORD.search(table.file.name)
    competing, coarser, folders_confirmed = [], set(), False
    for title in candidates:
        by_image = table.by_image(table.columns[title])
        cells = {image: cell for image, cell in by_image.items() if image in folder_labels}
        pairs = {(cell, folder_labels[image]) for image, cell in cells.items()}
        if cells and not _find_disagreements(cells, folder_labels):
            if look_like_storage or title_matches(_ORIGIN_TITLE, title):
                continue  # it merely records where the image is stored
            if all(loose_spelling(cell) == loose_spelling(folder) for cell, folder in pairs):
                return
            folders_confirmed = True
            continue
        is_fact = title_matches(_CIRCUMSTANCE_TITLE, title) or are_numbers(set(cells.values()))
        if _could_be_classes(title, cells.values()) and (expect_labels or not is_fact):
            competing.append(title)
            if len(pairs) == len({folder for _, folder in pairs}):  # one value for each folder
                coarser.add(title)
    if competing and not (folders_confirmed and coarser == set(competing)):
        hint = (
            f" If the folders ({format_list(sorted(folder_classes), 3)}) are the classes, set "
            f"`label_column: {hierarchy.level}`."
        )
        raise _doubt_error(table, {title: candidates[title] for title in competing}, hint)


def _could_be_classes(title: str, cells: Iterable[str]) -> bool:
    """Return whether a column's values repeat and, if they are numbers, count up from about 0."""
    values = _filled(cells)
    if title_matches(_ORIGIN_TITLE, title) or not _values_repeat(values):
        return False
    distinct = set(values)
    if not are_numbers(distinct):
        return True
    numbers = {value.lstrip("0") or "0" for value in distinct}
    small_numbers = {str(number) for number in range(-1, 2 * len(distinct) + 1)}
    return numbers <= small_numbers and bool(numbers & {"0", "1"})


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell not in NO_LABEL]


def _values_repeat(cells: Iterable[str]) -> bool:
    """Return whether there are several values, each in two cells or more on average."""
    values = _filled(cells)
    return 2 <= len(set(values)) <= len(values) / 2


def _cannot_be_classes(cells: list[str]) -> bool:
    """Return whether a column is clearly a constant, an identifier or a measurement."""
    if len(cells) < FEW or _values_repeat(cells):
        return False
    distinct = set(cells)
    return len(distinct) == 1 or len(distinct) > 0.9 * len(cells) or are_numbers(distinct)


def _are_captions(title: str, cells: list[str]) -> bool:
    texts = _filled(cells)
    are_sentences = len(texts) >= FEW and median(text.count(" ") for text in texts) >= 3
    return (are_sentences or title_matches(_CAPTION_TITLE, title)) and not _values_repeat(texts)


def _count_ones_by_row(columns: TextColumns) -> list[int]:
    return [sum(cell in ONES for cell in row) for row in zip(*columns.values(), strict=True)]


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


def _are_storage(folder_labels: _Labels, requested: _Labels) -> bool:
    """Return whether requested labels show that folders, such as `images`, are no classes."""
    folders = set(map(loose_spelling, set(folder_labels.values())))
    is_unrelated = folders.isdisjoint(map(loose_spelling, requested.values()))
    return is_unrelated and (len(folders) == 1 or not folder_labels.keys().isdisjoint(requested))


def _find_misplaced(labels: _Labels, hierarchy: Hierarchy) -> list[Path]:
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
    # Related sources disagree on at most half as many images as independent ones would.
    expected_if_independent = len(by_folder) * (1 - 1 / len(folders))
    are_unrelated = folders != names and len(images) > expected_if_independent / 2
    return [] if are_unrelated else images
