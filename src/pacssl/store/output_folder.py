"""The output folder of `pacssl certify`, which holds the files of one result at a time.

A new result moves the earlier one aside. Files that pacssl did not write are never replaced.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from pacssl.utils.arrays import read_arrays
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import Origin, OutputFiles
from pacssl.utils.storage import Record, file_lock, read_json, read_record, write_record
from pacssl.utils.text import print_notice

CERTIFY_RECORD = "certify.json"
"""The file that lists the result's other files, and their checksums."""
WORK_FOLDER = ".pacssl"
"""The subfolder for pacssl's own bookkeeping."""
TENSOR_FILES = {
    "prior": "encoder.safetensors",
    "pilot": "probe.safetensors",
    "scores": "scores.safetensors",
}
"""The result's tensor files, by the name that a study's run has for each."""


@contextmanager
def lock_output_folder(out: Path) -> Iterator[None]:
    """Wait until no other process uses `out`. A killed process releases its lock."""
    try:
        lock = file_lock(out / WORK_FOLDER / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            print_notice(f"Waiting for another `pacssl certify` in {out}.")
            lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lock.release()


def check_output_folder(out: Path) -> None:
    """Raise InputError if a new result would replace a file that no earlier result wrote."""
    if any(out.glob("certified.*.json")) or any(out.glob("drawn.*.json")):
        raise InputError(f"{out} holds a trained run's certificates. Give --out another folder.")
    _result_files(out).check_replaceable()


def publish_result(out: Path, files: Mapping[str, Path], record: Record) -> None:
    """Move the earlier result aside, and copy `files` to `out` under the names that are their keys.

    `record` becomes the content of `CERTIFY_RECORD`.
    """
    check_output_folder(out)
    result_files = _result_files(out)
    result_files.withdraw()
    with result_files.replacing() as scratch:
        write_record(scratch / CERTIFY_RECORD, "frozen", record | {"files": sorted(files)})
        for name, source in files.items():
            if name == TENSOR_FILES["prior"]:  # it is large and never edited, so a link will do
                with suppress(OSError):
                    os.link(source, scratch / name)
            if not (scratch / name).exists():
                shutil.copyfile(source, scratch / name)


def move_result_aside(out: Path) -> None:
    """Withdraw the result in `out`, if any, so that it is not taken for a new study's there."""
    if (out / CERTIFY_RECORD).exists():
        with lock_output_folder(out):
            _result_files(out).withdraw()


def _result_files(out: Path) -> OutputFiles:
    # Files are withdrawn in this order. The weights go first, so that half a result cannot
    # classify, and the record that lists the others goes last.
    pages = ("report.html", "predictions.csv")
    patterns = [*TENSOR_FILES.values(), *pages, "holdout.*.json", CERTIFY_RECORD]
    listing, remedy = out / WORK_FOLDER / "written.json", "give --out another folder"
    return OutputFiles(out, patterns, listing, remedy, _origin_of_unlisted, keeps_earlier=True)


def _origin_of_unlisted(file: Path) -> Origin:
    """Recognise the files of releases that kept no `written.json`.

    Format version 3 named its files in the record, version 2 did not, and version 1 had no record.
    """
    with suppress(InputError):
        names = read_record(file.with_name(CERTIFY_RECORD), "frozen").get("files", [file.name])
        return "earlier" if file.name in (*names, CERTIFY_RECORD) else "foreign"
    try:
        if file.suffix == ".json":
            read_json(file, "certificate")
        else:
            read_arrays(file, "probe")
    except InputError:
        return "foreign"
    return "earlier"
