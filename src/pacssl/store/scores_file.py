"""The file that stores a classifier's `Predictions`, in the safetensors format."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacssl.evaluation.scores import Candidate, Predictions, Scores
from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.storage import atomic, check_format, file_digest, with_format


def write_scores(path: Path, predictions: Predictions) -> str:
    """Write `predictions` to `path`, and return the file's SHA-256."""
    arrays = {"mistakes": predictions.mistakes, "pictures": predictions.pictures}
    if predictions.distances is not None:
        arrays["distances"] = predictions.distances
    splits = {
        "held_out": predictions.held_out,
        "trial": predictions.validation,
        "test": predictions.test,
    }
    for split, scores in splits.items():
        if scores:
            arrays |= {f"{split}/{name}": array for name, array in scores.to_arrays().items()}
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = {
        "mistaken_files": predictions.mistaken_files,
        "compared": [asdict(candidate) for candidate in predictions.compared],
    }
    with atomic(path) as scratch:
        scratch.write_bytes(save(contiguous, {"pacssl": json.dumps(with_format("scores", header))}))
    return file_digest(path)


def read_scores(path: Path, sha256: str) -> Predictions:
    """Read the predictions in `path`. Raise InputError unless the file has this checksum."""
    try:
        if file_digest(path) != sha256:
            raise ValueError("its checksum does not match")
        with safe_open(path, "np") as file:
            header = check_format(json.loads(file.metadata()["pacssl"]), "scores", path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise unreadable_file_error(path, error) from error

    def scores_of(split: str) -> Scores:
        names = [name for name in arrays if name.startswith(f"{split}/")]
        return Scores.from_arrays({name.partition("/")[2]: arrays[name] for name in names})

    if "compared" not in header:
        # Format version 2 stored mistakes of the certificate split, which must not be shown.
        return Predictions(scores_of("held_out"), scores_of("trial"))
    return Predictions(
        held_out=scores_of("held_out"),
        validation=scores_of("trial"),
        mistakes=arrays["mistakes"],
        pictures=arrays["pictures"],
        mistaken_files=header["mistaken_files"],
        distances=arrays.get("distances"),
        compared=[Candidate(**entry) for entry in header["compared"]],
        test=scores_of("test") if "test/logits" in arrays else None,
    )
