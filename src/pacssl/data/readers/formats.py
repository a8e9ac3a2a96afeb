"""The one reader of tables, be they of labels or of predictions."""

from pathlib import Path

from pacssl.data.readers import parquet, records
from pacssl.data.readers.grid import DELIMITERS, Fit, Grid, delimited
from pacssl.data.readers.listing import WORKBOOK_SUFFIXES, reading, refuse_special
from pacssl.data.readers.workbooks import sheets


def read_grids(file: Path, fit: Fit, delimiters: str = DELIMITERS) -> list[Grid]:
    """A workbook or a JSON file may hold several. `fit` chooses among the ways to read a file."""
    suffix = file.suffix.lower()
    with reading(file):
        refuse_special(file)
        if suffix in WORKBOOK_SUFFIXES:
            return sheets(file)
        if suffix == ".json":
            return records.json_grids(file, fit)
        if suffix == ".jsonl":
            return [records.of_records(list(records.json_lines(file)), file)]
        if suffix == ".parquet":
            return [parquet.grid(file)]
        return [delimited(file, fit, delimiters)]
