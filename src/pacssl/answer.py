"""The answer of `pacssl certify`: its files at the top of a folder, which holds one at a time."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pacssl.arrays import read_arrays
from pacssl.errors import InputError
from pacssl.storage import Record, atomic, read_json, read_record, write_record

RECORD, EARLIER, WORK = "certify.json", "earlier", ".pacssl"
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
        (out / WORK).mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / WORK / "lock")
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
    """Files that a new answer would replace, and that no earlier one wrote."""
    if any(out.glob("certified.*.json")) or any(out.glob("drawn.*.json")):
        raise InputError(f"{out} holds a trained run's certificates. Give --out another folder.")
    own = _own_files(out)
    for name in ("holdout.*.json", RECORD, *FILES.values(), *PAGES):
        for file in set(out.glob(name)) - set(own):
            raise InputError(
                f"{file} is in the way, and pacssl did not write it. Move it, or give --out "
                "another folder."
            )


def publish(out: Path, files: Mapping[str, Path], record: Record) -> None:
    """Put copies of `files` under their names, in place of the earlier answer.

    The record comes first and goes last, so whatever a kill leaves is known to be pacssl's.
    """
    refuse_foreign(out)
    _shelve(out)
    write_record(out / RECORD, "frozen", record | {"files": sorted(files)})
    for name, source in files.items():
        with atomic(out / name) as scratch:
            if name == FILES["prior"]:  # large, and never edited
                with suppress(OSError):
                    os.link(source, scratch)
            if not scratch.exists():
                shutil.copyfile(source, scratch)


def shelve(out: Path) -> None:
    """Before a study runs in `out`: the older answer must not pass for the study's."""
    if (out / RECORD).exists():
        with claimed(out):
            _shelve(out)


def _shelve(out: Path) -> None:
    if files := _own_files(out):
        folders = (out / EARLIER / str(number) for number in itertools.count(1))
        (shelf := next(folder for folder in folders if not folder.exists())).mkdir(parents=True)
        for file in files:
            file.rename(shelf / file.name)
        print(f"The earlier result is now in {shelf}.")


def _own_files(out: Path) -> list[Path]:
    """The weights first, so that half an answer classifies nothing, and the record last."""
    with suppress(InputError):
        record = read_record(out / RECORD, "frozen")
        # Before version 3 there was no list.
        unlisted = [FILES[stage] for stage in record["checksums"]]
        unlisted += [file.name for file in out.glob("holdout.*.json")]
        names = record.get(
            "files", [*unlisted, *PAGES] if "scores" in record["checksums"] else unlisted
        )
        known = [*FILES.values(), *PAGES, *(file.name for file in out.glob("holdout.*.json"))]
        return [out / n for n in known if n in names and (out / n).exists()] + [out / RECORD]
    found = []  # version 1 wrote no record
    for file in [out / FILES["pilot"], *out.glob("holdout.*.json")]:
        with suppress(InputError):
            read_json(file, "certificate") if file.suffix == ".json" else read_arrays(file, "probe")
            found.append(file)
    return found
