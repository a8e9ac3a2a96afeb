"""Tables whose rows name image files: which image each row means, and what else the row says."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from pacssl.data.readers.listing import Listing
from pacssl.data.tables.vocabulary import (
    LABEL_TITLE,
    ONE_HOT,
    ONES,
    SEVERAL_CLASSES,
    SPLIT_TITLE,
    SPLIT_WORDS,
    ZEROS,
    cell_text,
    find_title,
    single_label,
    split_named_in,
    tidy_cell,
    title_matches,
)
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

if TYPE_CHECKING:
    from pacssl.data.tables.table import RowsByLine, Table

TextColumns = dict[str, list[str]]
"""The cells of some columns, by title."""

_ABSOLUTE = re.compile(r"/|\w+:")
"""The start of an absolute path or of a URL."""
_UPLOAD_HASH = re.compile(r"^(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,})(?:-|_+)")
"""What labelling tools put before the name of an uploaded file."""
_ZERO_PADDED = re.compile(r"0+(\d+)")


class ImageFinder:
    """Finds the images that a table's cell may name.

    A cell may give a whole path or its end, with or without the extension, in either case.
    """

    def __init__(self, listing: Listing, images: Iterable[Path]) -> None:
        self.listing = listing
        self.by_name = {listing.name(file): file for file in images}
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        self._by_number: dict[str, list[Path]] = defaultdict(list)
        self._folder_names: set[str] = set()
        for name, file in self.by_name.items():
            steps = _fold_case(name).split("/")
            self._folder_names.update(steps[:-1])
            if number := _ZERO_PADDED.fullmatch(posixpath.splitext(steps[-1])[0]):
                self._by_number[number[1]].append(file)
            for start in range(len(steps)):
                ending = "/".join(steps[start:])
                self._by_ending[ending].append(file)
                self._by_ending[posixpath.splitext(ending)[0]].append(file)

    def find(self, cell: str) -> list[Path]:
        """Return the images that a cell may name, also if a spreadsheet has stored 0007 as 7."""
        return self.find_as_written(cell) or self._by_number.get(cell, [])

    def find_nearest(self, cell: str, folder: Path, split: str | None) -> list[Path]:
        """Of several images that a cell may name, prefer those below a folder and in a split."""
        images = self.find(cell) if cell else []
        if len(images) < 2:
            return images
        images = [file for file in images if file.is_relative_to(folder)] or images
        in_split = [f for f in images if split_named_in(self.listing.name(f.parent)) == split]
        return in_split if split and in_split else images

    def find_as_written(self, cell: str) -> list[Path]:
        """Return the images that a cell may name as a path or as a URL."""
        spellings = [cell]
        if "%" in cell or "?" in cell:  # a URL, with the path before its query or in it
            path, _, query = cell.partition("?")
            values = [field.partition("=")[2] for field in query.split("&") if "." in field]
            with_spaces = [value.replace("+", " ") for value in values]
            spellings += map(unquote, [path, *values, *with_spaces])
        for spelling in spellings:
            name = posixpath.normpath(unicodedata.normalize("NFC", spelling).replace("\\", "/"))
            if images := self._find_path(name) or self._find_upload(name):
                return images
        return []

    def _find_path(self, name: str) -> list[Path]:
        if name in self.by_name:
            return [self.by_name[name]]
        if images := self._by_ending.get(_fold_case(name)):
            return images
        # A longer path, as written on another machine, may end in an image's whole path.
        rest = name
        while rest := rest.partition("/")[2]:
            if rest in self.by_name:
                return [self.by_name[rest]]
        # An absolute path may share only its end, unless it leads into another of the folders.
        rest = _fold_case(name) if _ABSOLUTE.match(name) and "." in name else ""
        while rest:
            folder, _, rest = rest.partition("/")
            if rest in self._by_ending:
                return [] if folder in self._folder_names else self._by_ending[rest]
        return []

    def _find_upload(self, name: str) -> list[Path]:
        """Match names of which either the table's or the file's has a hash before it."""
        is_local_path = "/" in name and not _ABSOLUTE.match(name) and "upload" not in name
        if "." not in name or is_local_path:
            return []
        by_upload_name, by_name_after_hash = self._uploads
        upload_name = _upload_name(posixpath.basename(name))
        if _UPLOAD_HASH.match(upload_name):
            return by_upload_name.get(_UPLOAD_HASH.sub("", upload_name), [])
        return by_name_after_hash.get(upload_name, [])

    @cached_property
    def _uploads(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
        by_upload_name, by_name_after_hash = defaultdict(list), defaultdict(list)
        for file in self.by_name.values():
            name = _upload_name(file.name)
            by_upload_name[name].append(file)
            if _UPLOAD_HASH.match(name):
                by_name_after_hash[_UPLOAD_HASH.sub("", name)].append(file)
        return by_upload_name, by_name_after_hash


def _fold_case(name: str) -> str:
    """Return a name in lower case, with its no-break spaces turned into plain ones."""
    return unicodedata.normalize("NFKC", name).casefold()


def _upload_name(name: str) -> str:
    """Return the name under which web frameworks store an upload: `pic_1.png` for `pic (1).png`."""
    return re.sub(r"[^-\w.]", "", _fold_case(name).replace(" ", "_"))


class LabelTable:
    """A table whose rows have been matched with images. Each list has an entry for each row.

    `image_names` is the column that names the images, `matches` has the images that each of those
    names may mean, and `columns` are the other columns.
    """

    def __init__(self, table: "Table", file: Path, name_column: int, finder: ImageFinder) -> None:
        self.file = file
        self.name = finder.listing.name(file) + (f" ({table.sheet})" if table.sheet else "")
        self.list_titles = table.list_titles
        self._group = finder.listing.settings.group

        line, header = 0, table.titles
        if not header:
            line, header = _find_header(table.head(), name_column, finder)
        body = table.below_header(line, header, key_columns=[name_column])
        last_titled = max((index for index, title in enumerate(header) if title), default=-1)
        self._last_title = body.titles[last_titled]
        self._overlong_lines = set(body.overlong_lines(header).tolist())
        self.lines: list[int] = body.lines.tolist()

        texts = {title: column.texts() for title, column in body.by_title().items()}
        self.image_names = texts.pop(body.titles[name_column])
        self.columns = {title: list(map(tidy_cell, cells)) for title, cells in texts.items()}
        stated = (cells for title, cells in self.columns.items() if _states_splits(title, cells))
        self.splits = [SPLIT_WORDS.get(cell.lower()) for cell in next(stated, [""] * len(body))]
        self.split_in_name = split_named_in(f"{file.stem} {table.sheet}")
        self.matches = [
            finder.find_nearest(name, file.parent, split or self.split_in_name)
            for name, split in zip(self.image_names, self.splits, strict=True)
        ]
        self.has_extensions = any("." in name for name in compress(self.image_names, self.matches))

    @property
    def group_title(self) -> str | None:
        """The title of the column that the setting `group` names, if the table has it."""
        return find_title(self._group, self.columns)

    def candidates(self) -> TextColumns:
        """Return the columns that could hold labels: all but empty ones, groups and splits."""
        group_title = self.group_title
        return {
            title: matched
            for title, cells in self.columns.items()
            if title != group_title and not _states_splits(title, cells)
            if any(matched := list(compress(cells, self.matches)))
        }

    def merge_one_hot_columns(self) -> str | None:
        """Replace any columns of ones and zeros by one with each row's class. Return its title."""
        classes = list(binary_columns(self.candidates()))
        if not classes:
            return None
        rows = zip(*map(self.columns.pop, classes), strict=True)
        marked = (list(compress(classes, (cell in ONES for cell in row))) for row in rows)
        self.columns[ONE_HOT] = [cell_text(single_label(names)) for names in marked]
        return ONE_HOT

    def by_image(self, cells: Sequence[str | None]) -> dict[Path, str]:
        """Return a column's filled cells by image, for the rows that name exactly one image."""
        rows = zip(self.matches, cells, strict=True)
        return {images[0]: cell for images, cell in rows if cell and len(images) == 1}

    def by_image_strictly(
        self, title: str, noun: str, blank: Collection[str], excluded: Collection[str] = ()
    ) -> dict[Path, str]:
        """Return a column's cells by image, or raise an error if an image's value is in doubt.

        `noun` is what the column holds: `label` or `group`. Cells that are `blank` are skipped.
        If `SEVERAL_CLASSES` is among the `excluded` labels, an image with several gets that label.
        """
        first_seen: dict[Path, tuple[int, str]] = {}
        conflicts: dict[Path, str] = {}
        rows = zip(self.lines, self.image_names, self.matches, self.columns[title], strict=True)
        for line, name, images, cell in rows:
            if not images or cell in blank:
                continue
            if len(images) > 1:
                paths = format_list([f"{image.parent.name}/{image.name}" for image in images])
                raise InputError(
                    f"Line {line} of {self.name}: {name} could be any of {paths}. "
                    "Write its whole path."
                )
            first_line, first_cell = first_seen.setdefault(images[0], (line, cell))
            if cell == SEVERAL_CLASSES:
                conflicts[images[0]] = f"{self.name} gives {name} several classes."
            elif cell != first_cell:
                both = f"as {first_cell} on line {first_line} and as {cell} on line {line}"
                conflicts.setdefault(images[0], f"{self.name} {noun}s {name} {both}.")
            if title == self._last_title and line in self._overlong_lines:
                raise InputError(
                    f"Line {line} of {self.name} has more cells than the header. "
                    f"Put the {noun} in double quotes, or title the extra column."
                )
        if conflicts and SEVERAL_CLASSES not in excluded:
            remedy = f"Keep one {noun} for each image."
            if noun == "label":
                remedy += (
                    " Choose one column with `label_column` if another has that, or leave out the "
                    f"{format_count(len(conflicts), 'image')} with several by "
                    f"`exclude_labels: {SEVERAL_CLASSES}`."
                )
            raise InputError(f"{next(iter(conflicts.values()))} {remedy}")
        return {
            image: SEVERAL_CLASSES if image in conflicts else cell
            for image, (_, cell) in first_seen.items()
        }


