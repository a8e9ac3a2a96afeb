"""Every result of a costly stage is kept, so that no change loses one and undoing it costs nothing.

`kept/` holds each record with its weights. The weights beside the stage's record are a hard link to
one of those, where the file system has links. Only `pacssl prune` deletes from `kept/`.
"""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pacssl.errors import InputError
from pacssl.storage import Record, atomic, digest, file_digest, write_record
from pacssl.study.places import STAGES
from pacssl.study.records import Stored, read_stored, record_kind

KEPT = "kept"


def weights_of(record: Path) -> Path:
    return record.with_suffix(".safetensors")


@dataclass(frozen=True)
class Archive:
    record: Path
    """The stage's current record, which Snakemake knows."""

    @property
    def stage(self) -> str:
        return self.record.stem

    @property
    def folder(self) -> Path:
        return self.record.with_name(KEPT)

    @property
    def new_weights(self) -> Path:
        """Where a running job writes, so that the old weights stay until the new ones are whole."""
        return self.folder / f".{self.stage}.new"

    def lock(self) -> FileLock:
        """A job that outlived its Snakemake holds this until it ends."""
        return FileLock(self.folder / f".{self.stage}.lock")

    def entries(self) -> Iterator[Stored]:
        """The current one first, then the newest."""

        def rank(path: Path) -> tuple[bool, float]:
            return self.record.exists() and same_file(path, self.record), path.stat().st_mtime

        for path in sorted(self.folder.glob(f"{self.stage}-*.json"), key=rank, reverse=True):
            with suppress(InputError):
                yield read_stored(path, self.stage)

    def matching(
        self, settings: Record, code: dict[str, str] | None, inputs: dict[str, Stored]
    ) -> Iterator[Stored]:
        """The entries that differ neither from these settings and code nor from these inputs."""
        for entry in self.entries():
            outdated = any(entry.outdated_inputs(self.stage, inputs))
            if not outdated and not any(entry.changes(settings, code)):
                yield entry

    def adopt(self) -> None:
        """Keep the current result if it is not kept yet, as in a study of version 1."""
        weights, kept = weights_of(self.record), self.folder.glob(f"{self.stage}-*.safetensors")
        if not weights.exists() or any(same_file(weights, other) for other in kept):
            return
        entry = self.folder / f"{self.stage}-{file_digest(weights)[:16]}.json"
        place(weights, weights_of(entry))
        if self.record.exists():
            place(self.record, entry, link=False)

    def keep(self, record: Record) -> Path:
        """Store a new result, with the weights that the job wrote."""
        made = self.new_weights.exists()
        record = record | {"weights_file": file_digest(self.new_weights) if made else None}
        entry = self.folder / f"{self.stage}-{digest(record | {'seconds': 0})}.json"
        if made:
            self.new_weights.replace(weights_of(entry))
        write_record(entry, record_kind(self.stage), record)
        return entry

    def show(self, entry: Path) -> None:
        """Make it the current result. The record is a copy, since Snakemake may write into it."""
        if weights_of(entry).exists():
            place(weights_of(entry), weights_of(self.record))
        place(entry, self.record, link=False)

    def superseded(self) -> list[Path]:
        """Kept files that the current result does not use; none while that is unknown."""
        current, weights = self.record, weights_of(self.record)
        if not current.exists():
            return []
        files = sorted(self.folder.glob(f"{self.stage}-*"))
        used = {f.stem for f in files if f.suffix == ".json" and same_file(f, current)}
        if not used and weights.exists():
            used = {file.stem for file in files if same_file(file, weights)}
        return [file for file in files if used and file.stem not in used]


def archives_under(folder: Path) -> list[Archive]:
    files = (f for f in folder.rglob(f"{KEPT}/*-*.*") if f.name.partition("-")[0] in STAGES)
    records = {file.parent.with_name(f"{file.name.partition('-')[0]}.json") for file in files}
    return [Archive(record) for record in sorted(records)]


def is_whole(entry: Stored) -> bool:
    weights = weights_of(entry.path)
    if entry.weights_file:
        return weights.exists() and file_digest(weights) == entry.weights_file
    return weights.exists() or not isinstance(entry.content.get("weights"), str)


def same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def place(source: Path, target: Path, link: bool = True) -> None:
    with atomic(target) as scratch:
        with suppress(OSError):
            if link:
                scratch.hardlink_to(source)
        if not scratch.exists():
            shutil.copyfile(source, scratch)
