"""Time a few steps of each kind of work, through the code that the stages run, on random images."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import Split
from pacssl.data.survey import Survey
from pacssl.losses.registry import loss_of
from pacssl.measure.linear_evaluation import adam_maps
from pacssl.measure.logistic import fit_logistic
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import ImageOutputs
from pacssl.measure.supervised import Supervised
from pacssl.models.encoder import build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.weights import new_network
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.seeds import stream
from pacssl.settings.evaluation import ProbeSettings
from pacssl.settings.recipe import PriorSettings, Recipe
from pacssl.training.fitting import fit_prior

_LAPS, _SECONDS = 12, 0.5
_LONG_STEP = 3  # seconds, beside which warming up counts little


class _Enough(Exception):
    pass


class Stopwatch(Checkpoint):
    """A training asks its checkpoint after each step. This one takes the time, and ends it."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        super().__init__(folder / "timed.checkpoint", "", folder)
        self._device, self._marks = device, list[float]()

    def restore(self, *arguments: object, **options: object) -> int:
        """The training is set up, and its first step begins."""
        self._marks[:] = [time.perf_counter()]
        return 0

    @property
    def due(self) -> bool:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self._marks.append(time.perf_counter())
        first, *laps = np.diff(self._marks)
        if len(laps) >= _LAPS or sum(laps) > _SECONDS or first > _LONG_STEP:
            raise _Enough
        return False

    def lap(self, loop: Callable[[], object]) -> float:
        """The usual seconds of a step. The first, which warms up, counts only if it is long."""
        self.restore()
        with suppress(_Enough):
            loop()
        first, *laps = np.diff(self._marks).tolist()
        return statistics.median(laps or [first])

    def call(self, step: Callable[[], object]) -> float:
        def repeat() -> None:
            step()
            while not self.due:
                step()

        return self.lap(repeat)

    def interpreter(self) -> float:
        """Seconds for a fixed piece of plain Python."""
        return self.call(lambda: sorted(str(n * n) for n in range(20_000)))


class Trial:
    """The seconds of one unit of each kind of `Work`, for an encoder at one size of batch."""

    def __init__(self, recipe: Recipe, survey: Survey, watch: Stopwatch, device: torch.device):
        self._recipe, self._watch, self._classes = recipe, watch, max(len(survey.classes), 2)
        began, channels = time.perf_counter(), survey.shape[2]
        self.network = new_network(build_encoder(recipe.encoder, survey.shape, 0), device)
        self.build_seconds = time.perf_counter() - began
        self._loss = loss_of(recipe).model_copy(update={"dim": self.network.encoder.dim})
        self._augmenter = Augmenter(recipe.augment, [0.5] * channels, [0.3] * channels, device)
        self._generator, self._batch = stream(device, 0, "views"), recipe.batch_size
        self._split = _noise((_LAPS + 2) * self._batch, survey.shape, self._classes)
        self._outputs = ImageOutputs(
            self.network, self.network.initial, self._augmenter, self._split
        )
        self._units = self._outputs.units[: self._batch]
        self.width = self._outputs.all_clean(np.arange(2))["features"].shape[1]

    def trained(self, settings: PriorSettings) -> float:
        recipe = self._recipe.model_copy(update={"prior": settings})
        arguments = recipe, self.network, self._augmenter, self._split, self._watch
        seconds = self._watch.lap(lambda: fit_prior(*arguments))
        self._outputs.redraw(self._generator)
        return seconds / (2 * self._batch)

    @cached_property
    def views(self) -> float:
        meter, batch = Meter(self._loss, self._batch, 0), (self._outputs, self._units)
        return self._watch.call(lambda: meter.observe(*batch, self._generator)) / (2 * self._batch)

    @cached_property
    def clean(self) -> float:
        return self._watch.call(lambda: self._outputs.all_clean(self._units.rows)) / self._batch

    @cached_property
    def draws(self) -> float:
        weights = Gaussian.around(self.network.initial, 0.01)
        return self._watch.call(lambda: self.network.take(weights, self._generator))

    @cached_property
    def regression(self) -> tuple[float, float]:
        """The seconds that a logistic regression takes anyway, and those for a row in a step."""
        features, labels = self._rows(2048)
        few, weights = features[:1024], features[: self._classes]
        fixed = self._watch.call(
            lambda: fit_logistic(few, labels[:1024], self._classes, iterations=1)
        )
        step = self._watch.call(lambda: (weights @ features.T).softmax(0) @ features)
        return fixed, step / len(features)

    @cached_property
    def probed(self) -> float:
        features, labels = self._rows(10 * self._batch)
        losses = Supervised(self._loss, labels.bincount(minlength=self._classes))
        rest = labels, ProbeSettings(epochs=1), self._batch, self._generator
        spaces = features, features[:, : self._loss.dim].contiguous()
        return self._watch.call(lambda: [adam_maps(losses, s, *rest) for s in spaces]) / len(labels)

    def _rows(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        device = self.network.device
        features = torch.randn(count, self.width, generator=self._generator, device=device)
        return features, torch.arange(count, device=device) % self._classes


def _noise(count: int, shape: tuple[int, ...], classes: int) -> Split:
    """Overlapping windows of one row of pixels, which take no memory."""
    size, rows = math.prod(shape), np.arange(count)
    pixels = np.random.default_rng(0).integers(256, size=size + count - 1, dtype="u1")
    images = np.lib.stride_tricks.sliding_window_view(pixels, size).reshape(count, *shape)
    return Split(images, rows % classes, rows)
