"""The pilot's file: all that a certificate needs fixed before it sees its split."""

from dataclasses import dataclass
from pathlib import Path

import torch

from pacssl.bounds.moments import Centre
from pacssl.bounds.scores import Scores
from pacssl.measure.terms import Probes
from pacssl.runtime.tensors import read_tensors, write_tensors

_STORED_AS = {"top1_error": "probe"}
_TERM_OF = {"probe": "top1_error"} | {  # and the names of version 1
    "backbone_probe": "top1_error",
    "projection_probe": "top1_error_projection",
    "class_centres": "centre_distance",
}


@dataclass(frozen=True)
class Pilot:
    centres: dict[int, dict[str, Centre]]
    """By the number of repeats that a term averages, and by term."""
    probes: Probes | None = None
    pivot: float | None = None
    trial: Scores | None = None
    """Of units that the trial classifier had not seen."""

    def centres_for(self, repeats: int) -> dict[str, Centre]:
        return self.centres[min(self.centres, key=lambda measured: abs(measured - repeats))]

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        probes, trial = (
            self.probes.tensors if self.probes else {},
            vars(self.trial) if self.trial else {},
        )
        named = {_STORED_AS.get(name, name): probe for name, probe in probes.items()}
        return named | {f"trial/{name}": torch.from_numpy(array) for name, array in trial.items()}

    def write(self, path: Path) -> str:
        centres = [
            [r, {k: c.model_dump() for k, c in own.items()}] for r, own in self.centres.items()
        ]
        header = {"classes": self.probes.classes if self.probes else [], "pivot": self.pivot}
        return write_tensors(path, "probe", self.tensors, header | {"repeats": centres})

    @classmethod
    def read(cls, path: Path, checksum: str | None, device: torch.device) -> "Pilot":
        tensors, header = read_tensors(path, "probe", checksum)
        stored = header.get("repeats") or [[1, header.get("centres", {})]]
        centres = {r: {k: Centre(**centre) for k, centre in own.items()} for r, own in stored}
        trial = {
            k.removeprefix("trial/"): tensors.pop(k).numpy() for k in list(tensors) if "/" in k
        }
        placed = {_TERM_OF.get(name, name): t.to(device) for name, t in tensors.items()}
        probes = Probes(header["classes"], placed) if placed else None
        return cls(centres, probes, header.get("pivot"), Scores(**trial) if trial else None)
