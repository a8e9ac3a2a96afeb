"""A table whose rows name images: its header, its column of file names, and the other columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pacssl.data.readers.formats import read_grids
from pacssl.data.readers.grid import SAMPLE, Grid, Lines, tidied
from pacssl.data.readers.listing import Listing
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.titles import LABEL_TITLE, SEVERAL, SPLIT_TITLE, titled
from pacssl.data.source import SPLIT_WORDS, counted, some, split_named_in
from pacssl.utils.errors import InputError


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
    last_title: str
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

    def checked(
        self, title: str, what: str, blank: Collection[str], excluded: Collection[str] = ()
    ) -> dict[Path, str]:
        """As `by_image`, but a row in doubt is an error, and so are several values for an image.

        If `SEVERAL` is among the `excluded`, such an image has that value instead.
        """
        first: dict[Path, tuple[int, str]] = {}
        several: dict[Path, str] = {}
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
            if cell == SEVERAL:
                several[found[0]] = f"{self.name} gives {name} several classes."
            elif other != cell:
                both = f"as {other} on line {earlier} and as {cell} on line {line}"
                several.setdefault(found[0], f"{self.name} {what}s {name} {both}.")
            if title == self.last_title and line in self.overlong:
                raise InputError(
                    f"Line {line} of {self.name} has more cells than the header. "
                    f"Put the {what} in double quotes, or title the extra column."
                )
        if several and SEVERAL not in excluded:
            remedy = f"Keep one {what} for each image."
            if what == "label":
                remedy += (
                    " Choose one column with `label_column` if another has that, or leave out the "
                    f"{counted(len(several), 'image')} with several by `exclude_labels: {SEVERAL}`."
                )
            raise InputError(f"{next(iter(several.values()))} {remedy}")
        return {image: SEVERAL if image in several else cell for image, (_, cell) in first.items()}


def read_tables(file: Path, listing: Listing, find: Finder) -> Iterator[Table]:
    """Those that name images. A workbook or a JSON file may hold several."""

    def uncovered(rows: Lines) -> tuple[int, int]:
        cells = {line: row for line, row in rows.items() if line}
        return max(_images_named(cells, find).values(), default=(0, 0))

    for grid in read_grids(file, uncovered):
        head = grid.rows(SAMPLE)
        if scores := _images_named(head, find, least=1 if grid.titles else 2):
            # A title breaks a tie, since pandas leaves its index without one.
            top = grid.titles or next(iter(head.values()))
            at = max(scores, key=lambda at: (scores[at][0], scores[at][1] + 2 * bool(top[at])))
            table = _table(file, grid, at, listing, find)
            # A list of numbered classes beside 0001.png, 0002.png, … is not about those images.
            most = len({image for found in table.images for image in found}) > len(find.exact) / 2
            meant = file == listing.labels or split_named_in(f"{file.stem} {grid.part}")
            if most or meant or any(map(find.as_written, table.names)):
                yield table


def _images_named(rows: Lines, find: Finder, least: int = 2) -> dict[int, tuple[int, int]]:
    """In each column. Those with an extension count first, as any number matches some `7.png`.

    A name that lacks its zeros counts half.
    """
    filled = (row for row in rows.values() if sum(map(bool, row)) >= least)
    cells = {(at, cell) for row in filled for at, cell in enumerate(row) if cell and find(cell)}
    named = Counter(at for at, _ in sorted(cells))
    named.update(at for at, cell in cells if find.as_written(cell))
    extensions = Counter(at for at, cell in cells if "." in cell)
    return {at: (extensions[at], named[at]) for at in named}


def _table(file: Path, grid: Grid, at: int, listing: Listing, find: Finder) -> Table:
    """Column `at` holds the file names."""
    start, header = (0, grid.titles) if grid.titles else _header(grid.rows(SAMPLE), at, find)
    body = grid.below(start, header, keys=[at])
    titles, names = body.titles or [], body.columns[at].to_pylist()
    columns = {
        title: list(map(tidied, cells.to_pylist()))
        for title, cells in zip(titles, body.columns, strict=True)
        if title != titles[at]
    }
    name = listing.name(file) + (f" ({grid.part})" if grid.part else "")
    stated = [title for title, cells in columns.items() if states_splits(title, cells)]
    splits = [
        SPLIT_WORDS.get(x.lower()) for x in (columns[stated[0]] if stated else [""] * len(names))
    ]
    own = split_named_in(f"{file.stem} {grid.part}")
    images = [
        _nearest(find(name), file, split or own, listing) if name else []
        for name, split in zip(names, splits, strict=True)
    ]
    last = max((index for index, title in enumerate(header) if title), default=len(titles) - 1)
    lines, overlong = body.lines.tolist(), set(body.lines[body.filled(last + 1)].tolist())
    return Table(
        file, name, lines, names, images, columns, splits, grid.lists, titles[last], overlong
    )


def states_splits(title: str, cells: list[str]) -> bool:
    words = {cell.lower() for cell in set(cells) if cell}
    by_content = len(words) > 1 and words <= SPLIT_WORDS.keys() and not titled(LABEL_TITLE, [title])
    return by_content or bool(titled(SPLIT_TITLE, [title]))


def _header(rows: Lines, at: int, find: Finder) -> tuple[int, list[str]]:
    """Its line and its cells. Title lines may stand above it."""
    above = {}
    for line, row in rows.items():
        if find(name := row[at]):
            break
        if name and sum(map(bool, row)) > 1 and not re.search(r"\d|\.\w+$", name):
            above[line] = row
    start = max([line for line in above if titled(LABEL_TITLE, above[line])] or above, default=0)
    return start, above.get(start, [])


def _nearest(found: list[Path], table: Path, split: str | None, listing: Listing) -> list[Path]:
    """Of several images with one name, those beside the table and in its split."""
    if len(found) > 1:
        found = [file for file in found if file.is_relative_to(table.parent)] or found
        inside = [f for f in found if split_named_in(listing.name(f.parent)) == split]
        found = inside if split and inside else found
    return found
