"""Join what the tables beside a folder of images say with what its folders say."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pacssl.data.readers import label_column
from pacssl.data.readers.layout import LEVELS, Layout
from pacssl.data.readers.listing import Listing
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.sheet import read_sheet
from pacssl.data.readers.table import Table, matched
from pacssl.data.readers.titles import NONE, ONE_HOT, called, no_such_column
from pacssl.data.source import some, split_named_in
from pacssl.errors import InputError

Chosen = dict[Path, pd.Series]
"""The labels of each table that has any, by line number."""


def with_tables(layout: Layout, files: list[Path], images: list[Path], listing: Listing) -> Layout:
    find = Finder(listing, images)
    sheets = [sheet for file in files if (sheet := read_sheet(file, listing, find))]
    # Any text file may hold numbers, and any number matches some `7.png`.
    tables = [
        matched(sheet, listing, find)
        for sheet in sheets
        if sheet.has_extensions or sheet.file == listing.labels or sheet.file.suffix != ".txt"
    ]
    wanted = listing.label_column not in (NONE, *LEVELS)
    chosen = _choose(tables, layout, listing) if wanted else {}
    if listing.label_column and wanted and not chosen:
        titles = [title for table in tables for title in table.sheet.cells]
        raise no_such_column(listing.label_column, titles, some(files))
    meant = [listing.labels] if listing.labels else []
    if wanted and not chosen and not layout.classes():
        meant += [file for file in files if re.search(r"(?i)label.*\.[ct]sv$", file.name)]
    if vain := [file for file in meant if file not in (sheet.file for sheet in sheets)]:
        raise InputError(
            f"{vain[0]} labels none of the images in {listing.root}. It needs a column of file "
            f"names, such as {listing.name(images[0])}, and a column of labels."
        )
    return _joined(layout, tables, chosen, listing)


def _choose(tables: list[Table], layout: Layout, listing: Listing) -> Chosen:
    stated = {table.sheet.file: label_column.stated(table, listing) for table in tables}
    if any(labels is not None and labels.name == ONE_HOT for labels in stated.values()):
        marks = {x for labels in stated.values() if labels is not None for x in labels}
        for table in (table for table in tables if marks & set(table.sheet.cells)):
            stated[table.sheet.file] = label_column.one_hot(
                table, listing
            )  # despite a row of zeros
    chosen = {file: labels for file, labels in stated.items() if labels is not None}
    if listing.label_column and not chosen:
        return {}
    sure = [table for table in tables if table.sheet.file in chosen]
    classes = {x for labels in chosen.values() for x in labels} or layout.classes()
    labelled = {image for table in sure for image in table.by_image(chosen[table.sheet.file])}
    facts = {title for table in sure for title in table.sheet.cells}

    for table in tables:
        images = table.found.map(lambda found: found[0])
        if table.sheet.file in chosen or images.isin(labelled).any():
            continue
        candidates = label_column.open_columns(table, listing)
        folders = images.map(layout.labels.get).dropna()
        labels = None
        if not classes or table.sheet.file == listing.labels:
            labels = _unaided(table, candidates)
        elif not sure and len(folders) > len(images) / 2:
            label_column.refuse_rivals(table, candidates, folders)
            if candidates.size:
                table.notes.append(
                    f"The classes are the folders, not a column of {table.name} "
                    f"({some(list(candidates))}). `label_column` chooses a column."
                )
        elif sure or images.isin(layout.splits).any():  # a side file, for one split
            candidates = candidates.drop(columns=[t for t in candidates if t in facts])
            labels = label_column.only(label_column.holding(candidates, classes), table)
        if labels is not None:
            chosen[table.sheet.file] = label_column.tidied(table.sheet.cells[labels.name])
    return chosen


def _unaided(table: Table, candidates: pd.DataFrame) -> pd.Series | None:
    """Nothing else says what the classes are."""
    captions = [title for title in candidates if label_column.is_captions(candidates[title])]
    for title in captions:
        table.notes.append(
            f"The column {title} of {table.name} holds captions, not classes. "
            f"`label_column: {title}` would take them for labels."
        )
    labels = label_column.only(candidates.drop(columns=captions), table)
    if labels is not None and not labels.name.startswith("column "):
        table.notes.append(
            f"The labels are the column {labels.name} of {table.name}. If it holds none, set "
            f"`label_column: {NONE}`, or name it with `group` if it holds groups."
        )
    return labels


def _joined(layout: Layout, tables: list[Table], chosen: Chosen, listing: Listing) -> Layout:
    labels: dict[Path, str] = {}
    splits, columns = dict(layout.splits), dict(layout.columns)
    for table in tables:
        file, cells = table.sheet.file, table.sheet.cells
        own: dict[Path, str] = {}
        if file in chosen:
            own = table.checked(chosen[file], "label")
            table.report_missing(chosen[file])
            if own.keys() & labels.keys():
                raise InputError(
                    f"Several tables name these images: {some([listing.name(f) for f in chosen])}. "
                    "Choose one with `labels`."
                )
            labels |= own
            cells = cells.drop(columns=_holding_labels(chosen[file], cells, listing))
        elif not chosen and not layout.classes():
            own = table.by_image(table.sheet.names)
        if len(chosen or tables) > 1 and (split := split_named_in(table.name)):
            splits |= dict.fromkeys(own, split)
        splits |= {image: x for image, x in table.by_image(table.splits).items() if image in own}

        group = called(listing.group, cells)
        for title, column in cells.items():
            if title == group:
                title, said = listing.group, table.checked(label_column.tidied(column), "group")
            else:
                said = table.by_image(column[column != ""])
            columns[title] = columns.get(title, {}) | said

    # The folders still label a split that no table speaks of, if they name the same classes.
    spoken = {splits.get(image) for image in labels}
    rest = {image: x for image, x in layout.labels.items() if splits[image] not in spoken}
    if labels and not set(rest.values()) & set(labels.values()):
        rest = {}
    return replace(
        layout,
        labels=rest | labels,
        splits=splits,
        columns=columns,
        tables=[table.sheet.file for table in tables],
        by_table=bool(labels),
        by_folder=bool(rest),
        notes=[note for table in tables for note in table.notes],
        missing=[fault for table in tables for fault in table.missing],
    )


def _holding_labels(labels: pd.Series, cells: pd.DataFrame, listing: Listing) -> list[str]:
    titles = set(labels) if labels.name == ONE_HOT else {labels.name}
    return [title for title in cells if title in titles and title != called(listing.group, cells)]
