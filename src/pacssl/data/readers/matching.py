"""Find the image that a cell of a table names."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from pacssl.data.readers.listing import Listing

_FOREIGN = re.compile(r"/|\w+:")
"""The start of an absolute path or a URL."""
_HASH = re.compile(r"^(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,})(?:-|_+)")
"""What labelling tools put before the name of an upload."""
_PADDED = re.compile(r"0+(\d+)")


class Finder:
    """Matches a whole path or its end, with or without the extension, in either case."""

    def __init__(self, listing: Listing, images: Iterable[Path]) -> None:
        self.exact = {listing.name(file): file for file in images}
        self.endings: dict[str, list[Path]] = defaultdict(list)
        self.folders: set[str] = set()
        self.numbered: dict[str, list[Path]] = defaultdict(list)
        """By their number, the images whose names are that number with zeros before it."""
        for name, file in self.exact.items():
            steps = _loose(name).split("/")
            self.folders.update(steps[:-1])
            if number := _PADDED.fullmatch(posixpath.splitext(steps[-1])[0]):
                self.numbered[number[1]].append(file)
            for start in range(len(steps)):
                ending = "/".join(steps[start:])
                self.endings[ending].append(file)
                self.endings[posixpath.splitext(ending)[0]].append(file)

    def __call__(self, cell: str) -> list[Path]:
        """A spreadsheet stores the name 0007 as the number 7."""
        return self.as_written(cell) or self.numbered.get(cell, [])

    def as_written(self, cell: str) -> list[Path]:
        spellings = [cell]
        if "%" in cell or "?" in cell:  # a URL, with the path before its query or in it
            path, _, query = cell.partition("?")
            values = [part.partition("=")[2] for part in query.split("&") if "." in part]
            spellings += [
                unquote(x) for x in (path, *values, *(x.replace("+", " ") for x in values))
            ]
        for spelling in spellings:
            name = posixpath.normpath(unicodedata.normalize("NFC", spelling).replace("\\", "/"))
            if found := self._by_path(name) or self._by_upload(name):
                return found
        return []

    def _by_path(self, name: str) -> list[Path]:
        if name in self.exact:
            return [self.exact[name]]
        if found := self.endings.get(_loose(name)):
            return found
        # A longer path, as written on another machine, may end in an image's whole path.
        rest = name
        while rest := rest.partition("/")[2]:
            if rest in self.exact:
                return [self.exact[rest]]
        # Or only its end is left, unless it leads into another of these folders.
        rest = _loose(name) if _FOREIGN.match(name) and "." in name else ""
        while rest:
            folder, _, rest = rest.partition("/")
            if rest in self.endings:
                return [] if folder in self.folders else self.endings[rest]
        return []

    def _by_upload(self, name: str) -> list[Path]:
        """The name in the table has a hash before it, or else the file's has."""
        if "." not in name or ("/" in name and not _FOREIGN.match(name) and "upload" not in name):
            return []
        base = _as_uploaded(posixpath.basename(name))
        if _HASH.match(base):
            return self._uploads.get((_HASH.sub("", base), False), [])
        return self._uploads.get((base, True), [])

    @cached_property
    def _uploads(self) -> dict[tuple[str, bool], list[Path]]:
        uploads = defaultdict(list)
        for file in self.exact.values():
            base = _as_uploaded(file.name)
            uploads[base, False].append(file)
            if _HASH.match(base):
                uploads[_HASH.sub("", base), True].append(file)
        return uploads


def _loose(name: str) -> str:
    """Without case, and with a no-break space as a plain one."""
    return unicodedata.normalize("NFKC", name).casefold()


def _as_uploaded(name: str) -> str:
    """Web frameworks store `pic (1).png` as `pic_1.png`."""
    return re.sub(r"[^-\w.]", "", _loose(name).replace(" ", "_"))
