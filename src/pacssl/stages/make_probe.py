"""The papers' linear evaluation, with and without the head."""

from pacssl.measure.linear_evaluation import evaluate_linearly
from pacssl.stages.measuring import one_draw
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Estimates


def run(job: Job) -> Estimates:
    bench, settings = Workbench(job), job.settings.probe
    return Estimates(quantities=evaluate_linearly(settings, *one_draw(bench, settings.images)))
