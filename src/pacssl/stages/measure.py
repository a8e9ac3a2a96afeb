"""Measure the average over the posterior, by Monte Carlo."""

import math
from dataclasses import replace

from pacssl.losses.pairs import Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.measure.accumulator import Term, Terms
from pacssl.measure.measurement import measure_predictor
from pacssl.settings.recipe import Recipe
from pacssl.stages.classifying import pilot_in, recorded
from pacssl.stages.encoding import EncoderRun, weights_in
from pacssl.stages.measuring import measure, meter_of
from pacssl.stages.running import Output
from pacssl.store.contents import Measurement
from pacssl.store.records import Stored


def run(
    out: Output,
    data: Stored,
    prior: Stored,
    pilot: Stored,
    posterior: Stored,
    recipe: Recipe,
    passes: int,
    test_passes: int,
    units_per_draw: int | None,
    epsilons: list[float],
) -> Measurement:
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
