"""The files of a data set, in a fixed order and without the litter of operating systems.

Zip files are unpacked into a scratch folder, which is then listed like any other.
"""

import glob
import os
import shutil
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import is_dicom
from pacssl.data.safeguards import (
    check_count,
    check_depth,
    check_not_special,
    check_unpacked_size,
    report_unreadable,
)
from pacssl.data.tables.vocabulary import IMAGE_SUFFIXES, TABLE_SUFFIXES
from pacssl.utils.errors import InputError

_PACKED_SUFFIXES = (".npz", ".parquet", ".zip", ".gz", ".bin", "ubyte")
_LITTER = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}
_OUTPUT_MARKS = ({".pacssl"}, {".snakemake"}, {"study.json", "report.html"})
"""A folder that holds one of these sets of names is an output, whose figures are not data."""


@dataclass(frozen=True)
class Listing:
    """What a reader is given: the files of a data set, and the user's settings for it."""

    root: Path
    files: list[Path]
    settings: DataSettings
    labels_file: Path | None = None
    """The table of labels, if the user chose one."""
    class_names: Sequence[str] = ()
    """The classes in the order of their numbers, if the data set or its format gives them."""

    def name(self, file: Path) -> str:
        """Return the file's path below the root, spelt the same on every system."""
        path, root = file.as_posix(), self.root.as_posix().rstrip("/") + "/"
        return _portable(path.removeprefix(root) if path.startswith(root) else file.name)

    @cached_property
    def images(self) -> list[Path]:
        """The image files."""
        return list(filter(is_image, self.files))

    @property
    def labels_are_named(self) -> bool:
        """Whether a setting says where the labels are."""
        return bool(self.labels_file or self.settings.label_column)

    def files_with_suffix(self, suffix: str) -> list[Path]:
        """Return the files that have this suffix, in either case."""
        return [file for file in self.files if file.suffix.lower() == suffix]


def walk(root: Path) -> list[Path]:
    """List the files below a folder, sorted by name, without hidden files, litter and outputs."""
    files: list[Path] = []

    def visit(folder: Path, ancestors: tuple[Path, ...]) -> None:
        check_depth(folder.parts[len(root.parts) :], root)
        target = folder.resolve()
        if target in ancestors:  # a link back to a parent
            return
        entries = sorted(os.scandir(folder), key=lambda entry: _portable(entry.name))
        names = {entry.name for entry in entries}
        if ancestors and any(marks <= names for marks in _OUTPUT_MARKS):
            return
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in _LITTER:
                continue
            if entry.is_dir():
                visit(folder / entry.name, (*ancestors, target))
            elif entry.is_file() or not Path(entry).exists():  # a broken link is reported later
                files.append(folder / entry.name)
            elif entry.name.lower().endswith(IMAGE_SUFFIXES + TABLE_SUFFIXES + _PACKED_SUFFIXES):
                check_not_special(folder / entry.name)  # other pipes and devices are passed over
        check_count(len(files), root)

    visit(root, ())
    return files


def sort_as_walked(files: Iterable[Path]) -> list[Path]:
    """Return the distinct files in the order in which `walk` would list them."""
    return sorted(set(files), key=lambda file: [_portable(name) for name in file.parts])


def is_image(file: Path) -> bool:
    """Return whether a file is an image, by its suffix. DICOM files often have none."""
    suffix = file.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    if (suffix in ("", ".ima") or suffix[1:].isdecimal()) and file.name.upper() != "DICOMDIR":
        with suppress(OSError), file.open("rb") as stream:
            return is_dicom(stream)
    return False


def image_files(folder: Path) -> list[Path]:
    """List the image files below a folder."""
    return list(filter(is_image, walk(folder)))


def _portable(name: str) -> str:
    """Return a file's name as text that is the same on every system.

    macOS stores an accent apart from its letter, and old archives hold bytes of any kind.
    """
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def unpack_zip_files(listing: Listing, scratch: Path) -> Listing:
    """Unpack the listed zip files into `scratch`, and list their content in their place.

    Each of several archives becomes a folder of its name. Other files, such as tables, stay listed.
    """
    archives = listing.files_with_suffix(".zip")
    for file in archives:
        folder = listing.name(file)[: -len(".zip")] if len(archives) > 1 else ""
        _extract(file, scratch / folder)
    files = walk(scratch) + [file for file in listing.files if file not in archives]
    labels_file = listing.labels_file
    if labels_file and labels_file not in files:
        inside = [file for file in files if file.match(glob.escape(listing.name(labels_file)))]
        if len(inside) != 1:
            raise InputError(f"`labels` names no single file, here or in {archives[0].name}.")
        labels_file = inside[0]
    return replace(listing, root=scratch, files=files, labels_file=labels_file)


def _extract(file: Path, folder: Path) -> None:
    with report_unreadable(file), _open_zip(file) as archive:
        members = [member for member in archive.infolist() if member.filename[-1:] not in "/\\"]
        size = sum(member.file_size for member in members)  # zipfile never gives more than that
        check_count(len(members), file)
        check_unpacked_size(size, file)
        folder.mkdir(parents=True, exist_ok=True)
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"Unpacking {file} takes {size / 1e9:,.1f} GB, and the folder for temporary files "
                f"has {free / 1e9:,.1f} GB free. Unpack it yourself, or set TMPDIR."
            )
        for member in members:
            path = PurePosixPath(member.filename.replace("\\", "/"))  # as Windows once wrote them
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{file} holds {path}, which leads out of it. Pack it again.")
            check_depth(path.parent.parts, file)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, (folder / path).open("xb") as target:
                shutil.copyfileobj(packed, target)


def _open_zip(file: Path) -> zipfile.ZipFile:
    """Open a zip file, trying UTF-8 first, since macOS writes names in it without saying so."""
    try:
        return zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(file)
