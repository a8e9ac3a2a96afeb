"""Turn JSON, as labelling tools and scripts write it, into tables."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pacssl.data.readers.grid import SAMPLE, Fit, Grid
from pacssl.data.readers.titles import LABEL_TITLE, LABEL_WORD, SEVERAL, titled
from pacssl.data.safeguards import check_cells
from pacssl.data.source import as_text, label_name, split_named_in
from pacssl.utils.storage import read_text

CLASS_LISTS = ("classes", "class_names", "categories", "names")
"""Keys under which a list gives the names of numbered classes."""


def json_lines(file: Path) -> Iterator[object]:
    for number, line in enumerate(io.StringIO(read_text(file), newline=None), 1):
        try:
            yield json.loads(line.strip() or "null")
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not one JSON object ({error.msg})") from error


def json_grids(file: Path, fit: Fit) -> list[Grid]:
    try:
        content = json.loads(read_text(file))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        content = list(json_lines(file))  # as `datasets` writes it
    classes: list[str] = []
    if isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys():
        content = _coco(content)
    elif isinstance(content, dict):
        lists = (content.get(key) for key in CLASS_LISTS)
        classes = next((list(map(as_text, x)) for x in lists if isinstance(x, list)), [])

    def search(node: Any, title: str, part: str) -> Iterator[Grid]:
        """The reading of `node` that fits best in fewest rows, else those of its values."""
        grids = [of_records(records, file, classes) for records in _readings(node, title)]
        fits = [fit(_head(grid)) for grid in grids]
        if any(map(any, fits)):
            best = max(range(len(grids)), key=lambda at: (fits[at], -len(grids[at].lines)))
            yield replace(grids[best], part=part)
        elif isinstance(node, dict):
            for key, value in node.items():
                yield from search(value, title if split_named_in(key) else key, key)

    grids = list(search(content, file.stem, ""))
    return grids if len(grids) > 1 else [replace(grid, part="") for grid in grids]


def of_records(records: Sequence[object], file: Path, classes: Sequence[str] = ()) -> Grid:
    flat = {n: dict(_flat(x)) for n, x in enumerate(records, 1) if isinstance(x, dict)}
    keys = dict.fromkeys(key for record in flat.values() for key in record)
    lists = {key for x in flat.values() for key, value in x.items() if isinstance(value, list)}
    lists -= {key for key in lists if mostly_one_label(key, [x.get(key) for x in flat.values()])}
    titles = [key for key in keys if key not in lists]
    check_cells(len(flat), len(titles), file)
    numbered = set(titled(LABEL_TITLE, titles) if classes else ())

    def text(record: dict[str, object], key: str) -> str:
        if (value := one_label(record.get(key))) == SEVERAL:
            return SEVERAL
        return label_name(value, classes) if key in numbered else as_text(value)

    rows = ((line, [text(record, key) for key in titles]) for line, record in flat.items())
    return replace(Grid.of(rows, file), titles=titles, lists=tuple(sorted(lists)))


def mostly_one_label(title: str, cells: Sequence[object]) -> bool:
    """Whether a column with lists holds labels, and at most half of its rows have several."""
    nested = any(isinstance(x, dict | list) for c in cells if isinstance(c, list) for x in c)
    few = not nested and sum(one_label(cell) == SEVERAL for cell in cells) <= len(cells) / 2
    return few and bool(LABEL_WORD.search(title))


def one_label(cell: object) -> object:
    if not isinstance(cell, list):
        return cell
    return SEVERAL if len(set(cell)) > 1 else next(iter(cell), None)


def _head(grid: Grid) -> dict[int, list[str]]:
    return {0: grid.titles or []} | grid.rows(SAMPLE)


def _readings(node: Any, title: str) -> Iterator[Sequence[object]]:
    """The lists of records that it could stand for. `title` is that of values that have no key."""
    if isinstance(node, list):  # [{"file": "1.png", "label": "cat"}], or [["1.png", "cat"]]
        pairs = all(isinstance(x, list) and len(x) == 2 for x in node)
        yield [{"file": x[0], title: x[1]} for x in node] if pairs else node
    elif isinstance(node, dict) and node:
        values = list(node.values())
        # {"1.png": "cat"}, or {"1.png": {"label": "cat"}}
        if not any(isinstance(x, dict) for x in values):
            yield [{"file": key, title: x} for key, x in node.items()]
        elif all(isinstance(x, dict) and len(x) <= max(len(node), 20) for x in values):
            yield [{"key": key} | x for key, x in node.items()]
        # {"cat": ["1.png"]}
        if all(isinstance(x, list) and all(isinstance(name, str) for name in x) for x in values):
            yield [{"file": name, title: key} for key, names in node.items() for name in names]
        # {"file": ["1.png"], "label": ["cat"]}, or with the rows numbered, as pandas writes them
        if all(isinstance(x, dict) and x.keys() == values[0].keys() for x in values):
            values = [[x[row] for row in values[0]] for x in values]
        if all(isinstance(x, list) and len(x) == len(values[0]) for x in values):
            rows = zip(*values, strict=True)
            yield [dict(zip(node, row, strict=True)) for row in rows if dict not in map(type, row)]


def _flat(record: dict[str, Any], above: str = "") -> Iterator[tuple[str, object]]:
    """With nested keys joined by dots. A list of one label or one object stands for it."""
    for key, value in record.items():
        if isinstance(value, list) and len(value) <= 1:
            single = next(iter(value), None)
            value = single if LABEL_WORD.search(key) or isinstance(single, dict) else value
        if not isinstance(value, dict):
            yield above + key, value
        elif key != "predictions":  # a model's suggestions to those who label
            yield from _flat(value, f"{above}{key}.")


def _coco(content: dict[str, Any]) -> list[object]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    found: dict[object, set[str]] = {image["id"]: set() for image in content["images"]}
    for annotation in content["annotations"]:
        found[annotation["image_id"]].add(names[annotation["category_id"]])
    return [image | {"category": sorted(found[image["id"]])} for image in content["images"]]
