"""Unpack zip files into a scratch folder, which is then read like any other folder."""

import glob
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pacssl.data.readers.listing import Listing, walk
from pacssl.data.safeguards import (
    check_count,
    check_depth,
    check_unpacked_size,
    report_unreadable,
)
from pacssl.utils.errors import InputError


def find_files(listing: Listing) -> list[Path]:
    """Return the listed zip files."""
    return listing.with_suffix(".zip")


def unpack(listing: Listing, scratch: Path) -> Listing:
    """Unpack the listed zip files into `scratch`, and list their content in their place.

    Each of several archives becomes a folder of its name. Other files, such as tables, stay listed.
    """
    archives = find_files(listing)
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
    """macOS writes names in UTF-8 without saying so."""
    try:
        return zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(file)
