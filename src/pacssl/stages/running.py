"""Run one stage: reuse a kept result, or call its function and write its record.

A stage is the function `run` of a module here. It takes an `Output`, the records of its inputs and
its settings, and returns the content of its own record.
"""

import logging
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import get_type_hints

from pydantic import Field, TypeAdapter

from pacssl.store.behaviour import behaviours
from pacssl.store.code import stage_code
from pacssl.store.kept import Archive
from pacssl.store.layout import FUNCTIONS, STAGES, checkpoint_of, files_of, stage_of, study_of
from pacssl.store.records import Provenance, Stored, keyed, read_stored, write_stored
from pacssl.store.written import written_by
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record, file_digest

log = logging.getLogger("pacssl")

_PACKAGES = ("pacssl", "torch", "numpy", "scipy", "pillow")
_OF_A_TWIN = ("original", "original_prior")


class Options(Settings):
    """What a job is told that makes no result stale."""

    device: str = "auto"
    counted: bool = False
    """A scheduler limits the jobs on GPUs, so this one need not wait for a card."""
    keep_weights: bool = False
    """Accept kept weights and checkpoints, whichever code made them."""
    afresh: bool = False
    """Compute, although a kept result would do."""
    downloads: Path = Path("downloads")
    source: dict[str, str | None] = Field(default_factory=dict)
    """For `data`: the `path` of the images, and of their `labels`."""
    summary: bool = False
    """For `report`: print the results."""
    plan: str | None = None
    """For `certificate`, on a user's own data: a digest of the runs that make one try."""
    outdated: dict[Path, int] = Field(default_factory=dict)
    """For `results`: tables and figures that nothing will remake, with their times."""


@dataclass(frozen=True)
class Output:
    """Where a stage writes, and what its record will say about the making."""

    record: Path
    files: list[Path]
    """Where to write the stage's other files. Those for people are put in place afterwards."""
    inputs: dict[str, Stored]
    provenance: Provenance
    options: Options

    @property
    def study(self) -> Path:
        return study_of(self.record)

    @property
    def weights(self) -> Path:
        return Archive(self.record).new_weights


def run_stage(
    module: str,
    outputs: Sequence[Path | str],
    inputs: Mapping[str, Path | str | Sequence[Path | str]],
    settings: Record,
    options: Options,
) -> None:
    """The first of `outputs` is the record. An input is a record's path, or a list of them."""
    record = Path(outputs[0])
    stage = stage_of(record)
    read = {name: _read(paths) for name, paths in inputs.items() if paths}
    labelled = _labelled(read)
    shape = labelled["data"].content["shape"] if "data" in labelled else ()
    provenance = Provenance(
        settings=keyed(stage, settings),
        code=stage_code(stage if module == "twin" else module, settings)
        | behaviours(record, settings, shape),
        inputs={label: stored.checksums(stage)[0] for label, stored in labelled.items()},
        data_checksum=labelled["data"].checksum if "data" in labelled else None,
        versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        threads=os.environ.get("OMP_NUM_THREADS"),
    )
    out = Output(record, files_of(record), labelled, provenance, options)

    def compute(out: Output = out) -> Record:
        file, name = FUNCTIONS[module]
        function = getattr(import_module(f"pacssl.stages.{file}"), name)
        types = get_type_hints(function)
        typed = {key: TypeAdapter(types[key]).validate_python(v) for key, v in settings.items()}
        result = function(out, **read, **typed)
        return result.model_dump(mode="json") if result else {}

    if stage == "data":  # its record is the manifest
        compute()
    elif STAGES[stage].costly:
        if isinstance(original := read.get("original"), Stored):
            provenance = _as_copied(provenance, original)
        _reuse_or_compute(out, provenance, compute)
    else:
        with (written := written_by(record)).replacing() as scratch:
            files = [scratch / file.relative_to(written.folder) for file in out.files]
            content = compute(replace(out, files=files))
            if STAGES[stage].presents:
                content = {"files": {file.name: file_digest(file) for file in files}}
        write_stored(record, content, provenance)


def _read(paths: Path | str | Sequence[Path | str]) -> Stored | list[Stored]:
    if isinstance(paths, Path | str):
        return read_stored(Path(paths))
    return [read_stored(Path(path)) for path in paths]


def _labelled(read: Mapping[str, Stored | list[Stored]]) -> dict[str, Stored]:
    single = {k: v for k, v in read.items() if isinstance(v, Stored) and k not in _OF_A_TWIN}
    for stored in single.values():
        for label in stored.changed_inputs(single):
            raise InputError(
                f"{stored.path} was made from another {label} than the one that is here now. Run "
                "the whole workflow again."
            )
    listed = (stored for value in read.values() if isinstance(value, list) for stored in value)
    return single | {f"{s.path.stem}/{s.path.parent.name}": s for s in listed}


def _as_copied(provenance: Provenance, original: Stored) -> Provenance:
    """A twin's record names the code that really trained."""
    made = original.provenance.model_dump(include={"code", "versions", "threads"})
    made["copied_from"] = original.provenance.copied_from or original.path.parent.name
    return provenance.model_copy(update=made)


def _reuse_or_compute(out: Output, stated: Provenance, compute: Callable[[], Record]) -> None:
    archive, options = Archive(out.record), out.options
    archive.folder.mkdir(parents=True, exist_ok=True)
    with archive.lock():
        archive.adopt()
        code = None if options.keep_weights else out.provenance.code
        if not options.afresh and (kept := archive.find(stated.settings, code, out.inputs)):
            note = f"{archive.stage} for {out.record.parent.name}: reusing a kept result."
            log.info("%s", note)
            print(note, file=sys.stderr)
            archive.show(kept.path)
            return
        archive.new_weights.unlink(missing_ok=True)
        started, content = time.monotonic(), compute()
        archive.show(archive.keep(content, stated, round(time.monotonic() - started, 1)))
        checkpoint_of(out.record).unlink(missing_ok=True)
