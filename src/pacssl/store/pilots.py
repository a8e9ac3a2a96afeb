"""The pilot's tensor file, and the record that a study keeps of it."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pacssl.evaluation.moments import Centre
from pacssl.evaluation.pilot import Pilot
from pacssl.evaluation.scores import Candidate, Scores
from pacssl.store.contents import Fitted
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.utils.arrays import read_arrays, write_arrays

# Stored files call validation the trial.
_VALIDATION = "trial/"
_VALIDATION_ROWS = "trial/rows"
_REFERENCE_FEATURES = "fitted/features"
_VALIDATION_ERROR = "trial.top1_error"
_STORED_NAMES = {"top1_error": "probe"}
_TERM_NAMES = {
    "probe": "top1_error",
    # Format version 1:
    "backbone_probe": "top1_error",
    "projection_probe": "top1_error_projection",
    "class_centres": "centre_distance",
}


def write_pilot(path: Path, pilot: Pilot) -> str:
    """Write the pilot as a safetensors file, and return the checksum of its arrays."""
    arrays = {_STORED_NAMES.get(name, name): probe for name, probe in pilot.probes.items()}
    if pilot.validation:
        arrays |= {_VALIDATION + name: part for name, part in pilot.validation.to_arrays().items()}
    if pilot.validation_rows is not None:
        arrays[_VALIDATION_ROWS] = pilot.validation_rows
    if pilot.reference_features is not None:
        arrays[_REFERENCE_FEATURES] = pilot.reference_features
    header = {
        "classes": pilot.classes,
        "pivot": pilot.pivot,
        "repeats": [
            [repeats, {name: centre.model_dump() for name, centre in centres.items()}]
            for repeats, centres in pilot.centres.items()
        ],
        "compared": [asdict(candidate) for candidate in pilot.candidates],
    }
    return write_arrays(path, "probe", arrays, header)


def read_pilot(path: Path, checksum: str | None) -> Pilot:
    """Read a pilot of any format version. Raise an `InputError` if it has another checksum."""
    arrays, header = read_arrays(path, "probe", checksum)
    validation_rows = arrays.pop(_VALIDATION_ROWS, None)
    reference_features = arrays.pop(_REFERENCE_FEATURES, None)
    names = [name for name in arrays if name.startswith(_VALIDATION)]
    validation = {name.removeprefix(_VALIDATION): arrays.pop(name) for name in names}
    # Format version 1 has one set of centres, for single passes.
    by_repeats = header.get("repeats", [[1, header.get("centres", {})]])
    return Pilot(
        centres={
            repeats: {name: Centre(**centre) for name, centre in centres.items()}
            for repeats, centres in by_repeats
        },
        pivot=header.get("pivot"),
        classes=header["classes"],
        probes={_TERM_NAMES.get(name, name): probe for name, probe in arrays.items()},
        validation=Scores.from_arrays(validation) if validation else None,
        validation_rows=validation_rows,
        candidates=[Candidate(**candidate) for candidate in header.get("compared", [])],
        reference_features=reference_features,
    )


def record_pilot(path: Path, pilot: Pilot) -> Fitted:
    """Write the pilot to `path`, and return the content of the `pilot` stage's record."""
    chosen = next((candidate for candidate in pilot.candidates if candidate.chosen), None)
    quantities = {_VALIDATION_ERROR: chosen.error} if chosen else {}
    return Fitted(weights=write_pilot(path, pilot), quantities=quantities)


def load_pilot(record: StageRecord) -> Pilot:
    """Read the pilot that a record of the `pilot` stage describes."""
    return read_pilot(weights_of(record.path), record.content_as(Fitted).weights)


def lost_in_validation(pilot: StageRecord, others: Sequence[StageRecord]) -> bool:
    """Return whether another encoder's classifier had a lower validation error.

    Only the best of several frozen encoders sees the certificate split, so that the choice costs
    no δ. A tie goes to the first folder name.
    """

    def rank(record: StageRecord) -> tuple[float, str]:
        return record.content_as(Fitted).quantities[_VALIDATION_ERROR], record.path.parent.name

    return any(rank(other) < rank(pilot) for other in others)
