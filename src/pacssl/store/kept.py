"""What a job must not destroy when it runs again: earlier results, and the user's files.

Every result of a costly stage stays in the folder `kept/`, so that no change loses one and undoing
a change costs nothing. The current weights are a hard link to a file there, where the file system
has links. Only `pacssl prune` deletes from `kept/`.

Certificates, tables, figures and the page lie where people keep files of their own, so a job
replaces only those that it wrote and that nobody has edited.
"""

import filecmp
import glob
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import BaseFileLock

from pacssl.evaluation.quantities import FAMILIES
from pacssl.store.layout import STAGES, files_of, stage_of, study_of, weights_of
from pacssl.store.migration import old_version_wrote
from pacssl.store.records import (
    Provenance,
    RequiredCode,
    StageRecord,
    find_stage_record,
    read_stage_record,
    write_stage_record,
)
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import Origin, OutputFiles
from pacssl.utils.storage import Record, atomic, digest, file_digest, file_lock

KEPT = "kept"
# The stage and one checksum, or for a checkpoint the parts of its key.
_KEPT_NAME = re.compile(r"[a-z]+(-[0-9a-f]{16}){1,3}")
_REMEDY = "give `study` another name"


@dataclass(frozen=True)
class KeptResults:
    """All the results that one stage has ever given for one prior or run."""

    record: Path
    """The stage's current record, which is the file that Snakemake knows."""

    @property
    def stage(self) -> str:
        """The stage whose results these are."""
        return self.record.stem

    @property
    def folder(self) -> Path:
        """The folder `kept/` beside the current record."""
        return self.record.with_name(KEPT)

    @property
    def new_weights(self) -> Path:
        """Where a running job writes, so that the old weights stay until the new ones are whole."""
        return self.folder / f".{self.stage}.new"

    def lock(self) -> BaseFileLock:
        """Return the lock of a running job. One that outlived Snakemake holds it until it ends."""
        return file_lock(self.folder / f".{self.stage}.lock")

    def find(
        self, settings: Record, code: RequiredCode, inputs: Mapping[str, StageRecord]
    ) -> StageRecord | None:
        """Return an intact result with this key, or None.

        The current result is preferred, and after it the newest.
        """

        def preference(path: Path) -> tuple[bool, float]:
            is_current = self.record.exists() and _have_same_bytes(path, self.record)
            return is_current, path.stat().st_mtime

        for path in sorted(self.folder.glob(f"{self.stage}-*.json"), key=preference, reverse=True):
            with suppress(InputError):
                kept = read_stage_record(path)
                differs = kept.changed_inputs(inputs) or kept.changes(settings, code)
                if not differs and set(kept.provenance.inputs) == set(inputs) and _is_intact(kept):
                    return kept
        return None

    def keep_current(self) -> None:
        """Keep the current result if it is not kept yet, as in a study of format version 1."""
        weights, kept = weights_of(self.record), self.folder.glob(f"{self.stage}-*.safetensors")
        if not weights.exists() or any(_have_same_bytes(weights, other) for other in kept):
            return
        path = self.folder / f"{self.stage}-{file_digest(weights)[:16]}.json"
        link_or_copy(weights, weights_of(path))
        if self.record.exists():
            link_or_copy(self.record, path, link=False)

    def keep_new(self, content: Record, provenance: Provenance, seconds: float) -> Path:
        """Keep a new result together with `new_weights`, and return the path of its record."""
        weights = file_digest(self.new_weights) if self.new_weights.exists() else None
        name = digest([content, provenance.model_dump(), weights])
        path = self.folder / f"{self.stage}-{name}.json"
        if weights:
            self.new_weights.replace(weights_of(path))
        write_stage_record(path, content, provenance, seconds=seconds, weights_file=weights)
        return path

    def make_current(self, kept: Path) -> None:
        """Make the kept result with this record the current one."""
        if weights_of(kept).exists():
            link_or_copy(weights_of(kept), weights_of(self.record))
        link_or_copy(kept, self.record, link=False)  # Snakemake may write into its output

    def superseded(self) -> list[Path]:
        """Return the unedited kept files that the current result does not use.

        While it is not known which kept result is the current one, none is superseded.
        """
        if not self.record.exists():
            return []
        files = sorted(self.folder.glob(f"{self.stage}-*"), reverse=True)  # weights, then record
        files = [file for file in files if _KEPT_NAME.fullmatch(file.stem) and file.is_file()]
        records = (file for file in files if file.suffix == ".json")
        used = {file.stem for file in records if _have_same_bytes(file, self.record)}
        if not used and (weights := weights_of(self.record)).exists():
            used = {file.stem for file in files if _have_same_bytes(file, weights)}
        return [file for file in files if used and file.stem not in used and _is_unedited(file)]


def find_kept_results(folder: Path) -> list[KeptResults]:
    """Return the kept results of every stage anywhere below a folder."""
    kept = (file for file in folder.rglob(f"{KEPT}/*-*.*") if _KEPT_NAME.fullmatch(file.stem))
    records = {file.parent.with_name(f"{stage_of(file)}.json") for file in kept}
    return [KeptResults(record) for record in sorted(records) if record.stem in STAGES]


def _is_unedited(file: Path) -> bool:
    """Whether a kept file is as pacssl wrote it. A record and its weights count as one."""
    if file.suffix not in (".json", ".safetensors"):
        return file.suffix == ".checkpoint"
    with suppress(InputError):
        record = read_stage_record(file.with_suffix(".json"))
        if not (weights := weights_of(file)).exists():
            return True
        # If the record gives no checksum of the weights, their file's name does.
        return file_digest(weights).startswith(record.weights_file or file.stem.partition("-")[2])
    return False


def _is_intact(record: StageRecord) -> bool:
    weights = weights_of(record.path)
    if record.weights_file:
        return weights.exists() and file_digest(weights) == record.weights_file
    return weights.exists() or not isinstance(record.content.get("weights"), str)


def _have_same_bytes(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def link_or_copy(source: Path, target: Path, link: bool = True) -> None:
    """Replace `target` atomically by a hard link to `source`, or else by a copy of it."""
    with atomic(target) as scratch:
        if link:
            with suppress(OSError):
                scratch.hardlink_to(source)
        if not scratch.exists():
            shutil.copyfile(source, scratch)


def output_files_of(record: Path) -> OutputFiles:
    """Return the files that the job of `record` writes for people, such as its certificates."""
    listing = record.with_name(f".{record.stem}.written")
    if stage_of(record) == "certificate":
        folder, predictions = (file.name for file in files_of(record))
        patterns = [*(f"{folder}/{family}.*.json" for family in FAMILIES), predictions]
        return OutputFiles(record.parent, patterns, listing, _REMEDY, lambda _: "earlier")
    study = study_of(record)
    patterns = [glob.escape(file.relative_to(study).as_posix()) for file in files_of(record)]
    return OutputFiles(study, patterns, listing, _REMEDY, partial(_origin_by_record, record))


def _origin_by_record(record: Path, file: Path) -> Origin:
    """Who wrote a file that no list names. Since format version 3, the record has its checksum."""
    if not (stored := find_stage_record(record)):
        return "earlier" if old_version_wrote(study_of(record), stage_of(record)) else "foreign"
    if not (checksums := stored.content.get("files")):
        return "earlier"
    return "own" if checksums.get(file.name) == file_digest(file) else "foreign"
