"""The reader of Parquet files that hold encoded images, as Hugging Face data sets do.

A Parquet file that holds only the images' paths is a label table, which `folders` reads.
pyarrow is slow to import, so it and `table_files` are imported only once there is such a file.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacssl.data.image_table import ImageTable
from pacssl.data.readers.assembly import Part, join_parts, name_labels
from pacssl.data.readers.listing import Listing
from pacssl.data.safeguards import check_count, report_unreadable
from pacssl.data.tables.vocabulary import (
    IMAGE_SUFFIXES,
    NO_COLUMN,
    PARQUET_LABEL_TITLES,
    cell_text,
    find_title,
    list_column_error,
    split_named_in,
    unknown_label_column,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile


def find_files(listing: Listing) -> list[Path]:
    """Return the listed Parquet files."""
    return listing.files_with_suffix(".parquet")


def read(listing: Listing, files: list[Path]) -> ImageTable:
    """Read the shards, each of which names its split in its path."""
    shards = [_read_shard(file, listing) for file in files]
    parts, label_titles, class_names = zip(*shards, strict=True)
    notes = []
    choices = [title for title in parts[0].columns if not title.endswith(".path")]
    if choices and not listing.settings.label_column and not any(part.labels for part in parts):
        notes.append(f"No labels were read. `label_column` takes one of: {format_list(choices)}.")
    label_title = next(filter(None, label_titles), "")
    labels_from = f"the column {label_title} of {format_list([file.name for file in files], 2)}"
    listing = replace(listing, class_names=class_names[0])
    return join_parts(parts, listing, "parquet", files, labels_from, notes)


def holds_images(file: Path) -> bool:
    """Return whether the first rows of a Parquet file hold the bytes of an image."""
    from pacssl.data.tables.table_files import open_parquet

    with open_parquet(file) as parquet:
        batch = next(parquet.iter_batches(16, columns=_byte_columns(parquet)), None)
        columns = [] if batch is None else batch.columns
        return any(_image_bytes(cell) for column in columns for cell in column.to_pylist())


def find_named_images(file: Path) -> list[Path]:
    """Return the image files that a Parquet table names, from its folder or from the one above."""
    from pacssl.data.tables.table_files import load_parquet

    with report_unreadable(file):
        cells = {cell for column in load_parquet(file).columns for cell in column.texts()}
    names = [cell for cell in cells if cell.lower().endswith(IMAGE_SUFFIXES)]
    for folder in file.parents[:2]:
        paths = (folder / name for name in names)
        if images := {Path(os.path.normpath(path)) for path in paths if path.is_file()}:
            return list(images)
    return []


def _read_shard(file: Path, listing: Listing) -> tuple[Part, str | None, Sequence[str]]:
    """Return the file's part, the title of its labels, and the names of its numbered classes."""
    from pacssl.data.tables.table_files import open_parquet, read_class_names

    wanted = listing.settings.label_column
    with open_parquet(file) as parquet:
        schema, count = parquet.schema_arrow, parquet.metadata.num_rows
        check_count(count, file)
        class_names_by_title = read_class_names(parquet)
        byte_titles = _byte_columns(parquet)
        image_titles = ["image"] if "image" in byte_titles else byte_titles
        if len(image_titles) != 1 or (count and not holds_images(file)):
            raise InputError(
                f"{file} has no single column of encoded images among {format_list(schema.names)}, "
                "and no paths that lead to image files. Put the images that it names beside it, or "
                "store the bytes of each image file in a column called image."
            )
        flat_titles = (column.name for column in schema if not column.type.num_fields)
        scalars = [title for title in flat_titles if title not in byte_titles]
        group_title = find_title(listing.settings.group, scalars)
        usual = [*PARQUET_LABEL_TITLES, *class_names_by_title]
        usual = [title for title in usual if title in schema.names and title != group_title]
        label_title = find_title(wanted or next(iter(usual), None), schema.names)
        if wanted not in (None, NO_COLUMN) and label_title is None:
            raise unknown_label_column(str(wanted), scalars, file)
        if label_title and label_title not in scalars:
            raise list_column_error(label_title, file)
        cells, nested = parquet.read(scalars).to_pydict(), _read_nested_columns(parquet)

    class_names = class_names_by_title.get(label_title or "", listing.class_names)
    labels = None
    if label_title:
        labels = name_labels(cells[label_title], class_names, file, listing.settings.named_labels)
    columns = {
        title: list(map(cell_text, cells[title]))
        for title in scalars
        if title != label_title or title == group_title
    }

    def pictures() -> Iterator[bytes]:
        with open_parquet(file) as parquet:
            for batch in parquet.iter_batches(64, columns=image_titles):
                yield from map(_image_bytes, batch[0].to_pylist())

    shard = listing.name(file)
    names = [f"{shard}[{index}]" for index in range(count)]
    part = Part(split_named_in(shard) or "train", names, pictures, labels, columns | nested)
    return part, label_title, class_names


def _read_nested_columns(parquet: "ParquetFile") -> dict[str, list[str]]:
    """Read the fields of nested columns, such as `image.path`, except for bytes and lists."""
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    paths = [
        leaf.path
        for leaf in leaves
        if leaf.path != leaf.name and leaf.name != "bytes" and not leaf.max_repetition_level
    ]
    table = parquet.read(paths)
    while any(field.type.num_fields for field in table.schema):
        table = table.flatten()
    columns = {title: list(map(cell_text, cells)) for title, cells in table.to_pydict().items()}
    return {title: cells for title, cells in columns.items() if any(cells)}


def _byte_columns(parquet: "ParquetFile") -> list[str]:
    """List the columns that could hold encoded images, directly or in a field `bytes`."""
    from pyarrow import types

    return [
        column.name
        for column in parquet.schema_arrow
        if (types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        or types.is_binary(column.type)
        or types.is_large_binary(column.type)
    ]


def _image_bytes(cell: Any) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""
