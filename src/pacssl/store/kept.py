"""Every result of a costly stage is kept, so that no change loses one and undoing it costs nothing.

`kept/` holds each record with its weights. The weights beside the stage's record are a hard link to
one of those, where the file system has links. Only `pacssl prune` deletes from `kept/`.
"""

import filecmp
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock

from pacssl.store.layout import STAGES, stage_of, weights_of
from pacssl.store.records import Provenance, Stored, read_stored, write_stored
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, digest, file_digest, file_lock

KEPT = "kept"
_NAME = re.compile(r"[a-z]+(-[0-9a-f]{16}){1,2}")  # the stage and a checksum, or a checkpoint's two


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

    def lock(self) -> BaseFileLock:
        """A job that outlived its Snakemake holds this until it ends."""
        return file_lock(self.folder / f".{self.stage}.lock")

    def find(
        self, settings: Record, code: dict[str, str] | None, inputs: Mapping[str, Stored]
    ) -> Stored | None:
        """A whole result of these settings and inputs, and if given, of this code."""

        def rank(path: Path) -> tuple[bool, float]:
            return self.record.exists() and _same(path, self.record), path.stat().st_mtime

        for path in sorted(self.folder.glob(f"{self.stage}-*.json"), key=rank, reverse=True):
            with suppress(InputError):
                entry = read_stored(path)
                differs = entry.changed_inputs(inputs) or entry.changes(settings, code)
                if not differs and set(entry.provenance.inputs) == set(inputs) and _whole(entry):
                    return entry
        return None

    def adopt(self) -> None:
        """Keep the current result if it is not kept yet, as in a study of version 1."""
        weights, kept = weights_of(self.record), self.folder.glob(f"{self.stage}-*.safetensors")
        if not weights.exists() or any(_same(weights, other) for other in kept):
            return
        entry = self.folder / f"{self.stage}-{file_digest(weights)[:16]}.json"
        place(weights, weights_of(entry))
        if self.record.exists():
            place(self.record, entry, link=False)

    def keep(self, content: Record, provenance: Provenance, seconds: float) -> Path:
        """Store a new result, with the weights that the job wrote."""
        weights = file_digest(self.new_weights) if self.new_weights.exists() else None
        name = digest([content, provenance.model_dump(), weights])
        entry = self.folder / f"{self.stage}-{name}.json"
        if weights:
            self.new_weights.replace(weights_of(entry))
        write_stored(entry, content, provenance, seconds=seconds, weights_file=weights)
        return entry

    def show(self, entry: Path) -> None:
        """Make it the current result. The record is a copy, since Snakemake may write into it."""
        if weights_of(entry).exists():
            place(weights_of(entry), weights_of(self.record))
        place(entry, self.record, link=False)

    def superseded(self) -> list[Path]:
        """Unedited kept files that the current result does not use; none while that is unknown."""
        current, weights = self.record, weights_of(self.record)
        if not current.exists():
            return []
        files = sorted(self.folder.glob(f"{self.stage}-*"), reverse=True)  # weights, then record
        files = [file for file in files if _NAME.fullmatch(file.stem) and file.is_file()]
        used = {f.stem for f in files if f.suffix == ".json" and _same(f, current)}
        if not used and weights.exists():
            used = {file.stem for file in files if _same(file, weights)}
        return [file for file in files if used and file.stem not in used and _unedited(file)]


def archives_under(folder: Path) -> list[Archive]:
    kept = (file for file in folder.rglob(f"{KEPT}/*-*.*") if _NAME.fullmatch(file.stem))
    records = {file.parent.with_name(f"{stage_of(file)}.json") for file in kept}
    return [Archive(record) for record in sorted(records) if record.stem in STAGES]


def _unedited(file: Path) -> bool:
    """Whether a kept file is as pacssl wrote it. A record and its weights count as one."""
    if file.suffix not in (".json", ".safetensors"):
        return file.suffix == ".checkpoint"
    with suppress(InputError):
        entry = read_stored(file.with_suffix(".json"))
        if not (weights := weights_of(file)).exists():
            return True
        # The weights of a record that gives no checksum are named by theirs.
        return file_digest(weights).startswith(entry.weights_file or file.stem.partition("-")[2])
    return False


def _whole(entry: Stored) -> bool:
    weights = weights_of(entry.path)
    if entry.weights_file:
        return weights.exists() and file_digest(weights) == entry.weights_file
    return weights.exists() or not isinstance(entry.content.get("weights"), str)


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def place(source: Path, target: Path, link: bool = True) -> None:
    with atomic(target) as scratch:
        with suppress(OSError):
            if link:
                scratch.hardlink_to(source)
        if not scratch.exists():
            shutil.copyfile(source, scratch)
