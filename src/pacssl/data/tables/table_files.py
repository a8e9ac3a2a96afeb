"""Load a `Table` from a file: delimited text, a workbook, JSON or Parquet."""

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
from typing import TYPE_CHECKING, Any
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from pacssl.data.safeguards import check_cells, check_not_special, report_unreadable
from pacssl.data.tables.table import HEAD_ROWS, Column, HeadScore, RowsByLine, Table
from pacssl.data.tables.vocabulary import (
    LABEL_TITLE,
    LABEL_WORD,
    PARQUET_LABEL_TITLES,
    PREDICTION_WORD,
    SCORE_WORD,
    SEVERAL_CLASSES,
    WORKBOOK_SUFFIXES,
    cell_text,
    has_word,
    label_text,
    single_label,
    split_named_in,
    title_matches,
)
from pacssl.utils.storage import read_text

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_COMMENT = "# "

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
            return _load_json(file, score)
        if suffix == ".jsonl":
            return [_table_of_records(list(_parse_json_lines(file)), file)]
        if suffix == ".parquet":
            return [load_parquet(file)]
        return [_load_delimited(file, score, delimiters)]


# Delimited text


def _load_delimited(file: Path, score: HeadScore, delimiters: str) -> Table:
    """Split the text at the delimiter that scores best, since cells hold commas and spaces too."""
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
    """Split as `csv.reader` does, four times as fast. Return None for irregular text."""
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
        if tag == "table:table":
            sheet, next_row = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            row, column = next_row, 0
            next_row += int(attributes.get("table:number-rows-repeated", 1))
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            if (height := int(attributes.get("table:number-rows-spanned", 1))) > 1:
                ranges[sheet].append(((row, column), (row + height - 1, column)))
            column += int(attributes.get("table:number-columns-repeated", 1))

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit
    with zipfile.ZipFile(ods_file) as book, book.open("content.xml") as content:
        parser.ParseFile(content)
    return ranges


# JSON, in the many shapes that labelling tools and scripts give it


def _load_json(file: Path, score: HeadScore) -> list[Table]:
    """Load the tables in a JSON file: the outermost entries that `score` above zero."""
    try:
        content = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        content = list(_parse_json_lines(file))  # Hugging Face's `datasets` calls such files .json
    class_names: list[str] = []
    if isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys():
        content = _records_of_coco(content)
    elif isinstance(content, dict):
        keys = ("classes", "class_names", "categories", "names")  # of a list that names numbers
        lists = [content[key] for key in keys if isinstance(content.get(key), list)]
        class_names = list(map(cell_text, lists[0])) if lists else []

    def search(node: Any, value_title: str, sheet: str) -> Iterator[Table]:
        """Yield the node's best and then shortest reading, or else search the node's values."""
        readings = _possible_records(node, value_title)
        tables = [_table_of_records(records, file, class_names) for records in readings]
        scores = {table: score({0: table.titles} | table.head()) for table in tables}
        if any(map(any, scores.values())):
            best = max(tables, key=lambda table: (scores[table], -len(table)))
            yield replace(best, sheet=sheet)
        elif isinstance(node, dict):
            for key, value in node.items():
                yield from search(value, value_title if split_named_in(key) else key, key)

    tables = list(search(content, file.stem, ""))
    return tables if len(tables) > 1 else [replace(table, sheet="") for table in tables]


def _parse_json_lines(file: Path) -> Iterator[object]:
    for number, line in enumerate(io.StringIO(read_text(file), newline=None), 1):
        try:
            yield json.loads(line.strip() or "null")
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not one JSON object ({error.msg})") from error


def _records_of_coco(content: dict[str, Any]) -> list[object]:
    """Give each image of a COCO file the list of the categories of its annotations."""
    names = {category["id"]: category["name"] for category in content["categories"]}
    categories: dict[object, set[str]] = {image["id"]: set() for image in content["images"]}
    for annotation in content["annotations"]:
        categories[annotation["image_id"]].add(names[annotation["category_id"]])
    return [image | {"category": sorted(categories[image["id"]])} for image in content["images"]]


