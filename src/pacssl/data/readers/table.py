"""A table whose rows name images: its header, its column of file names, and the other columns."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from pacssl.data.ceilings import check_cells
from pacssl.data.readers import parquet, records
from pacssl.data.readers.grid import Grid, delimited, images_named, sheets
from pacssl.data.readers.listing import WORKBOOK_SUFFIXES, Listing, reading
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.titles import LABEL_TITLE, SPLIT_TITLE, titled
from pacssl.data.source import SPLIT_WORDS, some, split_named_in
from pacssl.errors import InputError


@dataclass(frozen=True, eq=False)
class Table:
    """Each list has an entry for each row."""

    file: Path
    name: str
    lines: list[int]
    names: list[str]
    images: list[list[Path]]
    """Those that the row's name may mean."""
    columns: dict[str, list[str]]
    """One without a title is called `column 3`."""
    splits: list[str | None]
    lists: tuple[str, ...]
    last_title: str | None
    overlong: set[int]
    """The lines that go on beyond the last title, where a delimiter may have cut a text."""

    @property
    def has_extensions(self) -> bool:
        return any(
            "." in name and found for name, found in zip(self.names, self.images, strict=True)
        )

    def by_image(self, cells: list[str] | list[str | None]) -> dict[Path, str]:
        """The filled cells of the rows that name one image and no other."""
        rows = zip(self.images, cells, strict=True)
        return {found[0]: cell for found, cell in rows if cell and len(found) == 1}

    def checked(self, title: str, what: str, blank: Collection[str]) -> dict[Path, str]:
        """As `by_image`, but a row in doubt or at odds with another is an error."""
        first: dict[Path, tuple[int, str]] = {}
        rows = zip(self.lines, self.names, self.images, self.columns[title], strict=True)
        for line, name, found, cell in rows:
            if not found or cell in blank:
                continue
            if len(found) > 1:
                raise InputError(
                    f"Line {line} of {self.name}: {name} could be any of "
                    f"{some([f'{x.parent.name}/{x.name}' for x in found])}. Write its whole path."
                )
            earlier, other = first.setdefault(found[0], (line, cell))
            if other != cell:
                raise InputError(
                    f"{self.name} {what}s {name} as {other} on line {earlier} and as "
                    f"{cell} on line {line}. Keep one {what} for each image."
                )
            if title == self.last_title and line in self.overlong:
                raise InputError(
                    f"Line {line} of {self.name} has more cells than the header. "
                    f"Put the {what} in double quotes, or title the extra column."
                )
        return {image: cell for image, (_, cell) in first.items()}


def read_tables(file: Path, listing: Listing, find: Finder) -> Iterator[Table]:
    """Those that name images. A workbook or a JSON file may hold several."""
    suffix = file.suffix.lower()
    with reading(file):
        if suffix in WORKBOOK_SUFFIXES:
            grids = sheets(file)
        elif suffix == ".json":
            grids = records.json_grids(file, find)
        elif suffix in (".jsonl", ".parquet"):
            found = records.json_lines(file) if suffix == ".jsonl" else parquet.records(file)
            grids = [records.of_records(list(found), file)]
        else:
            grids = [delimited(file, find)]
    for grid in grids:
        if scores := images_named(grid.rows, find, least=1 if grid.titles else 2):
            # A title breaks a tie, since pandas leaves its index without one.
            top = grid.titles or next(iter(grid.rows.values()))
            at = max(scores, key=lambda at: (scores[at][0], scores[at][1] + any(top[at:][:1])))
            yield _table(file, grid, at, listing, find)


def _table(file: Path, grid: Grid, at: int, listing: Listing, find: Finder) -> Table:
    """Column `at` holds the file names."""
    start, header = (0, grid.titles) if grid.titles else _header(grid, at, find)
    heading = _cell(header, at).casefold()  # it recurs where tables were joined
    rows = {n: x for n, x in grid.rows.items() if n > start and _cell(x, at).casefold() != heading}
    check_cells(len(rows), max(map(len, [header, *rows.values()])), file)
    columns: dict[str, list[str]] = {}
    last = max((index for index, title in enumerate(header) if title), default=None)
    last_title = None
    for index, (title, *cells) in enumerate(zip_longest(header, *rows.values(), fillvalue="")):
        title = title if title and title not in columns else f"column {index + 1}"
        last_title = title if index == last else last_title
        if index != at:
            columns[title] = list(map(_tidied, cells))

    name = listing.name(file) + (f" ({grid.part})" if grid.part else "")
    names = [_cell(row, at) for row in rows.values()]
    stated = [title for title, cells in columns.items() if states_splits(title, cells)]
    splits = [
        SPLIT_WORDS.get(x.lower()) for x in (columns[stated[0]] if stated else [""] * len(names))
    ]
    own = split_named_in(f"{file.stem} {grid.part}")
    images = [
        _nearest(find(name), file, split or own, listing) if name else []
        for name, split in zip(names, splits, strict=True)
    ]
    overlong = {n for n, row in rows.items() if last is not None and any(row[last + 1 :])}
    return Table(
        file, name, list(rows), names, images, columns, splits, grid.lists, last_title, overlong
    )


def states_splits(title: str, cells: list[str]) -> bool:
    words = {cell.lower() for cell in set(cells) if cell}
    by_content = len(words) > 1 and words <= SPLIT_WORDS.keys() and not titled(LABEL_TITLE, [title])
    return by_content or bool(titled(SPLIT_TITLE, [title]))


def _header(grid: Grid, at: int, find: Finder) -> tuple[int, list[str]]:
    """Its line and its cells. Title lines may stand above it."""
    above = {}
    for line, row in grid.rows.items():
        if find(name := _cell(row, at)):
            break
        if name and sum(map(bool, row)) > 1 and not re.search(r"\d|\.\w+$", name):
            above[line] = row
    start = max([line for line in above if titled(LABEL_TITLE, above[line])] or above, default=0)
    return start, above.get(start, [])


def _cell(row: list[str], at: int) -> str:
    return row[at] if at < len(row) else ""


@lru_cache(maxsize=4096)
def _tidied(cell: str) -> str:
    """pandas writes class 3 as `3.0` once its column has a gap."""
    plain = unicodedata.normalize("NFC", " ".join(re.sub("[\\0\\u200b\\ufeff]", "", cell).split()))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


def _nearest(found: list[Path], table: Path, split: str | None, listing: Listing) -> list[Path]:
    """Of several images with one name, those beside the table and in its split."""
    if len(found) > 1:
        found = [file for file in found if file.is_relative_to(table.parent)] or found
        inside = [f for f in found if split_named_in(listing.name(f.parent)) == split]
        found = inside if split and inside else found
    return found
