"""The rows of one table, matched with the images that they name."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from pacssl.data.readers.listing import Listing
from pacssl.data.readers.matching import Finder
from pacssl.data.readers.sheet import Sheet
from pacssl.data.readers.titles import SPLIT_TITLE, titled
from pacssl.data.source import NO_LABEL, SPLIT_WORDS, some, split_named_in
from pacssl.errors import InputError


@dataclass
class Table:
    sheet: Sheet
    listing: Listing
    splits: pd.Series
    """Of the lines that state one."""
    found: pd.Series
    """The images that a line may mean, of the lines that name any."""
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.listing.name(self.sheet.file)

    def by_image(self, column: pd.Series) -> dict[Path, str]:
        """Of the lines that name one image and no other."""
        found = self.found.to_dict()
        return {found[n][0]: cell for n, cell in column.items() if len(found.get(n, ())) == 1}

    def checked(self, column: pd.Series, what: str) -> dict[Path, str]:
        """As `by_image`, but a line in doubt or at odds with another is an error."""
        found, names = self.found.to_dict(), self.sheet.names.to_dict()
        first: dict[Path, tuple[int, str]] = {}
        for line, cell in column[~column.isin(NO_LABEL)].items():
            if line not in found:
                continue
            if len(found[line]) > 1:
                raise InputError(
                    f"Line {line} of {self.name}: {names[line]} could be any of "
                    f"{some([self.listing.name(x) for x in found[line]])}. Write its whole path."
                )
            earlier, other = first.setdefault(found[line][0], (line, cell))
            if other != cell:
                raise InputError(
                    f"{self.name} {what}s {names[line]} as {other} on line {earlier} and as "
                    f"{cell} on line {line}. Keep one {what} for each image."
                )
            if column.name == self.sheet.cut.name and line in self.sheet.cut.index:
                raise InputError(
                    f"Line {line} of {self.name} has more cells than the header. "
                    f"Put the {what} in double quotes, or title the extra column."
                )
        return {image: cell for image, (_, cell) in first.items()}

    def report_missing(self, labels: pd.Series) -> None:
        wanted = labels.index[~labels.isin([*NO_LABEL, *self.listing.excluded])]
        for line, name in self.sheet.names.loc[wanted.difference(self.found.index)].items():
            if not name:
                continue
            if (self.sheet.has_extensions and "." not in name) or name.casefold() in (
                "total",
                "sum",
            ):
                self.notes.append(f"Skipped line {line} of {self.name}, which names no image.")
            else:
                self.missing.append(f"{name}: named on line {line} of {self.name}, but not found")


def matched(sheet: Sheet, listing: Listing, find: Finder) -> Table:
    titles = titled(SPLIT_TITLE, sheet.cells)
    words = sheet.cells[titles[0]] if titles else sheet.names.iloc[:0]
    splits = words.str.lower().map(SPLIT_WORDS).dropna()
    stated, own = splits.to_dict(), split_named_in(sheet.file.stem)
    found = {
        line: _nearest(images, sheet.file, stated.get(line, own), listing)
        for line, name in sheet.names.items()
        if name and (images := find(name))
    }
    return Table(sheet, listing, splits, pd.Series(found, dtype=object))


def _nearest(found: list[Path], table: Path, split: str | None, listing: Listing) -> list[Path]:
    """Of several images with one name, those beside the table and in its split."""
    if len(found) > 1:
        found = [file for file in found if file.is_relative_to(table.parent)] or found
        inside = [f for f in found if split_named_in(listing.name(f.parent)) == split]
        found = inside if split and inside else found
    return found
