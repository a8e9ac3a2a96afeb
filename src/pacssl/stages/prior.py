"""Learn the prior on the prior split."""

from pacssl.measure.own_loss import refuse_unsound
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Fitted
from pacssl.training.stages import fit_prior


def run(job: Job) -> Fitted:
    bench = Workbench(job)
    if not bench.recipe.loss.built_in:
        refuse_unsound(bench.loss)
    network, split = bench.new_network(), bench.dataset.prior
    prior, curve = fit_prior(bench.recipe, network, bench.augmenter, split, bench.checkpoint)
    return Fitted(weights=bench.save(network, prior), precision=network.precision, curve=curve)
