"""The safetensors files of a `Pilot` and of a classifier's `Predictions`.

In these files, validation is called `trial`, and forced errors are called `faults`.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacssl.evaluation.moments import Centre
from pacssl.evaluation.pilot import Pilot
from pacssl.evaluation.scores import Candidate, Predictions, Scores, TopScores
from pacssl.store.contents import Fitted
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.utils.arrays import read_arrays, write_arrays
from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.storage import atomic, check_format, file_digest, with_format

_VALIDATION_ERROR = "trial.top1_error"
_TERM_OF_PROBE = {
    "probe": "top1_error",
    # Format version 1:
    "backbone_probe": "top1_error",
    "projection_probe": "top1_error_projection",
    "class_centres": "centre_distance",
}


def write_pilot(path: Path, pilot: Pilot) -> str:
    """Write the pilot to `path`, and return the checksum of its arrays."""
    arrays = {"probe" if name == "top1_error" else name: a for name, a in pilot.probes.items()}
    arrays |= _arrays_of("trial", pilot.validation)
    if pilot.validation_rows is not None:
        arrays["trial/rows"] = pilot.validation_rows
    if pilot.reference_features is not None:
        arrays["fitted/features"] = pilot.reference_features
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
    validation_rows = arrays.pop("trial/rows", None)
    # Format version 1 has one set of centres, for single passes.
    by_repeats = header.get("repeats", [[1, header.get("centres", {})]])
    return Pilot(
        centres={
            repeats: {name: Centre(**centre) for name, centre in centres.items()}
            for repeats, centres in by_repeats
        },
        pivot=header.get("pivot"),
        classes=header["classes"],
        probes={_TERM_OF_PROBE.get(name, name): a for name, a in arrays.items() if "/" not in name},
        validation=_scores_in(arrays, "trial") if "trial/logits" in arrays else None,
        validation_rows=validation_rows,
        candidates=[Candidate(**candidate) for candidate in header.get("compared", [])],
        reference_features=arrays.get("fitted/features"),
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


def write_scores(path: Path, predictions: Predictions) -> str:
    """Write `predictions` to `path`, and return the file's SHA-256."""
    arrays = {"mistakes": predictions.mistakes, "pictures": predictions.pictures}
    if predictions.distances is not None:
        arrays["distances"] = predictions.distances
    arrays |= _arrays_of("held_out", predictions.held_out)
    arrays |= _arrays_of("trial", predictions.validation) | _arrays_of("test", predictions.test)
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = {
        "mistaken_files": predictions.mistaken_files,
        "compared": [asdict(candidate) for candidate in predictions.compared],
    }
    with atomic(path) as scratch:
        scratch.write_bytes(save(contiguous, {"pacssl": json.dumps(with_format("scores", header))}))
    return file_digest(path)


def read_scores(path: Path, sha256: str) -> Predictions:
    """Read the predictions in `path`. Raise an `InputError` if it has another checksum."""
    try:
        if file_digest(path) != sha256:
            raise ValueError("its checksum does not match")
        with safe_open(path, "np") as file:
            header = check_format(json.loads(file.metadata()["pacssl"]), "scores", path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise unreadable_file_error(path, error) from error
    held_out, validation = _scores_in(arrays, "held_out"), _scores_in(arrays, "trial")
    if "compared" not in header:
        # Format version 2 stored mistakes of the certificate split, which must not be shown.
        return Predictions(held_out, validation)
    return Predictions(
        held_out,
        validation,
        mistakes=arrays["mistakes"],
        pictures=arrays["pictures"],
        mistaken_files=header["mistaken_files"],
        distances=arrays.get("distances"),
        compared=[Candidate(**entry) for entry in header["compared"]],
        test=_scores_in(arrays, "test") if "test/logits" in arrays else None,
    )


def _arrays_of(split: str, scores: Scores | None) -> dict[str, np.ndarray]:
    if not scores:
        return {}
    arrays = dict(vars(scores))
    arrays["faults"] = arrays.pop("forced_errors")
    return {f"{split}/{name}": array for name, array in arrays.items()}


def _scores_in(arrays: dict[str, np.ndarray], split: str) -> Scores:
    fields = {n.partition("/")[2]: a for n, a in arrays.items() if n.startswith(f"{split}/")}
    fields["forced_errors"] = fields.pop("faults", np.zeros(0, bool))
    return TopScores(**fields) if "top_class" in fields else Scores(**fields)
