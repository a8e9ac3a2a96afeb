"""Each task as pacssl does it, through the same calls as its stages."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.cases import BETA, DIM, LAMBDA, MEAN, PRIOR_SD, STD, TRAINING_IMAGES, Case, Step
from pacssl.augment.augmentation import AugmentSettings
from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import Split
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import Accumulator, Meter
from pacssl.evaluation.sample import Sample
from pacssl.losses.joint_embedding import VICReg
from pacssl.models.encoder import Encoder, build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.arithmetic import pick_precision
from pacssl.runtime.devices import pick_device, tune_process
from pacssl.runtime.reproducibility import stream
from pacssl.training.fit_settings import PriorSettings
from pacssl.training.objectives import classic
from pacssl.training.trainer import Trainer

LOSS = VICReg.model_validate(
    {"beta": BETA, "lambda": LAMBDA, "dim": DIM, "batch_size": Case.batch_size}
)


def build(case: Case) -> Step:
    """Return pacssl's step for a case."""
    tune_process()
    device = pick_device()
    images = torch.from_numpy(case.images()).to(device)
    if case.task == "train":
        return _training(case, images)
    augmenter, generator = build_augmenter(case), stream(device, 0, "views")
    if case.task == "augment":
        return lambda: augmenter(torch.cat([images, images]), generator)
    return _measurement(case, generator)


def facts(case: Case) -> dict[str, Any]:
    """Return the device, the precision and the threads with which a case runs."""
    device = pick_device()
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "precision": "float32"
        if case.task == "augment"
        else pick_precision(case.precision, device),
        "threads": torch.get_num_threads(),
    }


def build_model(case: Case, name: str) -> GaussianModule[Encoder]:
    """Return an untrained prior around the named built-in encoder."""
    encoder = build_encoder(EncoderSettings(name=name, dim=DIM), case.shape, seed=0)
    return encoder.into_gaussian(PRIOR_SD, pick_device(), case.precision)


def build_loss(case: Case) -> VICReg:
    """Return the loss, for the case's batch size."""
    return LOSS.model_copy(update={"batch_size": case.batch_size})


def build_augmenter(case: Case) -> Augmenter:
    """Return the default augmentation, for the case's images."""
    channels = case.shape[2]
    return Augmenter(AugmentSettings(), [MEAN] * channels, [STD] * channels, pick_device())


def posterior_outputs(case: Case, split: Split) -> EncodedSample:
    """Return a split's images under an untrained posterior, ready to be measured."""
    model = build_model(case, case.dataset)
    return EncodedSample.of_images(
        Sample.of(split.labels), split.images, model, build_augmenter(case)
    )


def _training(case: Case, images: Tensor) -> Step:
    settings, augmenter, numbers = PriorSettings(), build_augmenter(case), itertools.count()
    model = build_model(case, case.dataset)
    trainer = Trainer(model, build_loss(case), classic, settings, TRAINING_IMAGES)

    def step() -> Tensor:
        number = next(numbers)
        learning_rate = settings.learning_rate_at(number, 10_000)
        with trainer.attached():
            _, loss, _ = trainer.step(number, images, augmenter, learning_rate)
        return loss

    return step


def _measurement(case: Case, generator: torch.Generator) -> Step:
    """Each step has fresh weights and views. Probes are left out, as the baseline has none."""
    rows = np.arange(case.batch_size)
    encoded = posterior_outputs(case, Split(case.images(), np.full(len(rows), -1), rows))
    terms = partial(Meter(LOSS, case.batch_size).terms, encoded, encoded.units, generator)
    accumulator = Accumulator(terms(), centres={}, steps=1, batch_size=case.batch_size)

    def step() -> Tensor:
        accumulator.record(0, terms())
        return accumulator.state["batch_loss"]

    return step
