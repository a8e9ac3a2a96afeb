"""An encoder's outputs on the images of one split: all that a measurement needs of either."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import Split
from pacssl.evaluation.predictions import Labelled
from pacssl.evaluation.units import Units
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.tensors import to_device
from pacssl.utils.progress import ProgressBar

_IMAGES_AT_ONCE = 500


class Outputs(ABC):
    units: Units
    labels: Tensor
    """Of each row, on the device that computes. Those past the classes are outside them."""
    faults: np.ndarray | None = None
    """Rows that count against every claim."""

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
        return self.labels[to_device(rows, self.labels.device)]

    def rows_among(self, classes: int) -> tuple[np.ndarray, Tensor]:
        """The rows whose labels are among the first so many, and those labels."""
        rows = np.flatnonzero(self.labels.numpy(force=True) < classes)
        return rows, self.labels_of(rows)

    def labelled(self, whole_groups: bool, seed: int) -> Labelled:
        """For the classifier of a fixed network."""

        def features(rows: np.ndarray) -> np.ndarray:
            return self.all_clean(rows, torch.Generator())["features"].numpy(force=True)

        labels = self.labels.numpy(force=True)
        faults = np.zeros(len(labels), bool) if self.faults is None else self.faults
        return Labelled(features, labels, faults, self.units, whole_groups, seed)

    def with_clean(self, clean: Callable[[np.ndarray], dict[str, Tensor]]) -> "Outputs":
        """The same outputs, with `clean` in place of the method."""
        changed = copy.copy(self)
        vars(changed)["clean"] = clean
        return changed

    @torch.no_grad()
    def all_clean(
        self, rows: np.ndarray, generator: Generator | None = None, bar: ProgressBar | None = None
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
    def all_views(
        self, rows: np.ndarray, generator: Generator, bar: ProgressBar | None = None
    ) -> Tensor:
        """The embedding of one view of each of any number of rows."""
        embeddings = []
        for start in _starts(len(rows), bar):
            self.redraw(generator)
            embeddings.append(self.views(rows[start : start + _IMAGES_AT_ONCE], generator, 1))
        return torch.cat(embeddings).float()


def _starts(rows: int, bar: ProgressBar | None) -> Iterator[int]:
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
        self.faults = split.faults

    def redraw(self, generator: Generator) -> None:
        self._network.take(self._weights, generator)

    def views(self, rows: np.ndarray, generator: Generator, count: int) -> Tensor:
        images = self._feeder.take(rows)
        return self._network(self._augmenter(torch.cat([images] * count), generator))[1]

    def clean(self, rows: np.ndarray) -> dict[str, Tensor]:
        features, embeddings = self._network(self._augmenter.clean(self._feeder.take(rows)))
        return {"features": features, "embeddings": embeddings}


def pick(units: Units, generator: Generator) -> np.ndarray:
    """One row of each unit, at random."""
    if len(units.rows) == len(units):
        return units.rows
    places = torch.rand(
        len(units), generator=generator, device=generator.device, dtype=torch.float64
    )
    return units.at(places.cpu().numpy())


def class_means(embeddings: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, d); zero for a class without images."""
    members = torch.nn.functional.one_hot(labels, classes).to(embeddings.dtype)
    return members.T @ embeddings / members.sum(0).clamp(min=1)[:, None]
