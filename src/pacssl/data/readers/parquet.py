"""Parquet files as Hugging Face data sets come: with encoded images, or as tables of paths."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pacssl.data.readers.assembly import assemble
from pacssl.data.readers.grid import Grid
from pacssl.data.readers.listing import IMAGE_SUFFIXES, Listing, reading, require_one_folder
from pacssl.data.readers.records import mostly_one_label, one_label
from pacssl.data.readers.titles import (
    NONE,
    PREDICTION_WORD,
    SCORE_WORD,
    called,
    has_word,
    no_such_column,
)
from pacssl.data.safeguards import check_cells, check_count
from pacssl.data.source import (
    Part,
    Source,
    as_text,
    label_name,
    label_names,
    some,
    split_named_in,
)
from pacssl.utils.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa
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
    titles = [title for title in parts[0].columns if not title.endswith(".path")]
    if titles and not listing.label_column and not any(part.labels for part in parts):
        notes.append(f"No labels were read. `label_column` takes one of: {some(titles)}.")
    origin = f"the column {next(filter(None, keys), '')} of {some([f.name for f in files], 2)}"
    return assemble("parquet", files, parts, origin, names[0], notes, listing.excluded)


def holds_images(file: Path) -> bool:
    with _opened(file) as table:
        first = next(table.iter_batches(16, columns=_encoded(table)), None)
        return first is not None and any(_bytes(x) for cells in first for x in cells.to_pylist())


def grid(file: Path) -> Grid:
    """A table without images. An image is its path, and a class its name."""
    import pyarrow as pa

    with _opened(file) as opened:
        check_cells(opened.metadata.num_rows, len(opened.schema_arrow), file)
        lists = {c.name for c in opened.schema_arrow if hasattr(c.type, "value_field")}
        wanted = {key for key in lists if key in LABEL_COLUMNS or has_word(SCORE_WORD, key)}
        keys = [key for key in opened.schema_arrow.names if key not in lists - wanted]
        table, named = opened.read(keys), _class_names(opened)
    classes = next(iter(named.values())) if len(named) == 1 else []
    columns, unread = {}, list[str]()
    for title, cells in _flat(zip(table.column_names, table.columns, strict=True)):
        names = named.get(title, classes if has_word(PREDICTION_WORD, title) else [])
        if not hasattr(cells.type, "value_field"):
            columns[title] = _texts(cells, names)
        elif has_word(SCORE_WORD, title) and (spread := _spread(cells)):
            ends = classes if len(classes) == len(spread) else range(len(spread))
            columns |= {f"{title}_{end}": _texts(x) for end, x in zip(ends, spread, strict=True)}
        elif mostly_one_label(title, rows := cells.to_pylist()):
            labels = map(one_label, rows)
            columns[title] = pa.chunked_array([[label_name(x, names) for x in labels]], pa.string())
        else:
            unread.append(title)
    lines = np.arange(1, table.num_rows + 1)
    return Grid(lines, [*columns.values()], titles=[*columns], lists=tuple(unread))


def _flat(
    columns: Iterable[tuple[str, "pa.ChunkedArray"]],
) -> Iterator[tuple[str, "pa.ChunkedArray"]]:
    """With the keys of nested columns joined by dots."""
    from pyarrow import types

    for title, cells in columns:
        if not types.is_struct(cells.type):
            yield title, cells
            continue
        inner = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
        if "path" in inner:
            yield title, inner["path"]
        else:
            yield from _flat((f"{title}.{key}", column) for key, column in inner.items())


def _spread(lists: "pa.ChunkedArray") -> list["pa.ChunkedArray"]:
    """A column for each place in the lists, if they all have one length."""
    import pyarrow.compute as pc

    lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
    return [pc.list_element(lists, at) for at in range(len(lengths) == 1 and (lengths[0] or 0))]


def _texts(cells: "pa.ChunkedArray", names: Sequence[str] = ()) -> "pa.ChunkedArray":
    """As a CSV file would hold them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_floating(cells.type):
        numbers = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
        return pc.if_else(pc.is_nan(numbers), "", numbers.cast(pa.string())).fill_null("")
    encoded = pc.dictionary_encode(cells).combine_chunks()
    texts = [label_name(value, names).strip() for value in encoded.dictionary.to_pylist()]
    return pa.chunked_array([pa.array(texts, pa.string()).take(encoded.indices).fill_null("")])


def named_images(file: Path) -> list[Path]:
    """Where the paths of such a table lead, from its own folder or the one above."""
    with reading(file):
        cells = {cell for column in grid(file).columns for cell in column.to_pylist()}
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
        cells, nested = table.read(scalars).to_pydict(), _nested_columns(table)
    classes = named.get(key or "", classes)
    labels = label_names(cells[key], classes, file) if key else None
    columns = {t: list(map(as_text, cells[t])) for t in scalars if t != key or t == group}
    columns |= nested

    def pictures() -> Iterator[bytes]:
        with _opened(file) as table:
            for batch in table.iter_batches(64, columns=[images]):
                yield from map(_bytes, batch[0].to_pylist())

    name = listing.name(file)
    split = split_named_in(name) or "train"
    part = Part(split, count, pictures, lambda i: f"{name}[{i}]", labels, columns=columns)
    return part, key, classes


def _nested_columns(file: "ParquetFile") -> dict[str, list[str]]:
    """The fields of nested columns but for bytes and lists. `image.path` has the files' names."""
    leaves = map(file.schema.column, range(len(file.schema)))
    paths = [
        leaf.path
        for leaf in leaves
        if leaf.path != leaf.name and leaf.name != "bytes" and not leaf.max_repetition_level
    ]
    table = file.read(paths)
    while any(field.type.num_fields for field in table.schema):
        table = table.flatten()
    columns = {title: list(map(as_text, cells)) for title, cells in table.to_pydict().items()}
    return {title: cells for title, cells in columns.items() if any(cells)}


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
