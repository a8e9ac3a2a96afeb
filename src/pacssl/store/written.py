"""Which of a study's tables, figures and other outputs pacssl wrote. It touches no others."""

from collections.abc import Iterable
from pathlib import Path

from pacssl.errors import InputError
from pacssl.storage import file_digest
from pacssl.store.layout import stage_of, study_of
from pacssl.store.legacy.records import wrote_outputs
from pacssl.store.records import find_stored


def own_files(record: Path, files: Iterable[Path]) -> list[Path]:
    """Those that are as the job of `record` left them. A job that was killed listed none."""
    present = [file for file in files if file.is_file()]
    if not present or not (stored := find_stored(record)):
        return present if present and wrote_outputs(study_of(record), stage_of(record)) else []
    listed = stored.content.get("files")
    return [file for file in present if not listed or listed.get(file.name) == file_digest(file)]


def refuse_others(record: Path, files: list[Path]) -> None:
    own = own_files(record, files)
    if others := [str(file) for file in files if file.exists() and file not in own]:
        raise InputError(
            f"pacssl did not write {', '.join(others)}, or it has been edited since, and a run "
            "would replace it. Move or delete it, or give `study` another name."
        )