def binary_columns(columns: TextColumns) -> TextColumns:
    """Return the columns that hold only ones and zeros."""
    return {title: cells for title, cells in columns.items() if set(cells) <= ONES | ZEROS}


def read_label_tables(file: Path, finder: ImageFinder) -> Iterator[LabelTable]:
    """Yield those tables of a file that name images. A workbook or JSON may hold several."""
    # This imports pyarrow, which is slow, and data without tables does not need it.
    from pacssl.data.tables.table_files import load_tables

    def score(rows: "RowsByLine") -> tuple[int, int]:
        below_keys = {line: row for line, row in rows.items() if line}
        return max(_count_named_images(below_keys, finder).values(), default=(0, 0))

    for table in load_tables(file, score):
        name_column = _find_name_column(table, finder)
        if name_column is None:
            continue
        matched = LabelTable(table, file, name_column, finder)
        # A list of numbered classes beside 0001.png, 0002.png, … is not about those images.
        named = {image for images in matched.matches for image in images}
        if (
            len(named) > len(finder.by_name) / 2
            or file == finder.listing.labels_file
            or matched.split_in_name
            or any(map(finder.find_as_written, matched.image_names))
        ):
            yield matched


def _states_splits(title: str, cells: list[str]) -> bool:
    if title_matches(SPLIT_TITLE, title):
        return True
    words = {cell.lower() for cell in set(cells) if cell}
    return len(words) > 1 and words <= SPLIT_WORDS.keys() and not title_matches(LABEL_TITLE, title)


