"""Draw one network from the posterior, store it, and measure it."""

import torch

from pacssl.runtime.seeds import stream
from pacssl.stages.measuring import measure, recorded
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Measurement


def run(job: Job) -> Measurement:
    bench = Workbench(job)
    network, posterior = bench.load("posterior")
    prior = bench.weights("prior").gaussian(network)
    # On the CPU and by the seed alone, so that a rerun anywhere gives no second draw to pick from.
    draw, log_ratio = posterior.draw_once(
        prior, stream(torch.device("cpu"), bench.recipe.seed, "draw")
    )
    weights = draw.to(bench.device, torch.float32)
    measured = measure(bench, "drawn", network, weights)
    observed = measured.observed.model_copy(update={"log_ratio": log_ratio})
    quantities = {"kl": posterior.kl(prior), "log_ratio": log_ratio}
    measured = measured.model_copy(update={"observed": observed})
    return recorded(bench, measured, quantities, drawn=bench.save(network, weights))
