"""Find the image that a cell of a table names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pacssl.data.readers.listing import Listing


class Finder:
    """Matches a whole path or its end, with or without the extension, in either case."""

    def __init__(self, listing: Listing, images: Iterable[Path]) -> None:
        self.exact = {listing.name(file): file for file in images}
        self.endings: dict[str, list[Path]] = defaultdict(list)
        for name, file in self.exact.items():
            steps = _loose(name).split("/")
            for start in range(len(steps)):
                ending = "/".join(steps[start:])
                self.endings[ending].append(file)
                self.endings[posixpath.splitext(ending)[0]].append(file)

    def __call__(self, cell: str) -> list[Path]:
        name = posixpath.normpath(unicodedata.normalize("NFC", cell).replace("\\", "/"))
        if name in self.exact:
            return [self.exact[name]]
        if found := self.endings.get(_loose(name)):
            return found
        # A longer path, as written on another machine, must end in an image's whole path.
        while name := name.partition("/")[2]:
            if name in self.exact:
                return [self.exact[name]]
        return []


def _loose(name: str) -> str:
    """Without case, and with a no-break space as a plain one."""
    return unicodedata.normalize("NFKC", name).casefold()
