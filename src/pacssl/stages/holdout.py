"""Measure the prior's mean network, which has never seen the certificate split."""

from collections.abc import Sequence

from pacssl.measure.measurement import measure_holdout
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.classifying import has_lost, pilot_in, recorded, save_predictions
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import fixed_outputs, meter_of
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
    rivals: Sequence[Stored] = (),
    unseen: bool = False,
) -> Measurement:
    """`unseen` is in the record so that a user's code is checked again if it is taken back."""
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
