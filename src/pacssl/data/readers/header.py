"""The columns of a table of predictions, for the older modules."""

from pathlib import Path

from pacssl.data.readers.column import Column
from pacssl.data.tables.prediction_tables import _load_columns


def titled_columns(
    path: Path, named: list[str | None]
) -> tuple[dict[str, Column], tuple[str, ...]]:
    columns, lists = _load_columns(path, named)
    return {title: Column(column.cells) for title, column in columns.items()}, lists
