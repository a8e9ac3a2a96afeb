"""The pilot file: centres and probes that a certificate needs fixed before it sees its split."""

from dataclasses import dataclass
from pathlib import Path

import torch

from pacssl.bounds.moments import Centre
from pacssl.measure.terms import Downstream
from pacssl.runtime.tensors import read_tensors, write_tensors


@dataclass(frozen=True)
class Pilot:
    centres: dict[str, Centre]
    classes: list[str]
    downstream: Downstream | None

    def write(self, path: Path) -> str:
        names = Downstream.__dataclass_fields__ if self.downstream else ()
        centres = {name: centre.model_dump() for name, centre in self.centres.items()}
        tensors = {name: getattr(self.downstream, name) for name in names}
        return write_tensors(path, "pilot", tensors, {"centres": centres, "classes": self.classes})

    @classmethod
    def read(cls, path: Path, checksum: str, device: torch.device) -> "Pilot":
        tensors, header = read_tensors(path, "pilot", checksum)
        centres = {name: Centre(**centre) for name, centre in header["centres"].items()}
        placed = {name: tensor.to(device) for name, tensor in tensors.items()}
        return cls(centres, header["classes"], Downstream(**placed) if placed else None)
