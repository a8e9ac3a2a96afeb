"""Fix the pivot, the centres and the certified probes, from the prior and the prior split."""

from pacssl.measure.own_loss import refuse_unsound
from pacssl.measure.pilot import fit_pilot
from pacssl.measure.pilot_sizes import REPEATS
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import meter_of
from pacssl.stages.running import Output
from pacssl.store.contents import Fitted
from pacssl.store.records import Stored


def run(out: Output, data: Stored, prior: Stored, recipe: PriorRecipe) -> Fitted:
    job = EncoderRun(out, data, recipe)
    if not recipe.loss.built_in:  # its code may have changed under kept weights
        refuse_unsound(job.loss)
    outputs, manifest = job.outputs(*job.load(prior), job.dataset.prior), job.dataset.manifest
    pilot = fit_pilot(
        meter_of(job), outputs, manifest.classes, manifest.units["certificate"], REPEATS
    )
    return Fitted(weights=pilot.write(out.weights))
