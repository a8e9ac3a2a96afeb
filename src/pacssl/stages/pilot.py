"""Fix the pivot, the centres and the certified probes, from the prior and the prior split."""

from pacssl.measure.own_loss import refuse_unsound
from pacssl.measure.pilot import fit_pilot
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.classifying import save_pilot
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import fixed_outputs, meter_of
from pacssl.stages.running import Output
from pacssl.store.contents import Fitted
from pacssl.store.records import Stored


def run(
    out: Output, data: Stored, prior: Stored, recipe: PriorRecipe, repeats: list[int]
) -> Fitted:
    job = EncoderRun(out, data, recipe)
    if not recipe.loss.built_in:  # its code may have changed under kept weights
        refuse_unsound(job.loss)
    outputs = fixed_outputs(job, prior, *job.load(prior), job.dataset.prior)
    manifest = job.dataset.manifest
    certifying = manifest.units["certificate"]
    return save_pilot(out, fit_pilot(meter_of(job), outputs, manifest.classes, certifying, repeats))
