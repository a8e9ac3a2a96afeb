"""Write output files without losing a user's: replace only what pacssl wrote and nobody edited."""

import glob
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pacssl.utils.errors import InputError
from pacssl.utils.storage import atomic, file_digest, read_record, write_record
from pacssl.utils.text import print_notice

EARLIER = "earlier"
"""The folder to which earlier outputs are moved."""

Origin = Literal["own", "earlier", "foreign"]
"""Where an existing file came from, which decides what happens to it.

- `own`: pacssl wrote it, and it is unchanged. It is replaced.
- `earlier`: pacssl wrote it, but it may have been edited. It is moved aside.
- `foreign`: it is the user's, or has been edited. The command stops.
"""


@dataclass(frozen=True)
class OutputFiles:
    """The output files of one job or command, tracked by a hidden list of their checksums."""

    folder: Path
    patterns: Sequence[str]
    """Glob patterns below `folder`, for the outputs and any file that would be taken for one."""
    listing: Path
    """The file that lists the checksums."""
    remedy: str
    """What the user can do apart from moving a foreign file, as in "give --out another folder"."""
    unlisted: Callable[[Path], Origin] = lambda _: "foreign"
    """Gives the origin of a file when there is no list, as after format versions 1 to 3."""
    earlier_folder: str = EARLIER
    """The folder below `folder` to which earlier files are moved."""
    keeps_earlier: bool = False
    """Whether to move all listed files aside instead of replacing them."""

    @classmethod
    def at(cls, path: Path, remedy: str, *patterns: str, **fields: Any) -> Self:
        """Return the outputs of a command that writes `path`, and `patterns` in the same folder."""
        path = path.resolve() if path.name in ("", "..") else path
        listing = path.with_name(f".{path.name}.pacssl")
        return cls(path.parent, [glob.escape(path.name), *patterns], listing, remedy, **fields)

    def replaceable(self) -> list[Path]:
        """Return the existing files that are not foreign."""
        files = self._files_by_origin()
        return files["own"] + files["earlier"]

    def check_replaceable(self) -> None:
        """Raise an error if a user's file is in the way. Call this before any costly work."""
        self._check_none_in_the_way(self._files_by_origin()["foreign"])

    def withdraw(self) -> None:
        """Delete the unchanged outputs, move the earlier ones aside, and delete the list."""
        files = self._files_by_origin()
        self._move_aside(files["earlier"])
        for file in files["own"]:
            file.unlink()
        self.listing.unlink(missing_ok=True)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a scratch folder to write to, whose files then replace the existing outputs."""
        for stale in self.listing.parent.glob(f".partial-*-{glob.escape(self.listing.name)}.new"):
            shutil.rmtree(stale, ignore_errors=True)  # left by a process that was killed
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
        existing = self._files_by_origin(new)
        # Writing the same bytes again loses nothing.
        self._check_none_in_the_way(
            [f for f in existing["foreign"] if not _has_digest(f, [new.get(f)])]
        )
        self._move_aside(existing["earlier"])
        # The list is written first, with the old and the new checksums. Whichever files a kill or
        # a rollback then leaves, they are recognised.
        listed = {self._listed_name(file): [file_digest(file)] for file in existing["own"]}
        for file, digest in new.items():
            listed.setdefault(self._listed_name(file), []).append(digest)
        write_record(self.listing, "written", {"files": listed})
        for file in existing["own"]:  # all of them first, so that old and new files never mix
            file.unlink()
        for file, path in sorted(staged.items()):
            if file in new:
                with atomic(file) as partial:
                    shutil.move(path, partial)
            else:
                file.mkdir(parents=True, exist_ok=True)

    def _files_by_origin(self, others: Iterable[Path] = ()) -> dict[Origin, list[Path]]:
        """Group the existing files that match the patterns, or are among `others`, by origin."""
        listed = None
        with suppress(InputError):  # a damaged list counts as none
            listed = read_record(self.listing, "written")["files"]
        matches = (file for pattern in self.patterns for file in sorted(self.folder.glob(pattern)))
        # A user's file may also stand where a folder of outputs has to go.
        folders = {pattern.rpartition("/")[0] for pattern in self.patterns} - {""}
        blocking = [f for pattern in folders for f in self.folder.glob(pattern) if not f.is_dir()]
        files: dict[Origin, list[Path]] = {"own": [], "earlier": [], "foreign": blocking}
        for file in dict.fromkeys([*matches, *filter(os.path.lexists, others)]):
            files[self._origin(file, listed)].append(file)
        return files

    def _origin(self, file: Path, listed: dict[str, list[str]] | None) -> Origin:
        if not file.is_file():
            return "foreign"
        if listed is None:
            return self.unlisted(file)
        if not (digests := listed.get(self._listed_name(file))):
            return "foreign"
        if self.keeps_earlier:
            return "earlier"
        return "own" if _has_digest(file, digests) else "foreign"

    def _listed_name(self, file: Path) -> str:
        return ascii(file.relative_to(self.folder).as_posix())[1:-1]  # a name need not be UTF-8

    def _check_none_in_the_way(self, files: list[Path]) -> None:
        if files:
            others = f" The same holds for {', '.join(map(str, files[1:]))}." if files[1:] else ""
            raise InputError(
                f"{files[0]} is in the way: pacssl did not write it, or it has been edited since."
                f"{others} Move or delete it, or {self.remedy}."
            )

    def _move_aside(self, files: list[Path]) -> None:
        if not files:
            return
        (self.folder / self.earlier_folder).mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            destination = self.folder / self.earlier_folder / str(number)
            with suppress(FileExistsError):
                destination.mkdir()
                break
        for file in files:
            shutil.move(file, destination / file.name)
        message = f"The earlier result is now in {destination}."
        if self.keeps_earlier:
            print(message)
        else:  # the standard output may be JSON
            print_notice(message)


def _has_digest(file: Path, digests: Sequence[str | None]) -> bool:
    return file.is_file() and file_digest(file) in digests
