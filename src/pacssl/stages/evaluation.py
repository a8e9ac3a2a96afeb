"""The stages that evaluate a trained encoder.

They fit the pilot, measure a run's three predictors for their certificates, and estimate what the
papers report about downstream tasks, which is not certified.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pacssl.config.recipe import PriorRecipe, Recipe
from pacssl.config.stage_settings import ProbeSettings, SigmaSettings
from pacssl.data.store import Split
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.estimates import Downstream
from pacssl.evaluation.measuring import Meter, even_batch_size, measure, measure_holdout
from pacssl.evaluation.moments import Measurement
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.terms import COLLAPSED_ABOVE, Term, Terms, check_custom_loss
from pacssl.evaluation.tuning import fit_pilot
from pacssl.losses.loss import Loss, Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.models.encoder import Model
from pacssl.runtime.reproducibility import stream
from pacssl.runtime.tensors import to_device, unit_length
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.frozen import input_weights, sample_of, sample_with_features, save_predictions
from pacssl.stages.running import StageContext
from pacssl.store.contents import Estimates, Fitted, MeasurementRecord
from pacssl.store.evaluation_files import load_pilot, lost_in_validation, record_pilot
from pacssl.store.records import StageRecord


def run_pilot(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    recipe: PriorRecipe,
    repeats: list[int],
) -> Fitted:
    """Fix the pivot, the centres and the certified probes, from the prior and the prior split."""
    job = EncoderRun(out, data, recipe)
    if not recipe.loss.built_in:  # its code may have changed since kept weights were trained
        check_custom_loss(job.loss)
    model = job.load_mean(prior) if recipe.encoder.frozen else job.load_gaussian(prior)
    pilot = fit_pilot(
        _encoded_with_cache(job, model, job.dataset.prior, prior),
        job.loss,
        job.dataset.classes,
        certificate_units=job.dataset.manifest.units["certificate"],
        batch_size=_batch_size(job),
        repeats=repeats,
    )
    return record_pilot(out.weights, pilot)


def measure_prior_mean(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    pilot: StageRecord,
    recipe: PriorRecipe,
    passes: int,
    test_passes: int,
    other_pilots: Sequence[StageRecord] = (),
    unseen: bool = False,
) -> MeasurementRecord:
    """Measure the prior's mean network, which has never seen the certificate split.

    A frozen encoder is skipped if one of `other_pilots` did better in validation. `unseen` is a
    setting only so that withdrawing it reruns this stage, which checks a user's code again.
    """
    weights = input_weights(out)
    if lost_in_validation(pilot, other_pilots):
        return MeasurementRecord(measurement=None, weights=weights, quantities={})
    job, fitted_pilot = EncoderRun(out, data, recipe), load_pilot(pilot)
    encoder, dataset = job.load_mean(prior), job.dataset
    check_values, quantities = job.check_values(encoder), {}
    if not recipe.encoder.pretrained and dataset.manifest.units["test"] >= 2:
        quantities["untrained_test_loss"] = _untrained_test_loss(job)
    measurement, predictions = measure_holdout(
        _encoded_with_cache(job, encoder, dataset.certificate, prior),
        job.loss,
        recipe.loss,
        fitted_pilot,
        passes=passes,
        batch_size=_batch_size(job),
        test=_encoded_with_cache(job, encoder, dataset.test, prior),
        test_passes=test_passes,
    )
    if predictions:
        weights["scores"] = save_predictions(out, data, dataset, fitted_pilot, predictions)
    return MeasurementRecord(
        measurement=measurement,
        weights=weights,
        check_values=check_values,
        quantities=quantities | _fixed_network_quantities(measurement),
    )


def measure_drawn_network(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    pilot: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    passes: int,
    test_passes: int,
) -> MeasurementRecord:
    """Draw one network from the posterior, store it, and measure it."""
    job = EncoderRun(out, data, recipe)
    gaussian = job.load_gaussian(posterior, prior)
    # On the CPU and by the seed alone, so that a rerun anywhere gives no second draw to pick from.
    draw, log_ratio = gaussian.draw_once(stream(torch.device("cpu"), recipe.seed, "draw"))
    encoder = gaussian.module_with(draw)
    measurement = measure(
        "drawn",
        _encoded(job, encoder, job.dataset.certificate),
        job.loss,
        recipe.loss,
        load_pilot(pilot),
        passes=passes,
        test=_encoded(job, encoder, job.dataset.test),
        test_passes=test_passes,
    )
    quantities = {"kl": gaussian.exact_kl(), "log_ratio": log_ratio}
    return MeasurementRecord(
        measurement=measurement.model_copy(update={"log_ratio": log_ratio}),
        weights=input_weights(out) | {"drawn": job.save(gaussian, draw)},
        check_values=job.check_values(gaussian, draw),
        quantities=quantities | _fixed_network_quantities(measurement),
    )


def measure_posterior(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    pilot: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    passes: int,
    test_passes: int,
    units_per_draw: int | None,
    epsilons: list[float],
) -> MeasurementRecord:
    """Measure the average over the posterior, by Monte Carlo.

    The papers' bounds need batches of the loss's own size. The other bounds take any size and gain
    from more weight draws, so `units_per_draw` adds a second measurement in smaller batches.
    """
    job = EncoderRun(out, data, recipe)
    gaussian = job.load_gaussian(posterior, prior)
    held_out = _encoded(job, gaussian, job.dataset.certificate)
    measure_average = partial(
        measure, "certified", held_out, job.loss, recipe.loss, load_pilot(pilot), passes=passes
    )
    measurement = measure_average(
        test=_encoded(job, gaussian, job.dataset.test),
        test_passes=test_passes,
        extra_terms=partial(_modified_simclr_losses, job.loss, epsilons),
        checkpoint=job.checkpoint,
    )
    shared = {"kl": gaussian.exact_kl(), "test_terms": measurement.test_terms}
    many_draws = measure_average(batch_size=units_per_draw) if units_per_draw else None
    return MeasurementRecord(
        measurement=measurement.model_copy(update=shared),
        many_draws=many_draws.model_copy(update=shared) if many_draws else None,
        weights=input_weights(out),
        check_values=job.check_values(gaussian),
        quantities={},
    )


def evaluate_probes(
    out: StageContext,
    data: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    probe: ProbeSettings,
) -> Estimates:
    """Run the papers' linear evaluation, with and without the projection head."""
    job = EncoderRun(out, data, recipe)  # it keeps the GPU reserved for as long as it exists
    downstream = _downstream(job, posterior, probe.images)
    quantities = downstream.evaluate_linearly(probe.epochs, probe.learning_rate)
    # A table of probes alone has no measurement that would show a collapse.
    return Estimates(quantities=quantities | {"collapsed": downstream.has_collapsed()})


