"""Draw one network from the posterior, store it, and measure it."""

import torch

from pacssl.runtime.seeds import stream
from pacssl.settings.recipe import Recipe
from pacssl.stages.classifying import recorded
from pacssl.stages.encoding import EncoderRun, weights_in
from pacssl.stages.measuring import measure, meter_of
from pacssl.stages.running import Output
from pacssl.store.contents import Measurement
from pacssl.store.records import Stored


def run(
    out: Output,
    data: Stored,
    prior: Stored,
    pilot: Stored,
    posterior: Stored,
    recipe: Recipe,
    passes: int,
    test_passes: int,
) -> Measurement:
    job = EncoderRun(out, data, recipe)
    network, learnt = job.load(posterior)
    start = weights_in(prior).gaussian(network)
    # On the CPU and by the seed alone, so that a rerun anywhere gives no second draw to pick from.
    draw, log_ratio = learnt.draw_once(start, stream(torch.device("cpu"), recipe.seed, "draw"))
    weights = draw.to(job.device, torch.float32)
    measured = measure(job, "drawn", meter_of(job), pilot, network, weights, passes, test_passes)
    observed = measured.observed.model_copy(update={"log_ratio": log_ratio})
    quantities = {"kl": learnt.kl(start), "log_ratio": log_ratio}
    measured = measured.model_copy(update={"observed": observed})
    check_values = job.check_values(network, weights)
    return recorded(out, measured, quantities, check_values, drawn=job.save(network, weights))
