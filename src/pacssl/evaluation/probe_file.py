"""The pilot's file: all that a certificate needs fixed before it sees its split."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pacssl.evaluation.moments import Centre
from pacssl.evaluation.scores import Candidate, Scores
from pacssl.utils.arrays import read_arrays, write_arrays

_STORED_AS = {"top1_error": "probe"}
_TERM_OF = {"probe": "top1_error"} | {  # and the names of version 1
    "backbone_probe": "top1_error",
    "projection_probe": "top1_error_projection",
    "class_centres": "centre_distance",
}


@dataclass(frozen=True)
class Pilot:
    centres: dict[int, dict[str, Centre]] = field(default_factory=dict)
    """By the number of repeats that a term averages, and by term."""
    pivot: float | None = None
    classes: list[str] = field(default_factory=list)
    probes: dict[str, np.ndarray] = field(default_factory=dict)
    """By the term that uses each. That of `top1_error` is the classifier."""
    trial: Scores | None = None
    trial_rows: np.ndarray | None = None
    """Where the trial lies in the prior split."""
    compared: list[Candidate] = field(default_factory=list)
    """The kinds of probe that the trial chose among."""
    fitted: np.ndarray | None = None
    """The `reference` of the fitted images' features."""

    def centres_for(self, repeats: int) -> dict[str, Centre]:
        return self.centres[min(self.centres, key=lambda measured: abs(measured - repeats))]

    def write(self, path: Path) -> str:
        """Returns the checksum."""
        arrays = {_STORED_AS.get(name, name): probe for name, probe in self.probes.items()}
        if self.trial:
            more = {f"trial/{name}": array for name, array in vars(self.trial).items()}
            more |= {"trial/rows": self.trial_rows, "fitted/features": self.fitted}
            arrays |= {name: array for name, array in more.items() if array is not None}
        header = {
            "classes": self.classes,
            "pivot": self.pivot,
            "repeats": [
                [repeats, {name: centre.model_dump() for name, centre in own.items()}]
                for repeats, own in self.centres.items()
            ],
            "compared": [vars(candidate) for candidate in self.compared],
        }
        return write_arrays(path, "probe", arrays, header)

    @classmethod
    def read(cls, path: Path, checksum: str | None) -> "Pilot":
        arrays, header = read_arrays(path, "probe", checksum)
        rows, fitted = arrays.pop("trial/rows", None), arrays.pop("fitted/features", None)
        trial = {k.removeprefix("trial/"): arrays.pop(k) for k in list(arrays) if "/" in k}
        repeats = header.get("repeats", [[1, header.get("centres", {})]])
        return cls(
            centres={r: {k: Centre(**centre) for k, centre in own.items()} for r, own in repeats},
            pivot=header.get("pivot"),
            classes=header["classes"],
            probes={_TERM_OF.get(name, name): array for name, array in arrays.items()},
            trial=Scores(**trial) if trial else None,
            trial_rows=rows,
            compared=[Candidate(**candidate) for candidate in header.get("compared", [])],
            fitted=fitted,
        )