def estimate_sigma(
    out: StageContext,
    data: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    sigma: SigmaSettings,
) -> Estimates:
    """Estimate σ, σ′ and ζ, which say how tightly the classes cluster."""
    job = EncoderRun(out, data, recipe)
    downstream = _downstream(job, posterior, sigma.images)
    quantities = downstream.estimate_clustering(sigma.mean_views, sigma.views)
    return Estimates(quantities=quantities, class_counts=downstream.losses.class_counts.tolist())


def _downstream(job: EncoderRun, posterior: StageRecord, train_images: int) -> Downstream:
    """Draw one network from the posterior, for the first training images and the test split."""
    generator = stream(job.device, job.recipe.seed, "downstream")
    encoder = job.load_gaussian(posterior).sampler()(generator)
    train, test = (
        EncodedSample.of_images(Sample.of(split.labels), split.images, encoder, job.augmenter)
        for split in (job.dataset.train[:train_images], job.dataset.test)
    )
    return Downstream(job.loss, len(job.dataset.classes), train, test, generator)


def _encoded(job: EncoderRun, model: Model, split: Split) -> EncodedSample:
    sample = sample_of(job.dataset, split, job.recipe.seed)
    return EncodedSample.of_images(sample, split.images, model, job.augmenter)


def _encoded_with_cache(
    job: EncoderRun, model: Model, split: Split, prior: StageRecord
) -> EncodedSample:
    """Like `_encoded`, but take a frozen encoder's features of clean images from their cache."""
    encoded = _encoded(job, model, split)
    if not (job.recipe.encoder.frozen and job.dataset.classes):
        return encoded
    cached = sample_with_features(job.out, job.dataset, split, prior, job.recipe)

    def clean(rows: np.ndarray) -> dict[str, Tensor]:
        assert cached.features
        features = to_device(cached.features(rows), job.device)
        return {"features": features, "embeddings": unit_length(features)}  # it has no head

    return replace(encoded, clean=clean)


def _batch_size(job: EncoderRun) -> int:
    if job.recipe.encoder.frozen:
        return even_batch_size(job.dataset.manifest.units["certificate"])
    return job.recipe.batch_size


def _untrained_test_loss(job: EncoderRun) -> float:
    """Estimate the test loss of the encoder as it was initialised, for comparison."""
    test = _encoded(job, job.untrained_encoder(), job.dataset.test)
    return Meter(job.loss, _batch_size(job)).moments(test, "untrained")["batch_loss"].estimate


def _fixed_network_quantities(measurement: Measurement) -> dict[str, float]:
    terms = measurement.test_terms or measurement.terms
    return {"n": measurement.n, "collapsed": terms["squared_cosine"].estimate > COLLAPSED_ABOVE}


def _modified_simclr_losses(loss: Loss, epsilons: list[float], pairs: Pairs) -> Terms:
    """Compute the modified loss of paper B's Theorem 4, for each ε. Other losses have none."""
    if not isinstance(loss, SimCLR):
        return {}
    terms = {}
    for number, value in enumerate(loss.modified(pairs, epsilons)):
        highest = loss.range[1] + math.log1p(2 * epsilons[number])
        terms[f"modified_{number}"] = Term.of(value, (0.0, highest))
    return terms
