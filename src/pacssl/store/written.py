"""The files that a study's jobs write for people: certificates, tables, figures and the page."""

import glob
from functools import partial
from pathlib import Path

from pacssl.evaluation.quantities import FAMILIES
from pacssl.store.layout import files_of, stage_of, study_of
from pacssl.store.legacy.records import wrote_outputs
from pacssl.store.records import find_stored
from pacssl.utils.output_files import Origin, OutputFiles
from pacssl.utils.storage import file_digest

_REMEDY = "give `study` another name"


def written_by(record: Path) -> OutputFiles:
    """Return the files of the job that writes `record`."""
    listing = record.with_name(f".{record.stem}.written")
    if stage_of(record) == "certificate":
        folder, predictions = (file.name for file in files_of(record))
        patterns = [*(f"{folder}/{family}.*.json" for family in FAMILIES), predictions]
        return OutputFiles(record.parent, patterns, listing, _REMEDY, lambda _: "earlier")
    study = study_of(record)
    patterns = [glob.escape(file.relative_to(study).as_posix()) for file in files_of(record)]
    return OutputFiles(study, patterns, listing, _REMEDY, partial(_unlisted, record))


def _unlisted(record: Path, file: Path) -> Origin:
    """The record has the checksums since format version 3, unless its job was killed."""
    if not (stored := find_stored(record)):
        return "earlier" if wrote_outputs(study_of(record), stage_of(record)) else "foreign"
    if not (digests := stored.content.get("files")):
        return "earlier"
    return "own" if digests.get(file.name) == file_digest(file) else "foreign"
