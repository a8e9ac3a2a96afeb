"""Measure the loss of stored embeddings."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.adapters.matrix import Matrix
from pacssl.evaluation.outputs import Outputs
from pacssl.evaluation.predictions import Labelled


@dataclass
class StoredOutputs(Outputs):
    a: Matrix
    b: Matrix
    order: np.ndarray
    """This split's rows of the arrays."""
    split: Labelled

    def __post_init__(self) -> None:
        self.units, self.faults = self.split.units, self.split.faults
        self.labels = torch.from_numpy(self.split.labels)

    def redraw(self, generator: Generator) -> None:
        """The encoder is fixed."""

    def views(self, rows: np.ndarray, generator: Generator, count: int) -> Tensor:
        views = [view(self.order[rows]) for view in (self.a, self.b)[:count]]
        return torch.from_numpy(np.concatenate(views))

    def clean(self, rows: np.ndarray) -> dict[str, Tensor]:
        return {"features": torch.from_numpy(self.split.features(rows))}
