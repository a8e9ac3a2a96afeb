"""Join what the tables beside a folder of images say with what its folders say."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from pacssl.data.readers import agreement, label_column
from pacssl.data.readers.layout import LEVELS, Layout, are_numbered
from pacssl.data.readers.listing import Listing
from pacssl.data.readers.table import Table
from pacssl.data.readers.titles import NONE, ONE_HOT, called, no_such_column
from pacssl.data.source import NO_LABEL, some, split_named_in
from pacssl.utils.errors import InputError

Chosen = dict[Table, str]
"""The title of the column of labels, for each table that has one."""


def with_tables(layout: Layout, tables: list[Table], listing: Listing) -> Layout:
    notes = list(layout.notes)
    missing: list[str] = []
    origins: list[str] = []
    wanted = listing.label_column not in (NONE, *LEVELS)
    chosen = _choose(tables, layout, listing, notes) if wanted else {}
    if listing.label_column and wanted and not chosen:
        titles = [title for table in tables for title in table.columns] or [*LEVELS, NONE]
        raise no_such_column(
            listing.label_column, titles, some([t.name for t in tables] or [listing.root])
        )

    labels: dict[Path, str] = {}
    splits = dict(layout.splits)
    for table, title in chosen.items():
        blank = label_column.blanks(
            Counter(table.columns[title]), table.name, listing.kept, listing.excluded
        )
        own = table.checked(title, "label", blank - {*listing.excluded}, listing.excluded)
        if not listing.labels and not listing.label_column:
            used = {image: x for image, x in own.items() if x not in listing.excluded}
            agreement.check_folders(table, used, layout, listing)
        agreement.check_tables(table, own, some(origins), labels)
        if own.keys() <= labels.keys():
            continue
        _report_missing(table, title, {*blank, *listing.excluded}, notes, missing)
        origins.append(_origin(table, title))
        splits |= _splits(table, {x: y for x, y in own.items() if x not in labels}, len(chosen))
        labels = agreement.united(labels, own)
    named_folders = layout.classes() and not are_numbered(layout.classes())
    if chosen and not labels and (listing.labels or listing.label_column or not named_folders):
        table, title = next(iter(chosen.items()))
        raise InputError(
            f"No image has a label in {_origin(table, title)}. Fill it in, choose others with "
            f"`label_column`, or set `label_column: {NONE}`."
        )
    if not chosen and not layout.classes():
        for table in tables:
            splits |= _splits(table, table.by_image(table.names), len(tables))

    # The folders still label a split that no table speaks of, if they name the same classes.
    spoken = {splits.get(image) for image in labels}
    rest = {image: x for image, x in layout.labels.items() if splits[image] not in spoken}
    if labels and not set(rest.values()) & set(labels.values()):
        rest = {}
    return replace(
        layout,
        labels=rest | labels,
        splits=splits,
        columns=_columns(tables, chosen, listing),
        origins=origins,
        by_folder=bool(rest),
        notes=notes,
        missing=missing,
    )


def _choose(tables: list[Table], layout: Layout, listing: Listing, notes: list[str]) -> Chosen:
    chosen = {table: title for table in tables if (title := label_column.stated(table, listing))}
    if listing.label_column and not chosen:
        return {}
    classes = {x for table, title in chosen.items() for x in table.columns[title]} - {*NO_LABEL}
    classes = classes or layout.classes()
    sure = dict(chosen)
    facts = {title for table in sure for title in table.columns}
    labelled = {x for table, title in sure.items() for x in table.by_image(table.columns[title])}

    for table in (table for table in tables if table not in sure):
        images = [found[0] for found in table.images if found]
        candidates, title = label_column.open_columns(table, listing), None
        if ONE_HOT in sure.values() and classes & candidates.keys():  # despite a row of zeros
            title = label_column.one_hot(table, listing)
        elif labelled.intersection(images):  # a second opinion, if it names the same classes
            if not listing.label_column and not label_column.are_numbers(classes):
                title = next(iter(label_column.holding(classes, candidates)), None)
        elif not classes or table.file == listing.labels:
            if (title := label_column.unaided(table, candidates)) is None and candidates:
                notes.append(
                    f"The columns of {table.name} ({some(list(candidates))}) hold captions or "
                    "measurements, not classes. `label_column` would take one for labels."
                )
        elif not sure and sum(image in layout.labels for image in images) > len(images) / 2:
            agreement.check_rivals(table, candidates, layout)
        elif sure or any(image in layout.splits for image in images):  # a file for one split
            others = {title: cells for title, cells in candidates.items() if title not in facts}
            title = label_column.only(label_column.holding(classes, others), table)
        if title:
            chosen[table] = title
    # Names say more than numbers, so of tables that agree, one with names comes first.
    return dict(sorted(chosen.items(), key=lambda x: label_column.are_numbers(x[0].columns[x[1]])))


def _origin(table: Table, title: str) -> str:
    if title == ONE_HOT:
        return f"the one-hot columns of {table.name}"
    return f"{title if title.startswith('column ') else f'the column {title}'} of {table.name}"


def _splits(table: Table, images: dict[Path, str], tables: int) -> dict[Path, str]:
    """By a column; or by the table's name, if it is one of several."""
    split = split_named_in(table.name) if tables > 1 else None
    by_column = {image: x for image, x in table.by_image(table.splits).items() if image in images}
    return (dict.fromkeys(images, split) if split else {}) | by_column


def _columns(tables: list[Table], chosen: Chosen, listing: Listing) -> dict[str, dict[Path, str]]:
    columns: dict[str, dict[Path, str]] = {}
    for table in tables:
        group = called(listing.group, table.columns)
        for title, cells in table.columns.items():
            if listing.group and title == group:
                said = table.checked(title, "group", {*NO_LABEL} - {*listing.kept})
                columns.setdefault(listing.group, {}).update(said)
            elif title != chosen.get(table):
                columns.setdefault(title, {}).update(table.by_image(cells))
    return columns


def _report_missing(
    table: Table, title: str, unwanted: set[str], notes: list[str], missing: list[str]
) -> None:
    extensions = table.has_extensions
    rows = zip(table.lines, table.names, table.images, table.columns[title], strict=True)
    for line, name, found, label in rows:
        if found or not name or label in unwanted:
            continue
        if (extensions and "." not in name) or name.casefold() in ("total", "sum"):
            notes.append(f"Skipped line {line} of {table.name}, which names no image.")
        else:
            missing.append(f"{name}: named on line {line} of {table.name}, but not found")
