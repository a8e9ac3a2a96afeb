"""The stages that measure a run's predictors for their certificates."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from pacssl.config.recipe import PriorRecipe, Recipe
from pacssl.evaluation.accumulator import Term, Terms
from pacssl.evaluation.own_loss import refuse_unsound
from pacssl.evaluation.pilot import fit_pilot
from pacssl.evaluation.predictors import measure_holdout, measure_predictor
from pacssl.losses.pairs import Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.runtime.reproducibility import stream
from pacssl.stages.classifying import has_lost, pilot_in, recorded, save_pilot, save_predictions
from pacssl.stages.encoding import EncoderRun, weights_in
from pacssl.stages.measuring import fixed_outputs, measure, meter_of
from pacssl.stages.running import StageContext
from pacssl.store.contents import Fitted, MeasurementRecord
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
    if not recipe.loss.built_in:  # its code may have changed under kept weights
        refuse_unsound(job.loss)
    outputs = fixed_outputs(job, prior, *job.load(prior), job.dataset.prior)
    manifest = job.dataset.manifest
    certifying = manifest.units["certificate"]
    return save_pilot(out, fit_pilot(meter_of(job), outputs, manifest.classes, certifying, repeats))


def measure_prior_mean(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    pilot: StageRecord,
    recipe: PriorRecipe,
    passes: int,
    test_passes: int,
    rivals: Sequence[StageRecord] = (),
    unseen: bool = False,
) -> MeasurementRecord:
    """Measure the prior's mean network, which has never seen the certificate split.

    `unseen` is in the record so that a user's code is checked again if it is taken back.
    """
    if has_lost(pilot, rivals):
        return recorded(out, None, {})
    job, fitted = EncoderRun(out, data, recipe), pilot_in(pilot)
    (network, weights), splits, quantities = job.load(prior, fixed=True), job.dataset, {}
    meter, check_values = meter_of(job), job.check_values(network, weights.mean)
    if not recipe.encoder.pretrained and splits.manifest.units["test"] >= 2:
        fresh = job.new_network()
        untrained = meter.measure(job.outputs(fresh, fresh.initial, splits.test), "untrained")
        quantities["untrained_test_loss"] = untrained["batch_loss"].estimate
    held_out, test = (
        fixed_outputs(job, prior, network, weights.mean, split)
        for split in (splits.certificate, splits.test)
    )
    measured, predictions = measure_holdout(
        recipe.loss, meter, fitted, held_out, passes, test, test_passes
    )
    if not predictions:
        return recorded(out, measured, quantities, check_values)
    scores = save_predictions(out, data, splits, fitted, predictions)
    return recorded(out, measured, quantities, check_values, scores=scores)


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
    network, learnt = job.load(posterior)
    start = weights_in(prior).gaussian(network)
    # On the CPU and by the seed alone, so that a rerun anywhere gives no second draw to pick from.
    draw, log_ratio = learnt.draw_once(start, stream(torch.device("cpu"), recipe.seed, "draw"))
    weights = draw.to(job.device, torch.float32)
    measured = measure(job, "drawn", meter_of(job), pilot, network, weights, passes, test_passes)
    observed = measured.observed.model_copy(update={"log_ratio": log_ratio})
    quantities = {"kl": learnt.kl(start), "log_ratio": log_ratio}
    measured = measured.model_copy(update={"observed": observed})
    check_values = job.check_values(network, weights)
    return recorded(out, measured, quantities, check_values, drawn=job.save(network, weights))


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
    """Measure the average over the posterior, by Monte Carlo."""
    job = EncoderRun(out, data, recipe)
    network, learnt = job.load(posterior)

    def modified_losses(pairs: Pairs) -> Terms:
        """For paper B's Theorem 4."""
        values = job.loss.modified(pairs, epsilons) if isinstance(job.loss, SimCLR) else []
        return {
            f"modified_{i}": Term.of(value, (0.0, job.loss.range[1] + math.log1p(2 * epsilons[i])))
            for i, value in enumerate(values)
        }

    meter = replace(meter_of(job), more_terms=modified_losses)
    measured = measure(job, "certified", meter, pilot, network, learnt, passes, test_passes)
    kl = learnt.kl(weights_in(prior).gaussian(network))
    check_values = job.check_values(network, learnt.mean)
    record = recorded(out, measured.model_copy(update={"kl": kl}), {}, check_values)
    if not units_per_draw:
        return record
    # The papers' bounds need the loss's own batches. Ours take any, and gain from the many draws.
    held_out = job.outputs(network, learnt, job.dataset.certificate)
    meter = replace(meter_of(job), batch_size=units_per_draw)
    often = measure_predictor("certified", recipe.loss, meter, pilot_in(pilot), held_out, passes)
    often = often.model_copy(update={"kl": kl, "tested": measured.tested})
    return record.model_copy(update={"many_draws": often})
