"""A fixed classifier's logits, from which its further guarantees are worked out without torch."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import softmax

from pacssl.storage import atomic, checked, file_digest, labelled, unreadable


@dataclass(frozen=True)
class Scores:
    """One row for each image of a split, in its stored order."""

    logits: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    counted: np.ndarray
    """Whether a bound counts the row: all rows of a named group, else one of each unit at random.
    The units of an incomplete last batch are not counted."""

    @property
    def chances(self) -> np.ndarray:
        return softmax(self.logits.astype(np.float64), axis=1)


@dataclass(frozen=True)
class Predictions:
    held_out: Scores
    """On the certificate split."""
    trial: Scores
    """On units of the prior split, by a probe that was fitted without them."""
    mistakes: np.ndarray
    """Rows of `held_out`: its most confident errors, the worst first."""
    pictures: np.ndarray
    """Of those rows, small: uint8 (n, height, width, channels). Empty for stored embeddings."""

    def write(self, path: Path) -> str:
        """Returns the file's SHA-256."""
        arrays = {"mistakes": self.mistakes, "pictures": self.pictures}
        for part in ("held_out", "trial"):
            arrays |= {f"{part}/{name}": array for name, array in vars(getattr(self, part)).items()}
        plain = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        with atomic(path) as scratch:
            scratch.write_bytes(save(plain, {"pacssl": json.dumps(labelled("scores", {}))}))
        return file_digest(path)

    @classmethod
    def read(cls, path: Path, sha256: str) -> "Predictions":
        try:
            if file_digest(path) != sha256:
                raise ValueError("its checksum does not match")
            with safe_open(path, "np") as file:
                checked(json.loads(file.metadata()["pacssl"]), "scores", path)
                held_out, trial = (
                    Scores(*(file.get_tensor(f"{part}/{field.name}") for field in fields(Scores)))
                    for part in ("held_out", "trial")
                )
                return cls(
                    held_out, trial, file.get_tensor("mistakes"), file.get_tensor("pictures")
                )
        except (OSError, ValueError, SafetensorError) as error:
            raise unreadable(path, error) from error
