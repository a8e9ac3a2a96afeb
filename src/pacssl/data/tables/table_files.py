"""Load a `Table` from a file: delimited text, a workbook, Parquet, or (by `json_tables`) JSON."""

import csv
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from pacssl.data.safeguards import check_cells, check_not_special, report_unreadable
from pacssl.data.tables.json_tables import load_json, load_json_lines
from pacssl.data.tables.table import HEAD_ROWS, Column, HeadScore, RowsByLine, Table
from pacssl.data.tables.vocabulary import (
    PARQUET_LABEL_TITLES,
    PREDICTION_WORD,
    SCORE_WORD,
    WORKBOOK_SUFFIXES,
    cell_text,
    has_word,
    label_text,
    mostly_single_labels,
    single_label,
)
from pacssl.utils.storage import read_text

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_COMMENT = "# "
"""A row that starts like this is left out."""

_CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The row and the column of a range's first cell, and those of its last."""


def load_tables(file: Path, score: HeadScore, delimiters: str = ",;\t| ") -> list[Table]:
    """Load the tables of a file. Only a workbook or a JSON file can hold more than one.

    Delimited text and JSON can be read in several ways, and the way with the best `score` is taken.
    """
    suffix = file.suffix.lower()
    with report_unreadable(file):
        check_not_special(file)
        if suffix in WORKBOOK_SUFFIXES:
            return load_workbook(file)
        if suffix == ".json":
            return load_json(file, score)
        if suffix == ".jsonl":
            return [load_json_lines(file)]
        if suffix == ".parquet":
            return [load_parquet(file)]
        return [_load_delimited(file, score, delimiters)]


# Delimited text


def _load_delimited(file: Path, score: HeadScore, delimiters: str) -> Table:
    """Cells hold commas and spaces too, so the delimiter is the one whose rows score best."""
    content = read_text(file).encode()

    def split(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader if _is_data_row(row))

    def head(delimiter: str) -> RowsByLine:
        rows = ((line, [cell.strip() for cell in row]) for line, row in split(delimiter))
        return dict(islice(((line, row) for line, row in rows if any(row)), HEAD_ROWS))

    delimiter = max(delimiters, key=lambda delimiter: score(head(delimiter)))
    table = _split_with_arrow(content, delimiter, file)
    return Table.from_rows(split(delimiter), file) if table is None else table


def _is_data_row(row: list[str]) -> bool:
    return bool(row) and not row[0].startswith(_COMMENT)


def _split_with_arrow(content: bytes, delimiter: str, file: Path) -> Table | None:
    """Give what `csv.reader` would, four times as fast. None unless each line is one full row."""
    # Arrow knows no comments, and does not skip the spaces before a cell.
    if delimiter == " " or _COMMENT.encode() in content or b' "' in content:
        return None
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        return None
    first_line = content[: content.find(b"\n")].decode(errors="ignore")
    line_count = content.count(b"\n") + (not content.endswith(b"\n"))
    try:
        width = len(next(csv.reader([first_line], delimiter=delimiter)))
        check_cells(line_count, width, file)
        types = {str(index): pa.string() for index in range(width)}
        parsed = read_csv(
            pa.BufferReader(content),
            ReadOptions(use_threads=False, column_names=list(types)),
            ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            ConvertOptions(column_types=types),
        )
    except (csv.Error, pa.ArrowInvalid):
        return None
    if not width or parsed.num_rows != line_count:
        return None
    return Table.from_columns(np.arange(1, line_count + 1), parsed.columns)


# Workbooks


def load_workbook(file: Path) -> list[Table]:
    """Load each sheet of an Excel or OpenDocument file. A cell merged downwards fills its rows."""
    from python_calamine import CalamineWorkbook

    is_ods = file.suffix.lower() == ".ods"  # calamine does not report its merged cells
    merged_in_ods = _find_merged_cells(file) if is_ods else {}
    tables = []
    with CalamineWorkbook.from_path(file) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
            cells = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            merged = merged_in_ods.get(name) if is_ods else sheet.merged_cell_ranges
            for (top, left), (bottom, _) in merged or ():
                for row in cells[top + 1 : bottom + 1]:
                    row[left : left + 1] = cells[top][left : left + 1]
            rows = ((line, row) for line, row in enumerate(cells, 1) if _is_data_row(row))
            table = Table.from_rows(rows, file)
            tables.append(replace(table, sheet=name) if len(book.sheet_names) > 1 else table)
    return tables


