"""Measure the prior's mean network, which has never seen the certificate split."""

from pacssl.stages.measuring import measure, meter_of, recorded
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Measurement


def run(job: Job) -> Measurement:
    bench = Workbench(job)
    network, prior = bench.load("prior")
    untrained = bench.outputs(network, network.initial, bench.dataset.test)
    before = meter_of(bench).measure(untrained, "untrained")["batch_loss"].estimate
    measured = measure(bench, "holdout", network, prior.mean)
    return recorded(bench, measured, {"untrained_test_loss": before})
