"""Estimate σ, σ′ and ζ."""

from pacssl.measure.clustering import cluster
from pacssl.stages.measuring import one_draw
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Estimates


def run(job: Job) -> Estimates:
    bench, settings = Workbench(job), job.settings.sigma
    losses, train, test, generator = one_draw(bench, settings.images)
    quantities = cluster(settings, losses, train, test, generator)
    return Estimates(quantities=quantities, class_counts=losses.counts.tolist())
