"""The labels that one CSV gives to image files."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from pacssl.data.readers.listing import Listing
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.sheet import LABEL_HEADER, read_sheet
from pacssl.data.source import SPLIT_WORDS, some, split_named_in
from pacssl.errors import InputError

SPLIT_HEADER = re.compile(r"split|set|subset|partition")
NO_LABEL = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "-", "?")


@dataclass
class Table:
    labels: dict[Path, str] = field(default_factory=dict)
    splits: dict[Path, str] = field(default_factory=dict)
    facts: dict[Path, dict[str, str]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_table(file: Path, listing: Listing, find: Finder, must_be_titled: bool) -> Table | None:
    """None if it names no image, or if it has no column titled `label` and must have one."""
    name = listing.name(file)
    if (sheet := read_sheet(file, find)) is None:
        return None
    header = {at: title.casefold() for at, title in sheet.header.items()}
    rows, column = sheet.rows, sheet.column
    grouping = {at for at, title in sheet.header.items() if title == listing.group}
    titled = [at for at, title in header.items() if at != column and LABEL_HEADER.fullmatch(title)]
    split = next((at for at, title in header.items() if SPLIT_HEADER.fullmatch(title)), -1)
    others = {at for _, row in rows if find(row.get(column, "")) for at in row} - {column, split}
    others -= grouping
    candidates = [at for at in titled if header[at] == "label"] or titled or sorted(others)
    table = Table()
    for _, row in rows:
        for image in _nearest(find(row.get(column, "")), file, split_named_in(file.stem), listing):
            table.facts[image] = {
                t: row.get(at, "") for at, t in sheet.header.items() if at != column
            }
    if not titled and (must_be_titled or not others):
        return table if grouping else None
    if len(candidates) > 1:
        raise InputError(
            f"{name} has several columns that could hold the labels "
            f"({some([header.get(at, f'column {at + 1}') for at in candidates])}). "
            "Title exactly one of them `label`."
        )

    lines: dict[Path, int] = {}
    for line, row in rows:
        cell, label = row.get(column, ""), _label(row.get(candidates[0], ""))
        if not cell or label in NO_LABEL or cell.casefold() == header.get(column):
            continue
        part = SPLIT_WORDS.get(row.get(split, "").lower())
        found = _nearest(find(cell), file, part or split_named_in(file.stem), listing)
        if not found:
            if (sheet.has_extensions and "." not in cell) or cell.casefold() in ("total", "sum"):
                table.notes.append(f"Skipped line {line} of {name}, which names no image.")
            else:
                table.missing.append(f"{cell}: named on line {line} of {name}, but not found")
            continue
        if len(found) > 1:
            raise InputError(
                f"Line {line} of {name}: {cell} could be any of "
                f"{some([listing.name(image) for image in found])}. Write its whole path."
            )
        if header and max(row) > max(header) == candidates[0]:
            raise InputError(
                f"Line {line} of {name} has more cells than the header. "
                "Put the label in double quotes, or title the extra column."
            )
        (image,) = found
        if table.labels.setdefault(image, label) != label:
            raise InputError(
                f"{name} labels {cell} as {table.labels[image]} on line {lines[image]} and as "
                f"{label} on line {line}. Keep one label for each image."
            )
        lines[image] = line
        if part:
            table.splits[image] = part
    return table


def _label(cell: str) -> str:
    """pandas writes class 3 as `3.0` once its column has a gap."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", " ".join(cell.split())))


def _nearest(found: list[Path], table: Path, split: str | None, listing: Listing) -> list[Path]:
    """Of several images with one name, those beside the table and in its split."""
    if len(found) > 1:
        found = [file for file in found if file.is_relative_to(table.parent)] or found
        inside = [f for f in found if split_named_in(listing.name(f.parent)) == split]
        found = inside if split and inside else found
    return found
