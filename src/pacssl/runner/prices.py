"""Time a few steps of an encoder on random images, to forecast how long a study will take.

The steps run through the same code as the stages do.
"""

import statistics
import time
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import Recipe, loss_of
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import Meter
from pacssl.evaluation.sample import Sample
from pacssl.models.encoder import Model, build_encoder
from pacssl.models.gaussian import GaussianModule
from pacssl.runner.work import Work
from pacssl.runtime.reproducibility import stream
from pacssl.runtime.tensors import learnable_parameters
from pacssl.study.runs import Run
from pacssl.training.fit_settings import PriorSettings
from pacssl.training.objectives import classic
from pacssl.training.trainer import Trainer, batch_statistics, learnable_batch_norms

_MAX_CALLS, _MAX_SECONDS = 12, 0.5
_LEARNING_RATE = 1e-6  # so small that the weights stay finite


def median_seconds(step: Callable[[], object]) -> float:
    """Return the median time of a call. The first is left out: a GPU can take seconds to start."""
    times: list[float] = []
    while len(times) <= _MAX_CALLS and sum(times[1:]) < _MAX_SECONDS:
        start = time.perf_counter()
        step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def parallel_slowdown(threads: int, jobs: int) -> float:
    """Return how many times longer a job takes beside others, from 1 to 2.

    Two logical cores may be one physical core, so this times a matrix product on one job's threads,
    and a product `jobs` times as large on the threads of all jobs.
    """

    def product_seconds(count: int) -> float:
        torch.set_num_threads(count)
        left, right = torch.ones(1024 * count, 512), torch.ones(512, 512)
        return median_seconds(lambda: left @ right)

    return min(max(product_seconds(threads * jobs) / product_seconds(threads), 1), 2)


class TimedEncoder:
    """The speed of one run's encoder. It holds for all runs with its images and its batch size."""

    def __init__(self, run: Run, device: torch.device) -> None:
        recipe, shape = run.recipe, run.data.survey.shape
        encoder = build_encoder(recipe.encoder, shape, 0)
        self._model: Model = (
            encoder.place(device) if recipe.encoder.frozen else encoder.into_gaussian(0.01, device)
        )
        self._encoder = encoder
        self.weight_count = sum(weight.numel() for weight in learnable_parameters(encoder).values())
        self._loss = loss_of(recipe).model_copy(update={"dim": encoder.dim})
        self._augmenter = Augmenter(recipe.augment, [0.5] * shape[2], [0.3] * shape[2], device)
        size = recipe.batch_size, *shape
        self._images = np.random.default_rng(0).integers(256, size=size, dtype="u1")
        self._training_seconds: dict[tuple[str, bool], float] = {}

    def seconds(self, work: Work, recipe: Recipe, stage: str) -> float:
        """Return the time that a stage of this recipe will take for its `work`."""
        if not work.trained:
            draws = work.draws * self._seconds_per_draw if work.draws else 0
            return work.other + work.forward * self._seconds_per_view + draws
        optimizer = getattr(recipe, stage).optimizer
        deterministic = stage == "prior" and recipe.prior.kind == "deterministic"
        if (key := (optimizer, deterministic)) not in self._training_seconds:
            self._training_seconds[key] = self._time_training(*key)
        return work.other + work.trained * self._training_seconds[key]

    def _time_training(self, optimizer: str, deterministic: bool) -> float:
        """Return the seconds of training for each view."""
        assert isinstance(self._model, GaussianModule)
        images = torch.from_numpy(self._images).to(self._encoder.device)
        settings = PriorSettings.model_validate({"optimizer": optimizer})
        trainer = Trainer(self._model, self._loss, classic, settings, len(images), 0, deterministic)
        norms = [] if self._encoder.settings.pretrained else learnable_batch_norms(self._encoder)
        with trainer.attached(), batch_statistics(norms):
            step = median_seconds(lambda: trainer.step(0, images, self._augmenter, _LEARNING_RATE))
        return step / (2 * len(images))

    @cached_property
    def _seconds_per_view(self) -> float:
        return self._time_measuring(len(self._images)) / (2 * len(self._images))

    @cached_property
    def _seconds_per_draw(self) -> float:
        """The smallest batch's time is nearly all the draw, and other costs of any batch."""
        return self._time_measuring(2)

    def _time_measuring(self, units: int) -> float:
        sample = Sample.of(np.arange(units) % 2)
        encoded = EncodedSample.of_images(
            sample, self._images[:units], self._model, self._augmenter
        )
        meter, generator = Meter(self._loss, units), stream(self._encoder.device, 0, "views")
        return median_seconds(lambda: meter.terms(encoded, encoded.units, generator))
