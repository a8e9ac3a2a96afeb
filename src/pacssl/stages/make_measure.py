"""Measure the average over the posterior, by Monte Carlo."""

import math
from dataclasses import replace

from pacssl.losses.pairs import Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.measure.accumulator import Term, Terms
from pacssl.stages.measuring import measure, meter_of, recorded
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Measurement


def run(job: Job) -> Measurement:
    bench, epsilons = Workbench(job), job.settings.epsilons
    network, posterior = bench.load("posterior")

    def modified_losses(pairs: Pairs) -> Terms:
        """For paper B's Theorem 4."""
        values = bench.loss.modified(pairs, epsilons) if isinstance(bench.loss, SimCLR) else []
        return {
            f"modified_{i}": Term.of(
                value, (0.0, bench.loss.range[1] + math.log1p(2 * epsilons[i]))
            )
            for i, value in enumerate(values)
        }

    meter = replace(meter_of(bench), more_terms=modified_losses)
    measured = measure(bench, "certified", network, posterior, meter)
    kl = posterior.kl(bench.weights("prior").gaussian(network))
    return recorded(bench, measured.model_copy(update={"kl": kl}), {})
