"""The papers' linear evaluation, with and without the head."""

from pacssl.measure.linear_evaluation import evaluate_linearly
from pacssl.settings.evaluation import ProbeSettings
from pacssl.settings.recipe import Recipe
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.measuring import has_collapsed, one_draw
from pacssl.stages.running import Output
from pacssl.store.contents import Estimates
from pacssl.store.records import Stored


def run(
    out: Output, data: Stored, posterior: Stored, recipe: Recipe, probe: ProbeSettings
) -> Estimates:
    losses, train, test, generator = one_draw(
        EncoderRun(out, data, recipe), posterior, probe.images
    )
    quantities = evaluate_linearly(probe, losses, train, test, generator)
    return Estimates(quantities=quantities | {"collapsed": has_collapsed(train, generator)})
