"""An encoder's outputs on the images of one split: all that a measurement needs of either."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import Split
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.progress import Steps
from pacssl.runtime.feeder import Feeder, sent

_IMAGES_AT_ONCE = 500


@dataclass(frozen=True)
class Units:
    """Independent units. Unit i is the rows from `edges[i]` up to `edges[i + 1]`."""

    edges: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray) -> "Units":
        return cls(np.concatenate([[0], np.flatnonzero(np.diff(groups)) + 1, [len(groups)]]))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, part: slice) -> "Units":
        first, last, _ = part.indices(len(self))
        return Units(self.edges[first : last + 1])

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.edges[0], self.edges[-1])

    @property
    def groups(self) -> np.ndarray:
        """The unit of each of `rows`."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    def pick(self, generator: Generator) -> np.ndarray:
        """One row of each unit, at random."""
        if len(self.rows) == len(self):
            return self.rows
        place = torch.rand(
            len(self), generator=generator, device=generator.device, dtype=torch.float64
        )
        return self.edges[:-1] + (place.cpu().numpy() * self.sizes).astype(int)

    def batches(self, size: int) -> Iterator["Units"]:
        """In the stored, shuffled order; a remainder is left out."""
        return (self[start : start + size] for start in range(0, len(self) - size + 1, size))


class Outputs(ABC):
    units: Units
    labels: Tensor
    """Of each row, on the device that computes."""

    @abstractmethod
    def redraw(self, generator: Generator) -> None:
        """Take the weights for the calls that follow; fresh ones if the encoder is randomised."""

    @abstractmethod
    def views(self, rows: np.ndarray, generator: Generator, count: int) -> Tensor:
        """Unit embeddings of a first view of each row, then of a second if `count` is 2."""

    @abstractmethod
    def clean(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The `features` and, where they are known, unit `embeddings` of unaugmented images."""

    def labels_of(self, rows: np.ndarray) -> Tensor:
        return self.labels[sent(rows, self.labels.device)]

    def with_clean(self, clean: Callable[[np.ndarray], dict[str, Tensor]]) -> "Outputs":
        """The same outputs, with `clean` in place of the method."""
        changed = copy.copy(self)
        vars(changed)["clean"] = clean
        return changed

    @torch.no_grad()
    def all_clean(
        self, rows: np.ndarray, generator: Generator | None = None, bar: Steps | None = None
    ) -> dict[str, Tensor]:
        """Of any number of rows. With a generator, each part gets weights of its own."""
        outputs: dict[str, Tensor] = {}
        for start in _starts(len(rows), bar):
            if generator:
                self.redraw(generator)
            for name, part in self.clean(rows[start : start + _IMAGES_AT_ONCE]).items():
                if not start:
                    outputs[name] = part.new_empty(len(rows), part.shape[1])
                outputs[name][start : start + len(part)] = part
        return outputs

    @torch.no_grad()
    def all_views(self, rows: np.ndarray, generator: Generator, bar: Steps | None = None) -> Tensor:
        """The embedding of one view of each of any number of rows."""
        embeddings = []
        for start in _starts(len(rows), bar):
            self.redraw(generator)
            embeddings.append(self.views(rows[start : start + _IMAGES_AT_ONCE], generator, 1))
        return torch.cat(embeddings).float()


def _starts(rows: int, bar: Steps | None) -> Iterator[int]:
    for start in range(0, rows, _IMAGES_AT_ONCE):
        yield start
        if bar:
            bar.update(min(_IMAGES_AT_ONCE, rows - start))


class ImageOutputs(Outputs):
    """Of a network with fixed weights, or with those of a Gaussian."""

    def __init__(
        self, network: Network, weights: Gaussian | Tensor, augmenter: Augmenter, split: Split
    ) -> None:
        self._network, self._weights, self._augmenter = network, weights, augmenter
        self._feeder = Feeder(split, network.device)
        self.units, self.labels = Units.of(split.groups), self._feeder.labels

    def redraw(self, generator: Generator) -> None:
        self._network.take(self._weights, generator)

    def views(self, rows: np.ndarray, generator: Generator, count: int) -> Tensor:
        images = self._feeder.take(rows)
        return self._network(self._augmenter(torch.cat([images] * count), generator))[1]

    def clean(self, rows: np.ndarray) -> dict[str, Tensor]:
        features, embeddings = self._network(self._augmenter.clean(self._feeder.take(rows)))
        return {"features": features, "embeddings": embeddings}


def class_means(embeddings: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, d); zero for a class without images."""
    members = torch.nn.functional.one_hot(labels, classes).to(embeddings.dtype)
    return members.T @ embeddings / members.sum(0).clamp(min=1)[:, None]
