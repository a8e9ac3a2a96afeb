"""Measure the prior's mean network, which has never seen the certificate split."""

from pacssl.measure.measurement import measure_holdout
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import meter_of, pilot_in, recorded
from pacssl.stages.running import Output
from pacssl.store.contents import Measurement
from pacssl.store.records import Stored


def run(
    out: Output,
    data: Stored,
    prior: Stored,
    pilot: Stored,
    recipe: PriorRecipe,
    passes: int,
    test_passes: int,
) -> Measurement:
    job = EncoderRun(out, data, recipe)
    (network, weights), splits, quantities = job.load(prior, fixed=True), job.dataset, {}
    meter = meter_of(job)
    if not recipe.encoder.pretrained:
        fresh = job.new_network()
        untrained = meter.measure(job.outputs(fresh, fresh.initial, splits.test), "untrained")
        quantities["untrained_test_loss"] = untrained["batch_loss"].estimate
    measured, predictions = measure_holdout(
        recipe.loss,
        meter,
        pilot_in(pilot, job),
        job.outputs(network, weights.mean, splits.certificate),
        splits.certificate.images,
        passes,
        job.outputs(network, weights.mean, splits.test),
        test_passes,
    )
    if predictions:
        predictions.write(out.weights)
    return recorded(out, measured, quantities)
