"""Parquet files as Hugging Face data sets come: with encoded images, or as tables of paths."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacssl.data.ceilings import check_cells, check_count
from pacssl.data.readers.assembly import assemble
from pacssl.data.readers.listing import IMAGE_SUFFIXES, Listing, reading, require_one_folder
from pacssl.data.readers.titles import NONE, called, no_such_column
from pacssl.data.source import (
    Part,
    Source,
    as_text,
    label_name,
    label_names,
    some,
    split_named_in,
)
from pacssl.errors import InputError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")


def claim(listing: Listing) -> list[Path]:
    return [file for file in listing.files if file.suffix.lower() == ".parquet"]


def read(listing: Listing, classes: Sequence[str]) -> Source:
    files = claim(listing)
    require_one_folder(
        file.parent.parent if split_named_in(file.parent.name) else file.parent for file in files
    )
    parts, keys, names = zip(*(_part(file, listing, classes) for file in files), strict=True)
    notes = []
    if parts[0].columns and not listing.label_column and not any(part.labels for part in parts):
        notes.append(
            f"No labels were read. `label_column` takes one of: {some([*parts[0].columns])}."
        )
    origin = f"the column {next(filter(None, keys), '')} of {some([f.name for f in files], 2)}"
    return assemble("parquet", files, parts, origin, names[0], notes, listing.excluded)


def holds_images(file: Path) -> bool:
    with _opened(file) as table:
        first = next(table.iter_batches(16, columns=_encoded(table)), None)
        return first is not None and any(_bytes(x) for cells in first for x in cells.to_pylist())


def records(file: Path) -> list[dict[str, Any]]:
    """The rows of a table without images: an image is its path, and a class its name."""
    with _opened(file) as table:
        check_cells(table.metadata.num_rows, len(table.schema_arrow), file)
        lists = {c.name for c in table.schema_arrow if hasattr(c.type, "value_field")}  # embeddings
        wanted = [key for key in table.schema_arrow.names if key not in lists - {*LABEL_COLUMNS}]
        rows, named = table.read(wanted).to_pylist(), _class_names(table)
    for row in rows:
        row |= {key: x["path"] for key, x in row.items() if isinstance(x, dict) and "path" in x}
        row |= {key: label_name(row[key], names) for key, names in named.items() if key in row}
    return rows


def named_images(file: Path) -> list[Path]:
    """Where the paths of such a table lead, from its own folder or the one above."""
    cells = {x for row in records(file) for x in row.values() if isinstance(x, str)}
    paths = [cell for cell in cells if cell.lower().endswith(IMAGE_SUFFIXES)]
    for folder in file.parents[:2]:
        if found := {os.path.normpath(folder / x) for x in paths if (folder / x).is_file()}:
            return list(map(Path, found))
    return []


def _part(
    file: Path, listing: Listing, classes: Sequence[str]
) -> tuple[Part, str | None, Sequence[str]]:
    """With the title of its column of labels, and the names of its classes."""
    with _opened(file) as table:
        schema, count = table.schema_arrow, table.metadata.num_rows
        check_count(count, file)
        encoded, named = _encoded(table), _class_names(table)
        images = "image" if "image" in encoded else encoded[0] if len(encoded) == 1 else None
        if images is None or (count and not holds_images(file)):
            raise InputError(
                f"{file} has no single column of encoded images among {some(schema.names)}, and "
                "no paths that lead to image files. Put the images that it names beside it, or "
                "store the bytes of each image file in a column called image."
            )
        scalars = [c.name for c in schema if c.name not in encoded and not c.type.num_fields]
        group = called(listing.group, scalars)
        usual = [key for key in (*LABEL_COLUMNS, *named) if key in schema.names and key != group]
        key = called(listing.label_column or next(iter(usual), None), schema.names)
        if listing.label_column not in (None, NONE) and key is None:
            raise no_such_column(str(listing.label_column), scalars, file)
        if key and key not in scalars:
            raise InputError(
                f"The column {key} of {file} holds lists, and an image takes one label. Choose "
                f"another with `label_column`, or set `label_column: {NONE}`."
            )
        cells = table.read(scalars).to_pydict()
    classes = named.get(key or "", classes)
    labels = label_names(cells[key], classes, file) if key else None
    columns = {t: list(map(as_text, cells[t])) for t in scalars if t != key or t == group}

    def pictures() -> Iterator[bytes]:
        with _opened(file) as table:
            for batch in table.iter_batches(64, columns=[images]):
                yield from map(_bytes, batch[0].to_pylist())

    name = listing.name(file)
    split = split_named_in(name) or "train"
    part = Part(split, count, pictures, lambda i: f"{name}[{i}]", labels, columns=columns)
    return part, key, classes


@contextmanager
def _opened(file: Path) -> Iterator["ParquetFile"]:
    from pyarrow.parquet import ParquetFile  # slow to import, and most data does not need it

    with reading(file), ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
        yield table


def _encoded(table: "ParquetFile") -> list[str]:
    from pyarrow import types

    return [
        column.name
        for column in table.schema_arrow
        if (types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        or types.is_binary(column.type)
        or types.is_large_binary(column.type)
    ]


def _bytes(cell: Any) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def _class_names(table: "ParquetFile") -> dict[str, list[str]]:
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {key: feature["names"] for key, feature in features.items() if "names" in feature}
