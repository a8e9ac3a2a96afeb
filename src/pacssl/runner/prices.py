"""Time a few steps of an encoder, through the code that the stages run, on random images."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import PriorSettings, Recipe
from pacssl.data.store import Split
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.outputs import ImageOutputs
from pacssl.losses.registry import loss_of
from pacssl.models.encoder import build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.weights import new_network
from pacssl.runner.work import Work
from pacssl.runtime.seeds import stream
from pacssl.study.runs import Run
from pacssl.training.batch_norm import batch_statistics, learning_norms
from pacssl.training.objectives import classic
from pacssl.training.trainer import Trainer
from pacssl.training.variational import GaussianWeights, PointWeights

_LAPS, _SECONDS = 12, 0.5


def usual_seconds(step: Callable[[], object]) -> float:
    """The median time of a call. The first never counts: a GPU can take seconds to start up."""
    laps: list[float] = []
    while len(laps) <= _LAPS and sum(laps[1:]) < _SECONDS:
        began = time.perf_counter()
        step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        laps.append(time.perf_counter() - began)
    return statistics.median(laps[1:])


def crowding(threads: int, jobs: int) -> float:
    """How much longer jobs take side by side, since two logical cores may be one real one."""

    def product(count: int) -> float:
        torch.set_num_threads(count)
        left, right = torch.ones(1024 * count, 512), torch.ones(512, 512)
        return usual_seconds(lambda: left @ right)

    return min(max(product(threads * jobs) / product(threads), 1), 2)


class TimedEncoder:
    """For all runs with this one's encoder, images and size of batch."""

    def __init__(self, run: Run, device: torch.device) -> None:
        recipe, shape = run.recipe, run.data.survey.shape
        self.network = new_network(build_encoder(recipe.encoder, shape, 0), device)
        self._loss = loss_of(recipe).model_copy(update={"dim": self.network.encoder.dim})
        self._augmenter = Augmenter(recipe.augment, [0.5] * shape[2], [0.3] * shape[2], device)
        self._images = np.random.default_rng(0).integers(
            256, size=(recipe.batch_size, *shape), dtype="u1"
        )
        self._start = Gaussian.around(self.network.initial, 0.01)
        self._trainings: dict[str, float] = {}

    def seconds(self, work: Work, recipe: Recipe, stage: str) -> float:
        if not work.trained:
            draws = work.draws and work.draws * self._smallest_batch
            return work.other + work.forward * self._forward + draws
        kind = recipe.prior.kind if stage == "prior" else "probabilistic"
        optimizer = getattr(recipe, stage).optimizer
        settings = PriorSettings(kind=kind, optimizer=optimizer, learning_rate=1e-6)
        if (key := str(settings)) not in self._trainings:
            self._trainings[key] = self._training(settings)
        return work.other + work.trained * self._trainings[key]

    def _training(self, settings: PriorSettings) -> float:
        network, images = self.network, torch.from_numpy(self._images).to(self.network.device)
        weights = (
            PointWeights(self._start, settings, network.shapes)
            if settings.kind == "deterministic"
            else GaussianWeights(self._start, settings, 0, network.shapes)
        )
        objective = classic(self._loss, settings.eta, len(images))
        trainer = Trainer(network, weights, self._augmenter, self._loss, objective, settings, 0, 99)
        with batch_statistics(learning_norms(network)):
            return usual_seconds(lambda: trainer.step(images)) / (2 * len(images))

    @cached_property
    def _forward(self) -> float:
        return self._measuring(len(self._images)) / (2 * len(self._images))

    @cached_property
    def _smallest_batch(self) -> float:
        """Nearly all of it is the draw, and what else a batch costs at any size."""
        return self._measuring(2)

    def _measuring(self, units: int) -> float:
        rows, frozen = np.arange(units), self.network.encoder.settings.frozen
        weights = self.network.initial if frozen else self._start
        split = Split(self._images[:units], rows % 2, rows)
        outputs = ImageOutputs(self.network, weights, self._augmenter, split)
        meter, generator = Meter(self._loss, len(rows), 0), stream(self.network.device, 0, "views")
        return usual_seconds(lambda: meter.observe(outputs, outputs.units, generator))