def _find_name_column(table: "Table", finder: ImageFinder) -> int | None:
    head = table.head()
    scores = _count_named_images(head, finder, min_cells=1 if table.titles else 2)
    first_row = table.titles or next(iter(head.values()), [])

    def rank(index: int) -> tuple[int, int]:
        """A title breaks a tie, since pandas writes its row numbers without one."""
        with_extension, points = scores[index]
        return with_extension, points + 2 * bool(first_row[index])

    return max(scores, key=rank, default=None)


def _count_named_images(
    rows: "RowsByLine", finder: ImageFinder, min_cells: int = 2
) -> dict[int, tuple[int, int]]:
    """Score each column by the images that it names, in the rows that have `min_cells` filled.

    The first number counts the names with an extension, since any number matches some `7.png`.
    The second gives two points for a name, and one for a number that lacks its leading zeros.
    """
    full_rows = (row for row in rows.values() if sum(map(bool, row)) >= min_cells)
    cells = {(index, cell) for row in full_rows for index, cell in enumerate(row) if cell}
    with_extension, points = Counter[int](), Counter[int]()
    for index, cell in sorted(cells):
        if finder.find(cell):
            with_extension[index] += "." in cell
            points[index] += 2 if finder.find_as_written(cell) else 1
    return {index: (with_extension[index], points[index]) for index in points}


def _find_header(
    rows: "RowsByLine", name_column: int, finder: ImageFinder
) -> tuple[int, list[str]]:
    """Return the header's line and its cells, or 0 and no cells if there is no header.

    It is the last row above the first image that could be one, or the last with a label's title.
    """
    candidates, with_labels = {}, []
    for line, row in rows.items():
        name = row[name_column]
        if finder.find(name):
            break
        could_be_missing_image = re.search(r"\d|\.\w+$", name)
        if name and sum(map(bool, row)) > 1 and not could_be_missing_image:
            candidates[line] = row
            if any(title_matches(LABEL_TITLE, cell) for cell in row):
                with_labels.append(line)
    line = max(with_labels or candidates, default=0)
    return line, candidates.get(line, [])
