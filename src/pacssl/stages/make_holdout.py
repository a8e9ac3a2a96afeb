"""Measure the prior's mean network, which has never seen the certificate split."""

from pacssl.measure.measurement import measure_holdout
from pacssl.stages.measuring import meter_of, pilot_of, recorded
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Measurement


def run(job: Job) -> Measurement:
    bench = Workbench(job)
    (network, prior), data, quantities = bench.load("prior"), bench.dataset, {}
    meter, settings = meter_of(bench), job.settings
    if not bench.recipe.encoder.pretrained:
        fresh = bench.new_network()
        untrained = meter.measure(bench.outputs(fresh, fresh.initial, data.test), "untrained")
        quantities["untrained_test_loss"] = untrained["batch_loss"].estimate
    held_out, test = (bench.outputs(network, prior.mean, s) for s in (data.certificate, data.test))
    measured, predictions = measure_holdout(
        bench.recipe.loss,
        meter,
        pilot_of(bench),
        held_out,
        data.certificate.images,
        settings.passes,
        test,
        settings.test_passes,
    )
    if predictions:
        predictions.write(job.archive.new_weights)
    return recorded(bench, measured, quantities)
