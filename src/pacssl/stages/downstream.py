"""The stages that estimate what the papers report about downstream tasks."""

from pacssl.config.recipe import Recipe
from pacssl.evaluation.clustering import cluster
from pacssl.evaluation.evaluation_settings import ProbeSettings, SigmaSettings
from pacssl.evaluation.linear_evaluation import evaluate_linearly
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import has_collapsed, one_draw
from pacssl.stages.running import StageContext
from pacssl.store.contents import Estimates
from pacssl.store.records import StageRecord


def evaluate_probes(
    out: StageContext,
    data: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    probe: ProbeSettings,
) -> Estimates:
    """The papers' linear evaluation, with and without the head."""
    losses, train, test, generator = one_draw(
        EncoderRun(out, data, recipe), posterior, probe.images
    )
    quantities = evaluate_linearly(probe, losses, train, test, generator)
    return Estimates(quantities=quantities | {"collapsed": has_collapsed(train, generator)})


def estimate_sigma(
    out: StageContext,
    data: StageRecord,
    posterior: StageRecord,
    recipe: Recipe,
    sigma: SigmaSettings,
) -> Estimates:
    """Estimate σ, σ′ and ζ."""
    losses, train, test, generator = one_draw(
        EncoderRun(out, data, recipe), posterior, sigma.images
    )
    quantities = cluster(sigma, losses, train, test, generator)
    return Estimates(quantities=quantities, class_counts=losses.counts.tolist())
