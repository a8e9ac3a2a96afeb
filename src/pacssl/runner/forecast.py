"""Estimate the time and disk space that a study's remaining jobs need on this machine.

It times a few steps of each encoder on random images, through the code that the stages run.
"""

import math
import statistics
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from tabulate import tabulate

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import Recipe, loss_of
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import Meter
from pacssl.evaluation.sample import Sample
from pacssl.models.encoder import Model, build_encoder
from pacssl.models.encoder_settings import Classifier
from pacssl.models.gaussian import GaussianModule
from pacssl.runner.work import Work, work_left
from pacssl.runtime.devices import pick_device, tune_process
from pacssl.runtime.reproducibility import stream
from pacssl.runtime.tensors import learnable_parameters
from pacssl.store.layout import STAGES
from pacssl.study.runs import Run
from pacssl.study.study import Study
from pacssl.study.tasks import Task
from pacssl.training.finetune_settings import FinetuneSettings
from pacssl.training.fit_settings import PriorSettings
from pacssl.training.loop import BaseTrainer, batch_statistics, learnable_batch_norms
from pacssl.training.objectives import classic
from pacssl.training.supervised import ClassifierTrainer
from pacssl.training.trainer import Trainer
from pacssl.utils.storage import digest
from pacssl.utils.text import format_count, format_duration

_LAUNCH_SECONDS = 8  # to start Snakemake and import the library
_OUTPUT_BYTES = {"certificate": 400_000, "results": 100_000, "figure": 200_000, "report": 1_000_000}
_RECORD_BYTES = 50_000  # for a job of any other stage
_LABEL_BYTES = 50  # for each image's label, name and group
_BYTES_PER_WEIGHT = {"prior": 8, "posterior": 8, "drawn": 4}  # a mean and a deviation, or one draw
_MAX_CALLS, _MAX_SECONDS = 12, 0.5  # for timing one step
_LEARNING_RATE = 1e-6  # so small that the weights stay finite


