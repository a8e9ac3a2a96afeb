"""The stages that estimate what the papers report about downstream tasks. They certify nothing."""

import torch
from torch import Generator

from pacssl.config.recipe import Recipe
from pacssl.config.stage_settings import ProbeSettings, SigmaSettings
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.estimates import (
    SupervisedLosses,
    estimate_clustering,
    evaluate_linearly,
    has_collapsed,
)
from pacssl.evaluation.sample import Sample
from pacssl.runtime.reproducibility import stream
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.running import StageContext
from pacssl.store.contents import Estimates
from pacssl.store.records import StageRecord


def evaluate_probes(
    out: StageContext,
    data: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    probe: ProbeSettings,
) -> Estimates:
    """Run the papers' linear evaluation, with and without the projection head."""
    job = EncoderRun(out, data, recipe)
    generator = stream(job.device, recipe.seed, "downstream")
    train, test = _encode_with_one_draw(job, posterior, probe.images, generator)
    quantities = evaluate_linearly(
        _supervised_losses(job, train),
        train,
        test,
        generator,
        epochs=probe.epochs,
        learning_rate=probe.learning_rate,
    )
    # A table of probes alone has no measurement that would show a collapse.
    return Estimates(quantities=quantities | {"collapsed": has_collapsed(train, generator)})


def estimate_sigma(
    out: StageContext,
    data: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    sigma: SigmaSettings,
) -> Estimates:
    """Estimate σ, σ′ and ζ, which say how tightly the classes cluster."""
    job = EncoderRun(out, data, recipe)
    generator = stream(job.device, recipe.seed, "downstream")
    train, test = _encode_with_one_draw(job, posterior, sigma.images, generator)
    losses = _supervised_losses(job, train)
    quantities = estimate_clustering(
        losses, train, test, generator, train_views=sigma.mean_views, test_pairs=sigma.views
    )
    return Estimates(quantities=quantities, class_counts=losses.class_counts.tolist())


def _encode_with_one_draw(
    job: EncoderRun, posterior: StageRecord, train_images: int, generator: Generator
) -> tuple[EncodedSample, EncodedSample]:
    """Draw one network from the posterior, for the first training images and the test split."""
    encoder = job.load_gaussian(posterior).sampler()(generator)
    train, test = (
        EncodedSample.of_images(Sample.of(split.labels), split.images, encoder, job.augmenter)
        for split in (job.dataset.train[:train_images], job.dataset.test)
    )
    return train, test


def _supervised_losses(job: EncoderRun, train: EncodedSample) -> SupervisedLosses:
    classes, labels = len(job.dataset.classes), torch.tensor(train.sample.labels, device=job.device)
    return SupervisedLosses(job.loss, labels.bincount(minlength=classes)[:classes])
