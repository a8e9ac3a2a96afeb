"""The output of `pacssl certify`: its files at the top of a folder, which holds one at a time."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from pacssl.utils.arrays import read_arrays
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import Origin, OutputFiles
from pacssl.utils.storage import Record, file_lock, read_json, read_record, write_record

RECORD, WORK = "certify.json", ".pacssl"
FILES = {
    "prior": "encoder.safetensors",
    "pilot": "probe.safetensors",
    "scores": "scores.safetensors",
}
PAGES = ("report.html", "predictions.csv")


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """For one process at a time. The lock of a killed one is free again."""
    try:
        lock = file_lock(out / WORK / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            print(f"Waiting for another `pacssl certify` in {out}.", file=sys.stderr)
            lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lock.release()


def refuse_foreign(out: Path) -> None:
    """Stop if a new result would replace a file that no earlier one wrote."""
    if any(out.glob("certified.*.json")) or any(out.glob("drawn.*.json")):
        raise InputError(f"{out} holds a trained run's certificates. Give --out another folder.")
    _outputs(out).refuse_foreign()


def publish(out: Path, files: Mapping[str, Path], record: Record) -> None:
    """Move the earlier result aside, and put copies of `files` there under their names."""
    refuse_foreign(out)
    (outputs := _outputs(out)).withdraw()
    with outputs.replacing() as scratch:
        write_record(scratch / RECORD, "frozen", record | {"files": sorted(files)})
        for name, source in files.items():
            if name == FILES["prior"]:  # large, and never edited
                with suppress(OSError):
                    os.link(source, scratch / name)
            if not (scratch / name).exists():
                shutil.copyfile(source, scratch / name)


def shelve(out: Path) -> None:
    """Before a study runs in `out`: the older result must not pass for the study's."""
    if (out / RECORD).exists():
        with claimed(out):
            _outputs(out).withdraw()


def _outputs(out: Path) -> OutputFiles:
    # The weights leave first, so that half a result classifies nothing, and the record last.
    patterns = [*FILES.values(), *PAGES, "holdout.*.json", RECORD]
    listing, remedy = out / WORK / "written.json", "give --out another folder"
    return OutputFiles(out, patterns, listing, remedy, _unlisted, keeps_earlier=True)


def _unlisted(file: Path) -> Origin:
    """Version 3 named its files in the record, version 2 did not, and version 1 had no record."""
    with suppress(InputError):
        names = read_record(file.with_name(RECORD), "frozen").get("files", [file.name])
        return "earlier" if file.name in (*names, RECORD) else "foreign"
    with suppress(InputError):
        read_json(file, "certificate") if file.suffix == ".json" else read_arrays(file, "probe")
        return "earlier"
    return "foreign"
