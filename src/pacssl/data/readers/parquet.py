"""Parquet files with encoded images, as Hugging Face data sets come."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from pacssl.data.limits import check_count
from pacssl.data.readers.listing import Listing, reading, require_one_folder
from pacssl.data.source import Part, Source, assemble, label_names, some, split_named_in
from pacssl.errors import InputError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")


def claim(listing: Listing) -> list[Path]:
    return [file for file in listing.files if file.suffix.lower() == ".parquet"]


def read(listing: Listing, classes: Sequence[str]) -> Source:
    files = claim(listing)
    require_one_folder(
        file.parent.parent if split_named_in(file.parent.name) else file.parent for file in files
    )
    parts, names = zip(*(_part(file, listing.name(file), classes) for file in files), strict=True)
    return assemble("parquet", files, parts, names[0])


def _part(file: Path, name: str, classes: Sequence[str]) -> tuple[Part, Sequence[str]]:
    import pyarrow as pa  # slow to import, and most data does not need it
    import pyarrow.parquet as pq

    def encoded(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    with reading(file), pq.ParquetFile(file) as table:
        schema, count = table.schema_arrow, table.metadata.num_rows
        check_count(count, file)
        columns = [column.name for column in schema if encoded(column.type)]
        images = "image" if "image" in columns else columns[0] if len(columns) == 1 else None
        if images is None:
            raise InputError(
                f"{file} has no single column of encoded images among {some(schema.names)}. "
                "Store the bytes of each image file in a column called `image`."
            )
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        named = {key: f["names"] for key, f in features.items() if "names" in f}
        labels = None
        if key := next((key for key in (*LABEL_COLUMNS, *named) if key in schema.names), None):
            if pa.types.is_nested(schema.field(key).type):
                raise InputError(f"`{key}` in {file} holds lists. Give each image one label.")
            classes = named.get(key, classes)
            labels = label_names(table.read([key])[0].to_pylist(), classes, file)
        scalars = [c.name for c in schema if not (encoded(c.type) or pa.types.is_nested(c.type))]
        cells = table.read([title for title in scalars if title != key]).to_pydict()
        facts = {t: ["" if x is None else str(x) for x in values] for t, values in cells.items()}

    def pictures() -> Iterator[bytes]:
        with reading(file), pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
            for batch in table.iter_batches(64, columns=[images]):
                for cell in batch[0].to_pylist():
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""

    split = split_named_in(name) or "train"
    return Part(
        split, count, pictures, lambda index: f"{name}[{index}]", labels, columns=facts
    ), classes
