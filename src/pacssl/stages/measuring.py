"""What the stages that measure a predictor share."""

import numpy as np
from torch import Generator, Tensor

from pacssl.data.store import Split
from pacssl.evaluation.measurement import Measurement
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.outputs import Outputs
from pacssl.evaluation.predictors import frozen_meter, measure_predictor
from pacssl.evaluation.quantities import Family
from pacssl.evaluation.supervised import Supervised
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.reproducibility import stream
from pacssl.runtime.tensors import to_device, unit_length
from pacssl.stages.classifying import COLLAPSE, pilot_in
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.frozen import labelled
from pacssl.store.records import StageRecord


def meter_of(job: EncoderRun) -> Meter:
    grouped = job.dataset.manifest.population.unit == "group"
    if job.recipe.encoder.frozen:
        units = job.dataset.manifest.units["certificate"]
        return frozen_meter(job.loss, units, job.recipe.seed, grouped)
    return Meter(job.loss, job.recipe.batch_size, job.recipe.seed, whole_groups=grouped)


def fixed_outputs(
    job: EncoderRun, prior: StageRecord, network: Network, weights: Gaussian | Tensor, split: Split
) -> Outputs:
    """A frozen encoder's clean images are not encoded again."""
    outputs = job.outputs(network, weights, split)
    if not (job.recipe.encoder.frozen and job.dataset.classes):
        return outputs
    kept = labelled(job.out, job.dataset, split, prior, job.recipe)

    def clean(rows: np.ndarray) -> dict[str, Tensor]:
        features = to_device(kept.features(rows), job.device)
        return {"features": features, "embeddings": unit_length(features)}

    return outputs.with_clean(clean)


def measure(
    job: EncoderRun,
    family: Family,
    meter: Meter,
    pilot: StageRecord,
    network: Network,
    weights: Gaussian | Tensor,
    passes: int,
    test_passes: int,
) -> Measurement:
    return measure_predictor(
        family,
        job.recipe.loss,
        meter,
        pilot_in(pilot),
        job.outputs(network, weights, job.dataset.certificate),
        passes,
        job.outputs(network, weights, job.dataset.test),
        test_passes,
        job.checkpoint if family == "certified" else None,
    )


def has_collapsed(outputs: Outputs, generator: Generator) -> bool:
    """For a table that shows probes alone, from a few images."""
    views = outputs.all_views(outputs.units.rows[:128], generator)
    return float((views[1:] * views[:-1]).sum(1).square().mean()) > COLLAPSE


def one_draw(
    job: EncoderRun, posterior: StageRecord, images: int
) -> tuple[Supervised, Outputs, Outputs, Generator]:
    """For the papers' estimates: one network of the posterior, on training and test images."""
    generator, data = stream(job.device, job.recipe.seed, "downstream"), job.dataset
    network, learnt = job.load(posterior)
    network.take(learnt, generator)
    weights = network.weights.clone()
    train, test = (job.outputs(network, weights, s) for s in (data.train[:images], data.test))
    classes = len(data.classes)
    losses = Supervised(job.loss, train.labels.bincount(minlength=classes)[:classes])
    return losses, train, test, generator