def _find_merged_cells(ods_file: Path) -> dict[str, list[_CellRange]]:
    """Find, by sheet, the ranges that span rows. One element may stand for many rows or cells."""
    ranges: dict[str, list[_CellRange]] = defaultdict(list)
    sheet, row, next_row, column = "", 0, 0, 0

    def visit(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet, row, next_row, column

        def number_of(what: str) -> int:
            return int(attributes.get(f"table:number-{what}", 1))

        if tag == "table:table":
            sheet, next_row = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            row, column = next_row, 0
            next_row += number_of("rows-repeated")
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            if (height := number_of("rows-spanned")) > 1:
                ranges[sheet].append(((row, column), (row + height - 1, column)))
            column += number_of("columns-repeated")

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit
    with zipfile.ZipFile(ods_file) as book, book.open("content.xml") as content:
        parser.ParseFile(content)
    return ranges


# Parquet


@contextmanager
def open_parquet(file: Path) -> Iterator["ParquetFile"]:
    """Open a Parquet file so that it can be read in small batches."""
    from pyarrow.parquet import ParquetFile  # slow to import, and other tables do not need it

    with (
        report_unreadable(file),
        ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet,
    ):
        yield parquet


def read_class_names(parquet: "ParquetFile") -> dict[str, list[str]]:
    """Return, by column, the names that Hugging Face's metadata gives to numbered classes."""
    metadata = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    return {title: feature["names"] for title, feature in features.items() if "names" in feature}


def load_parquet(file: Path) -> Table:
    """Load a Parquet file as text: an image becomes its path, and a class number its name.

    A list of scores becomes a column for each class. Other lists are left out, except for labels.
    """
    with open_parquet(file) as parquet:
        schema = parquet.schema_arrow
        check_cells(parquet.metadata.num_rows, len(schema), file)
        stored = parquet.read([column.name for column in schema if _is_worth_loading(column)])
        class_names = read_class_names(parquet)
    # If just one column has class names, they also name the predictions and the scores.
    classes = next(iter(class_names.values())) if len(class_names) == 1 else []

    columns: dict[str, Column] = {}
    list_titles = []
    for title, cells in _flatten(zip(stored.column_names, stored.columns, strict=True)):
        names = class_names.get(title, classes if has_word(PREDICTION_WORD, title) else [])
        if not _is_list(cells.type):
            columns[title] = _text_column(cells, names)
        elif has_word(SCORE_WORD, title) and (scores := _split_lists(cells)):
            suffixes = classes if len(classes) == len(scores) else range(len(scores))
            for suffix, class_scores in zip(suffixes, scores, strict=True):
                columns[f"{title}_{suffix}"] = _text_column(class_scores)
        elif mostly_single_labels(title, lists := cells.to_pylist()):
            labels = [label_text(single_label(cell), names) for cell in lists]
            columns[title] = Column.from_texts(labels)
        else:
            list_titles.append(title)
    lines = np.arange(1, stored.num_rows + 1)
    return Table(lines, list(columns.values()), list(columns), list_titles=tuple(list_titles))


def _is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def _is_worth_loading(column: pa.Field) -> bool:
    """Lists may be huge, as embeddings are, so only lists of labels or of scores are loaded."""
    if not _is_list(column.type):
        return True
    return column.name in PARQUET_LABEL_TITLES or has_word(SCORE_WORD, column.name)


def _flatten(
    columns: Iterable[tuple[str, pa.ChunkedArray]],
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Join the titles of nested columns with dots. A nested column with a `path` is that path."""
    for title, cells in columns:
        if not pa.types.is_struct(cells.type):
            yield title, cells
            continue
        inner = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
        if "path" in inner:
            yield title, inner["path"]
        else:
            yield from _flatten((f"{title}.{key}", column) for key, column in inner.items())


def _split_lists(lists: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """Make a column of each position in the lists, or none if they differ in length."""
    lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
    if len(lengths) != 1:
        return []
    return [pc.list_element(lists, index) for index in range(lengths[0] or 0)]


def _text_column(cells: pa.ChunkedArray, class_names: Sequence[str] = ()) -> Column:
    if pa.types.is_floating(cells.type):
        numbers = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
        return Column(pc.if_else(pc.is_nan(numbers), "", numbers.cast(pa.string())).fill_null(""))
    encoded = pc.dictionary_encode(cells).combine_chunks()
    distinct = [label_text(value, class_names).strip() for value in encoded.dictionary.to_pylist()]
    texts = pa.array(distinct, pa.string()).take(encoded.indices).fill_null("")
    return Column(pa.chunked_array([texts]))
