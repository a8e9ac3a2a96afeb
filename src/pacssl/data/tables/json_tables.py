"""Turn JSON, in the many shapes that labelling tools and scripts give it, into tables."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pacssl.data.safeguards import check_cells
from pacssl.data.tables.table import HeadScore, Table
from pacssl.data.tables.vocabulary import (
    LABEL_TITLE,
    LABEL_WORD,
    SEVERAL_CLASSES,
    cell_text,
    label_text,
    mostly_single_labels,
    single_label,
    split_named_in,
    titles_matching,
)
from pacssl.utils.storage import read_text

_CLASS_LIST_KEYS = ("classes", "class_names", "categories", "names")
"""The keys under which a list may give the names of numbered classes."""


def load_json_lines(file: Path) -> Table:
    """Load a file that has one JSON record on each line."""
    return _table_of_records(list(_parse_lines(file)), file)


def load_json(file: Path, score: HeadScore) -> list[Table]:
    """Load the tables in a JSON file: the outermost entries that `score` above zero."""
    try:
        content = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        content = list(_parse_lines(file))  # Hugging Face's `datasets` calls such files .json
    class_names: list[str] = []
    if isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys():
        content = _records_of_coco(content)
    elif isinstance(content, dict):
        lists = [content[key] for key in _CLASS_LIST_KEYS if isinstance(content.get(key), list)]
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


def _parse_lines(file: Path) -> Iterator[object]:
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

    # {"1.png": "cat"}
    if not any(isinstance(value, dict) for value in values):
        yield [{"file": key, value_title: value} for key, value in node.items()]
    # {"1.png": {"label": "cat"}}
    if all_dicts and max(map(len, values)) <= max(len(node), 20):
        yield [{"key": key} | value for key, value in node.items()]
    # {"cat": ["1.png"]}
    if all(map(_is_list_of_text, values)):
        yield [{"file": name, value_title: key} for key, names in node.items() for name in names]
    # {"file": {"0": "1.png"}, "label": {"0": "cat"}}, as pandas writes it, becomes the next shape.
    if all_dicts and all(value.keys() == values[0].keys() for value in values):
        values = [[value[row] for row in values[0]] for value in values]
    # {"file": ["1.png"], "label": ["cat"]}
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        rows = zip(*values, strict=True)
        yield [dict(zip(node, row, strict=True)) for row in rows if dict not in map(type, row)]


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _table_of_records(
    records: Sequence[object], file: Path, class_names: Sequence[str] = ()
) -> Table:
    """Make a row of each record. Columns of lists are left out, unless they hold labels."""
    by_line = {
        line: dict(_flatten(record))
        for line, record in enumerate(records, 1)
        if isinstance(record, dict)
    }
    flat = by_line.values()
    keys = dict.fromkeys(key for record in flat for key in record)
    lists = {key for record in flat for key, value in record.items() if isinstance(value, list)}
    left_out = {
        key for key in lists if not mostly_single_labels(key, [record.get(key) for record in flat])
    }
    titles = [key for key in keys if key not in left_out]
    check_cells(len(flat), len(titles), file)
    numbered = set(titles_matching(LABEL_TITLE, titles) if class_names else ())

    def text(record: dict[str, object], title: str) -> str:
        value = single_label(record.get(title))
        if title in numbered and value != SEVERAL_CLASSES:
            return label_text(value, class_names)
        return cell_text(value)

    rows = ((line, [text(record, title) for title in titles]) for line, record in by_line.items())
    return replace(Table.from_rows(rows, file), titles=titles, list_titles=tuple(sorted(left_out)))


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Join nested keys with dots. A list of one label or of one object stands for that item."""
    for key, value in record.items():
        if isinstance(value, list) and len(value) <= 1:
            item = next(iter(value), None)
            if LABEL_WORD.search(key) or isinstance(item, dict):
                value = item
        if not isinstance(value, dict):
            yield prefix + key, value
        elif key != "predictions":  # in a labelling tool, these are a model's suggestions
            yield from _flatten(value, f"{prefix}{key}.")
