"""The files under a path, in a fixed order and without the litter of operating systems."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pacssl.data.image_formats import is_dicom
from pacssl.data.safeguards import check_count, check_depth
from pacssl.data.source import some
from pacssl.utils.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif", ".dcm", ".dicom"),
)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".txt", *WORKBOOK_SUFFIXES)
DATA_SUFFIXES = (
    *IMAGE_SUFFIXES,
    *TABLE_SUFFIXES,
    ".npz",
    ".parquet",
    ".zip",
    ".gz",
    ".bin",
    "ubyte",
)
LITTER = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}
OUTPUT_MARKS = ({".pacssl"}, {".snakemake"}, {"study.json", "report.html"})
"""A folder that holds one of these sets is an output: its figures and tables are not data."""


@dataclass(frozen=True)
class Listing:
    root: Path
    files: list[Path]
    labels: Path | None = None
    """The table of labels that the user chose."""
    label_column: str | None = None
    group: str | None = None
    """The column of groups that the user chose, which is therefore not taken for labels."""
    group_pattern: str | None = None
    excluded: tuple[str, ...] = ()
    """Labels whose images are left out."""
    kept: tuple[str, ...] = ()
    """Labels that are classes, although they read as none."""

    def name(self, file: Path) -> str:
        """The path below the root, spelt the same on every system."""
        text, root = file.as_posix(), self.root.as_posix().rstrip("/") + "/"
        return _portable(text.removeprefix(root) if text.startswith(root) else file.name)


def walk(root: Path) -> list[Path]:
    files: list[Path] = []

    def visit(folder: Path, above: tuple[Path, ...]) -> None:
        check_depth(folder.parts[len(root.parts) :], root)
        real = folder.resolve()
        if real in above:  # a link back to a parent
            return
        entries = sorted(os.scandir(folder), key=lambda entry: _portable(entry.name))
        if above and any(map({entry.name for entry in entries}.issuperset, OUTPUT_MARKS)):
            return
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in LITTER:
                continue
            if entry.is_dir():
                visit(folder / entry.name, (*above, real))
            elif entry.is_file() or not Path(entry).exists():  # a broken link is unreadable
                files.append(folder / entry.name)
            elif entry.name.lower().endswith(DATA_SUFFIXES):
                refuse_special(folder / entry.name)
        check_count(len(files), root)

    visit(root, ())
    return files


def is_image(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    if (suffix in ("", ".ima") or suffix[1:].isdecimal()) and file.name.upper() != "DICOMDIR":
        with suppress(OSError), file.open("rb") as stream:
            return is_dicom(stream)
    return False


def image_files(folder: Path) -> list[Path]:
    return list(filter(is_image, walk(folder)))


def in_walking_order(files: Iterable[Path]) -> list[Path]:
    return sorted(set(files), key=lambda file: [_portable(step) for step in file.parts])


def refuse_special(path: Path) -> None:
    """Reading a pipe would wait for ever."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe, socket or device, not a file. Remove or replace it.")


def require_one_folder(folders: Iterable[Path]) -> None:
    """Two data sets side by side must not be read as one."""
    if len(distinct := sorted(set(folders))) > 1:
        raise InputError(f"Found several data sets: {some(distinct)}. Point `path` at one.")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Name the file in whatever its parser raises."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise InputError(
            f"Cannot read {file}: {reason or type(error).__name__}. "
            "Replace it with an intact copy, or save it again."
        ) from error


def _portable(name: str) -> str:
    """macOS stores an accent apart from its letter, and old archives hold bytes of any kind."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