def _possible_records(node: Any, value_title: str) -> Iterator[Sequence[object]]:
    """Yield each list of records that a node could stand for.

    `value_title` becomes the title of values that have no key, such as `cat` in the examples.
    """
    if isinstance(node, list):
        if all(isinstance(pair, list) and len(pair) == 2 for pair in node):  # [["1.png", "cat"]]
            yield [{"file": name, value_title: value} for name, value in node]
        else:  # [{"file": "1.png", "label": "cat"}]
            yield node
    if not isinstance(node, dict) or not node:
        return
    values = list(node.values())
    all_dicts = all(isinstance(value, dict) for value in values)
    all_lists = all(isinstance(value, list) for value in values)

    # {"1.png": "cat"}
    if not any(isinstance(value, dict) for value in values):
        yield [{"file": key, value_title: value} for key, value in node.items()]
    # {"1.png": {"label": "cat"}}
    if all_dicts and max(map(len, values)) <= max(len(node), 20):
        yield [{"key": key} | value for key, value in node.items()]
    # {"cat": ["1.png"]}
    if all_lists and all(isinstance(name, str) for names in values for name in names):
        yield [{"file": name, value_title: key} for key, names in node.items() for name in names]
    # {"file": {"0": "1.png"}, "label": {"0": "cat"}}, as pandas writes it, becomes the next shape.
    if all_dicts and all(value.keys() == values[0].keys() for value in values):
        values = [[value[row] for row in values[0]] for value in values]
    # {"file": ["1.png"], "label": ["cat"]}
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        rows = zip(*values, strict=True)
        yield [dict(zip(node, row, strict=True)) for row in rows if dict not in map(type, row)]


def _table_of_records(
    records: Sequence[object], file: Path, class_names: Sequence[str] = ()
) -> Table:
    """Make a row of each record. Columns of lists are left out, unless they hold labels."""
    by_line = {
        line: dict(_flatten_record(record))
        for line, record in enumerate(records, 1)
        if isinstance(record, dict)
    }
    flat = by_line.values()
    keys = dict.fromkeys(key for record in flat for key in record)
    lists = {key for record in flat for key, value in record.items() if isinstance(value, list)}
    left_out = {key for key in lists if not _are_labels(key, [record.get(key) for record in flat])}
    titles = [key for key in keys if key not in left_out]
    check_cells(len(flat), len(titles), file)
    numbered = {title for title in titles if class_names and title_matches(LABEL_TITLE, title)}

    def text(record: dict[str, object], title: str) -> str:
        value = single_label(record.get(title))
        if title in numbered and value != SEVERAL_CLASSES:
            return label_text(value, class_names)
        return cell_text(value)

    rows = ((line, [text(record, title) for title in titles]) for line, record in by_line.items())
    return replace(Table.from_rows(rows, file), titles=titles, list_titles=tuple(sorted(left_out)))


def _are_labels(title: str, cells: Sequence[object]) -> bool:
    """Return whether a column of lists holds labels, with several in at most half of its rows."""
    items = (item for cell in cells if isinstance(cell, list) for item in cell)
    if any(isinstance(item, dict | list) for item in items):
        return False
    several = sum(single_label(cell) == SEVERAL_CLASSES for cell in cells)
    return several <= len(cells) / 2 and bool(LABEL_WORD.search(title))


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Join nested keys with dots. A list of one label or of one object stands for that item."""
    for key, value in record.items():
        if isinstance(value, list) and len(value) <= 1:
            item = next(iter(value), None)
            if LABEL_WORD.search(key) or isinstance(item, dict):
                value = item
        if not isinstance(value, dict):
            yield prefix + key, value
        elif key != "predictions":  # in a labelling tool, these are a model's suggestions
            yield from _flatten_record(value, f"{prefix}{key}.")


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
    for title, cells in _flatten_columns(zip(stored.column_names, stored.columns, strict=True)):
        names = class_names.get(title, classes if has_word(PREDICTION_WORD, title) else [])
        if not _is_list(cells.type):
            columns[title] = _text_column(cells, names)
        elif has_word(SCORE_WORD, title) and (scores := _split_lists(cells)):
            suffixes = classes if len(classes) == len(scores) else range(len(scores))
            for suffix, class_scores in zip(suffixes, scores, strict=True):
                columns[f"{title}_{suffix}"] = _text_column(class_scores)
        elif _are_labels(title, lists := cells.to_pylist()):
            labels = [label_text(single_label(cell), names) for cell in lists]
            columns[title] = Column.from_texts(labels)
        else:
            list_titles.append(title)
    lines = np.arange(1, stored.num_rows + 1)
    return Table(lines, list(columns.values()), list(columns), list_titles=tuple(list_titles))


def _is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def _is_worth_loading(column: pa.Field) -> bool:
    """Return False for lists other than labels and scores. They may be huge, as embeddings are."""
    title = column.name
    return not _is_list(column.type) or title in PARQUET_LABEL_TITLES or has_word(SCORE_WORD, title)


def _flatten_columns(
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
            yield from _flatten_columns((f"{title}.{key}", column) for key, column in inner.items())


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
