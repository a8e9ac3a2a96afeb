"""Fix the pivot, the centres and the certified probes, from the prior and the prior split."""

from pacssl.measure.own_loss import refuse_unsound
from pacssl.measure.pilot import fit_pilot
from pacssl.measure.pilot_sizes import REPEATS
from pacssl.stages.measuring import meter_of
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Fitted


def run(job: Job) -> Fitted:
    bench = Workbench(job)
    if not bench.recipe.loss.built_in:  # its code may have changed under kept weights
        refuse_unsound(bench.loss)
    outputs, manifest = (
        bench.outputs(*bench.load("prior"), bench.dataset.prior),
        bench.dataset.manifest,
    )
    pilot = fit_pilot(
        meter_of(bench), outputs, manifest.classes, manifest.units["certificate"], REPEATS
    )
    return Fitted(weights=pilot.write(job.archive.new_weights))
