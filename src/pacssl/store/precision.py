"""One meaning of `precision: auto` for a whole study, whichever machines train its runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.layout import STAGES
from pacssl.store.records import read_stage_record
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import file_lock, read_record, write_record

NOTE = Path(".stamps/precision.json")


def left_to_hardware(encoder: EncoderSettings) -> bool:
    return encoder.precision == "auto" and not (encoder.own_module or encoder.frozen)


def agreed_precision(study: Path, own: str) -> str:
    """The first job to ask decides. The note is no input of any stage, so nothing goes stale."""
    note = study / NOTE
    with file_lock(note.with_suffix(".lock")):
        if not note.exists():
            write_record(note, "precision", {"precision": next(_trained_in(study), own)})
        return read_record(note, "precision")["precision"]


def _trained_in(study: Path) -> Iterator[str]:
    """A study may have priors and no note, as after an upgrade."""
    for path in sorted(study.glob(STAGES["prior"].record.format(name="*"))):
        with suppress(InputError):
            prior = read_stage_record(path)
            encoder = validate_as(EncoderSettings, prior.provenance.settings["recipe"]["encoder"])
            if left_to_hardware(encoder) and (precision := prior.content.get("precision")):
                yield precision
