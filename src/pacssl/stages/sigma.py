"""Estimate σ, σ′ and ζ."""

from pacssl.measure.clustering import cluster
from pacssl.settings.evaluation import SigmaSettings
from pacssl.settings.recipe import Recipe
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import one_draw
from pacssl.stages.running import Output
from pacssl.store.contents import Estimates
from pacssl.store.records import Stored


def run(
    out: Output, data: Stored, posterior: Stored, recipe: Recipe, sigma: SigmaSettings
) -> Estimates:
    losses, train, test, generator = one_draw(
        EncoderRun(out, data, recipe), posterior, sigma.images
    )
    quantities = cluster(sigma, losses, train, test, generator)
    return Estimates(quantities=quantities, class_counts=losses.counts.tolist())
