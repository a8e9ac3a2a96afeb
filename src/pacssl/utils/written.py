"""The rule for every file that people see: replace only what pacssl wrote and nobody edited."""

import glob
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pacssl.utils.errors import InputError
from pacssl.utils.storage import atomic, file_digest, read_record, write_record

EARLIER = "earlier"

Origin = Literal["own", "earlier", "foreign"]
"""An `own` file is as pacssl wrote it, and is replaced. An `earlier` one is an output that may have
been edited, and is moved aside. A `foreign` one stops the command."""


@dataclass(frozen=True)
class WrittenFiles:
    """The outputs of one writer, with a hidden list of their checksums."""

    folder: Path
    patterns: Sequence[str]
    """Glob patterns below `folder`, for all that it writes and all that would be read as such."""
    listing: Path
    remedy: str
    """How else to get past a foreign file, as in "give --out another folder"."""
    unlisted: Callable[[Path], Origin] = lambda _: "foreign"
    """Judges a file while there is no list, as after format versions 1 to 3."""
    shelf: str = EARLIER
    """The folder below `folder` that takes earlier files."""
    keeps_earlier: bool = False
    """Move all listed files aside, in place of replacing them."""

    @classmethod
    def at(cls, path: Path, remedy: str, *patterns: str, **more: Any) -> Self:
        """The outputs of a command that writes the file `path`, and perhaps others beside it."""
        path = path.resolve() if path.name in ("", "..") else path
        listing = path.with_name(f".{path.name}.pacssl")
        return cls(path.parent, [glob.escape(path.name), *patterns], listing, remedy, **more)

    def replaceable(self) -> list[Path]:
        """Return the present files that are not foreign."""
        found = self._sorted()
        return found["own"] + found["earlier"]

    def refuse_foreign(self) -> None:
        """Stop before any work if a user's file is in the way."""
        self._refuse(self._sorted()["foreign"])

    def withdraw(self) -> None:
        """Delete the own files, move the earlier ones to the shelf, and forget them all."""
        self._shelve((found := self._sorted())["earlier"])
        for file in found["own"]:
            file.unlink()
        self.listing.unlink(missing_ok=True)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a scratch folder, whose files then take the place of the writer's present ones."""
        for left in self.listing.parent.glob(f".partial-*-{glob.escape(self.listing.name)}.new"):
            shutil.rmtree(left, ignore_errors=True)  # by a writer that was killed
        scratch = self.listing.with_name(f".partial-{os.getpid()}-{self.listing.name}.new")
        try:
            scratch.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"Cannot write in {self.folder}: {error.strerror}.") from error
        try:
            yield scratch
            self._publish(scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _publish(self, scratch: Path) -> None:
        staged = {self.folder / path.relative_to(scratch): path for path in scratch.rglob("*")}
        new = {file: file_digest(path) for file, path in staged.items() if path.is_file()}
        found = self._sorted(new)
        # Writing the same bytes again loses nothing.
        self._refuse([f for f in found["foreign"] if not _has_digest(f, [new.get(f)])])
        self._shelve(found["earlier"])
        # The list comes first and has both checksums, so a kill or a rollback leaves known files.
        listed = {self._name(file): [file_digest(file)] for file in found["own"]}
        for file, digest in new.items():
            listed.setdefault(self._name(file), []).append(digest)
        write_record(self.listing, "written", {"files": listed})
        for file in found["own"]:  # all of them first, so that old and new never mix
            file.unlink()
        for file, path in sorted(staged.items()):
            if file in new:
                with atomic(file) as partial:
                    shutil.move(path, partial)
            else:
                file.mkdir(parents=True, exist_ok=True)

    def _sorted(self, more: Iterable[Path] = ()) -> dict[Origin, list[Path]]:
        """The present files by origin, in the order of the patterns."""
        listed = None
        with suppress(InputError):  # a damaged list counts as none
            listed = read_record(self.listing, "written")["files"]
        matches = (file for pattern in self.patterns for file in sorted(self.folder.glob(pattern)))
        above = {pattern.rpartition("/")[0] for pattern in self.patterns} - {""}
        blocking = [f for pattern in above for f in self.folder.glob(pattern) if not f.is_dir()]
        found: dict[Origin, list[Path]] = {"own": [], "earlier": [], "foreign": blocking}
        for file in dict.fromkeys([*matches, *filter(os.path.lexists, more)]):
            found[self._origin(file, listed)].append(file)
        return found

    def _origin(self, file: Path, listed: dict[str, list[str]] | None) -> Origin:
        if not file.is_file():
            return "foreign"
        if listed is None:
            return self.unlisted(file)
        if not (digests := listed.get(self._name(file))):
            return "foreign"
        if self.keeps_earlier:
            return "earlier"
        return "own" if _has_digest(file, digests) else "foreign"

    def _name(self, file: Path) -> str:
        return ascii(file.relative_to(self.folder).as_posix())[1:-1]  # a name need not be UTF-8

    def _refuse(self, files: list[Path]) -> None:
        if files:
            others = f" The same holds for {', '.join(map(str, files[1:]))}." if files[1:] else ""
            raise InputError(
                f"{files[0]} is in the way: pacssl did not write it, or it has been edited since."
                f"{others} Move or delete it, or {self.remedy}."
            )

    def _shelve(self, files: list[Path]) -> None:
        if not files:
            return
        (self.folder / self.shelf).mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (shelf := self.folder / self.shelf / str(number)).mkdir()
                break
        for file in files:
            shutil.move(file, shelf / file.name)
        stream = sys.stdout if self.keeps_earlier else sys.stderr  # the output may be JSON
        print(f"The earlier result is now in {shelf}.", file=stream)


def _has_digest(file: Path, digests: Sequence[str | None]) -> bool:
    return file.is_file() and file_digest(file) in digests
