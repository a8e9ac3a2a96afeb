"""Make the pilot, from the prior and the prior split alone."""

import math

from pacssl.data.store import Split
from pacssl.measure.logistic import fit_logistic
from pacssl.measure.monte_carlo import Meter
from pacssl.measure.pilot import Pilot
from pacssl.measure.sampler import Sampler, class_means
from pacssl.measure.tally import centres_from
from pacssl.measure.terms import Downstream
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.seeds import stream
from pacssl.settings.recipe import PriorRecipe

_PROBE_IMAGES, _CENTRE_IMAGES, _LEAST_PAIRS = 100_000, 10_000, 2_000


def fit_pilot(recipe: PriorRecipe, prior: Sampler, split: Split, classes: list[str]) -> Pilot:
    device, downstream = prior.network.device, None
    sample = Feeder(split[: max(_CENTRE_IMAGES, recipe.batch_size)], device)
    if classes:
        generator, feeder = (
            stream(device, recipe.seed, "probe"),
            Feeder(split[:_PROBE_IMAGES], device),
        )
        # Each batch has its own draw, so the probes learn to bear the weights' noise.
        outputs = prior.embed_clean(feeder, generator)
        probes = [fit_logistic(features, feeder.labels, len(classes)) for features in outputs]
        centres = class_means(prior.embed_views(sample, generator), sample.labels, len(classes))
        downstream = Downstream(centres, *probes)
    meter = Meter(recipe.build_loss(), recipe.batch_size, recipe.seed, downstream)
    moments = meter.measure(prior, sample, math.ceil(_LEAST_PAIRS / len(sample)), "pilot")
    return Pilot(centres_from(moments), classes, downstream)