@dataclass
class Forecast:
    """The estimated cost of some jobs. Its fields are the keys of `--estimate --json`."""

    device: str
    cores: int
    threads: int
    """The threads of one job."""
    at_once: int
    """How many jobs run side by side."""
    jobs: int = 0
    trainings: int = 0
    hours: float = 0
    """The wall time."""
    job_hours: float = 0
    """The sum of the jobs' times, if each ran alone."""
    disk_bytes: int = 0
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each stage, the number of its `jobs` and the sum of their `seconds`."""

    def __str__(self) -> str:
        if not self.jobs:
            return "Nothing to be done."
        rows = [
            [stage, cost["jobs"], format_duration(cost["seconds"])]
            for stage, cost in self.stages.items()
        ]
        align = ["left", "right", "right"]
        table = tabulate(rows, ["Stage", "Jobs", "Time"], "plain", intfmt=",", colalign=align)
        jobs, trainings = format_count(self.jobs, "job"), format_count(self.trainings, "training")
        machine = format_count(self.cores, "core") if self.device == "cpu" else self.device
        gigabytes = self.disk_bytes / 1e9
        disk = f"{gigabytes:,.1f} GB" if gigabytes >= 1 else f"{max(1000 * gigabytes, 1):.0f} MB"
        return (
            f"{table}\n\n{jobs} to do, with {trainings}.\n"
            f"Estimated cost on this machine ({machine}, {format_count(self.at_once, 'job')} at a "
            f"time): about {format_duration(3600 * self.hours)}, and {disk} of disk."
        )


def scheduled_tasks(study: Study, logs: Container[str]) -> list[Task]:
    """Return the tasks that have these logs, and those that a winner of their searches adds."""
    before = {task.log for task in study.wanted()}
    study.decide((task for task in study.open_searches() if str(task.log) in logs), presume=True)
    added = {task for task in study.wanted() if task.log not in before and not task.up_to_date}
    return [task for task in study.tasks.values() if str(task.log) in logs or task in added]


def outdated_tasks(study: Study) -> list[Task]:
    """Return the tasks that a run of the default target would start, each after its inputs."""
    study.decide(study.open_searches(), presume=True)
    stale = {task for task in study.wanted() if not task.up_to_date}
    data_needed = {task.inputs["data"] for task in stale if STAGES[task.stage].costly}
    data_deleted = {data for data in data_needed if not data.has_files()}
    return study.in_order(stale | data_deleted)


def forecast_cost(study: Study, tasks: list[Task], cores: int) -> Forecast:
    """Estimate the cost of these tasks on `cores` cores, by timing a few steps of each encoder."""
    threads, work = min(study.settings.threads, cores), work_left(study, tasks)
    forecast = Forecast(study.settings.device, cores, threads, cores // threads, jobs=len(work))
    if not work:
        return forecast

    tune_process()
    device = pick_device(study.settings.device)
    forecast.device, slowdown = "cpu", 1.0
    if device.type == "cuda":
        forecast.device = torch.cuda.get_device_name(device)
        forecast.at_once = min(forecast.at_once, torch.cuda.device_count())
    elif forecast.at_once > 1:
        slowdown = parallel_slowdown(threads, forecast.at_once)
    torch.set_num_threads(threads)

    seconds, shares, encoders = {}, {}, {}
    for task, left in work.items():
        seconds[task], shares[task] = left.other, 1 / cores
        forecast.disk_bytes += _OUTPUT_BYTES.get(task.stage, _RECORD_BYTES)
        if (run := task.run) and left.trained + left.forward:
            key = digest([run.recipe.encoder.model_dump(), run.recipe.batch_size, run.data.folder])
            if key not in encoders:
                encoders[key] = TimedEncoder(run, device)
            seconds[task] = encoders[key].seconds(left, run.recipe, task.stage)
            shares[task] = slowdown / forecast.at_once
            forecast.disk_bytes += encoders[key].weights_bytes(task.stage)
        stage = forecast.stages.setdefault(task.stage, {"jobs": 0, "seconds": 0})
        stage["jobs"] += 1
        stage["seconds"] += seconds[task]
    to_decode = {task.name for task in work if task.stage == "data"}
    for survey in (data.survey for data in study.datasets.values() if data.folder in to_decode):
        images = sum(survey.sizes.values())
        if survey.unlabelled:  # then the training images have an array of their own
            images += survey.prior_training + survey.sizes["certificate"]
        forecast.disk_bytes += images * (math.prod(survey.shape) + _LABEL_BYTES)
    forecast.trainings = sum(left.trained > 0 for left in work.values())
    forecast.job_hours = sum(seconds.values()) / 3600
    forecast.hours = (_LAUNCH_SECONDS + wall_seconds(seconds, shares)) / 3600
    return forecast


def wall_seconds(seconds: dict[Task, float], shares: dict[Task, float]) -> float:
    """Estimate the wall time of tasks that each take `seconds`, and use `shares` of the machine.

    The tasks must be listed after their inputs. The time is at least that of the longest chain of
    dependent tasks, and at least that which the machine needs when it is full.
    """
    ends: dict[Task, float] = {}
    for task, taken in seconds.items():
        ends[task] = taken + max((ends.get(other, 0) for other in task.inputs.values()), default=0)
    longest_chain = max(ends.values())
    at_full_load = sum(taken * shares[task] for task, taken in seconds.items())
    # The machine is seldom full while a chain begins or ends, so the lesser limit adds a little.
    estimate = max(longest_chain, at_full_load) + min(longest_chain, at_full_load) / 4
    return min(estimate, max(sum(seconds.values()), at_full_load))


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
    """Times one run's encoder. The times also serve runs with the same images and batch size."""

    def __init__(self, run: Run, device: torch.device) -> None:
        recipe, shape = run.recipe, run.data.survey.shape
        encoder = build_encoder(recipe.encoder, shape, 0)
        self._model: Model = (
            encoder.place(device) if recipe.encoder.frozen else encoder.into_gaussian(0.01, device)
        )
        self._encoder = encoder
        self._loss = loss_of(recipe).model_copy(update={"dim": encoder.dim})
        self._augmenter = Augmenter(recipe.augment, [0.5] * shape[2], [0.3] * shape[2], device)
        size = recipe.batch_size, *shape
        self._images = np.random.default_rng(0).integers(256, size=size, dtype="u1")
        self._training_seconds: dict[tuple[str, bool], float] = {}
        self._finetuning_seconds: dict[tuple[str, int], float] = {}

    def weights_bytes(self, stage: str) -> int:
        """Return the size of the weights that a stage stores."""
        if stage == "finetune":  # which trains a frozen encoder too
            return 4 * sum(weight.numel() for weight in self._encoder.parameters())
        weights = learnable_parameters(self._encoder).values()
        return _BYTES_PER_WEIGHT.get(stage, 0) * sum(weight.numel() for weight in weights)

    def seconds(self, work: Work, recipe: Recipe, stage: str) -> float:
        """Return the time that a stage of this recipe will take for its `work`."""
        seconds = work.other
        if work.forward:  # each kind of work is timed only if there is any
            seconds += work.forward * self._seconds_per_view
        if work.draws:
            seconds += work.draws * self._seconds_per_draw
        if work.trained:
            seconds += work.trained * self._seconds_per_trained_view(recipe, stage)
        return seconds

    def _seconds_per_trained_view(self, recipe: Recipe, stage: str) -> float:
        if stage == "search":
            stage = "finetune" if recipe.finetune else "prior"
        settings = getattr(recipe, stage)
        if stage == "finetune":
            if (kind := (settings.optimizer, settings.batch_size)) not in self._finetuning_seconds:
                self._finetuning_seconds[kind] = self._time_finetuning(settings)
            return self._finetuning_seconds[kind]
        deterministic = stage == "prior" and recipe.prior.kind == "deterministic"
        if (key := (settings.optimizer, deterministic)) not in self._training_seconds:
            self._training_seconds[key] = self._time_training(*key)
        return self._training_seconds[key]

    def _time_training(self, optimizer: str, deterministic: bool) -> float:
        """Return the seconds of training for each view."""
        assert isinstance(self._model, GaussianModule)
        images = torch.from_numpy(self._images).to(self._encoder.device)
        settings = PriorSettings.model_validate({"optimizer": optimizer})
        trainer = Trainer(self._model, self._loss, classic, settings, len(images), 0, deterministic)
        return self._time_step(trainer, images) / (2 * len(images))

    def _time_finetuning(self, settings: FinetuneSettings) -> float:
        """Return the seconds of fine-tuning for each view."""
        shape, device = self._images.shape[1:], self._encoder.device
        encoder = build_encoder(self._encoder.settings, shape, 0)
        encoder.make_classifier(Classifier(classes=2))
        trainer = ClassifierTrainer(encoder.into_gaussian(0.01, device), settings)
        images = torch.from_numpy(np.resize(self._images, (settings.batch_size, *shape))).to(device)
        labels = torch.arange(len(images), device=device) % 2
        return self._time_step(trainer, images, labels) / len(images)

    def _time_step(self, trainer: BaseTrainer, *batch: torch.Tensor) -> float:
        network = trainer.model.network
        norms = [] if network.settings.pretrained else learnable_batch_norms(network)
        with trainer.attached(), batch_statistics(norms):
            return median_seconds(lambda: trainer.step(0, *batch, self._augmenter, _LEARNING_RATE))

    @cached_property
    def _seconds_per_view(self) -> float:
        return self._time_measuring(len(self._images)) / (2 * len(self._images))

    @cached_property
    def _seconds_per_draw(self) -> float:
        """The smallest batch spends nearly all its time on the draw and other fixed costs."""
        return self._time_measuring(2)

    def _time_measuring(self, units: int) -> float:
        sample = Sample.of(np.arange(units) % 2)
        encoded = EncodedSample.of_images(
            sample, self._images[:units], self._model, self._augmenter
        )
        meter, generator = Meter(self._loss, units), stream(self._encoder.device, 0, "views")
        return median_seconds(lambda: meter.terms(encoded, encoded.units, generator))
