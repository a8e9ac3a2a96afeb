"""Learn the prior on the prior split, or store a frozen encoder as it is."""

from pacssl.measure.own_loss import refuse_unsound
from pacssl.models.gaussian import Gaussian
from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Fitted
from pacssl.training.fitting import fit_prior


def run(job: Job) -> Fitted:
    bench = Workbench(job)
    if not bench.recipe.loss.built_in:
        refuse_unsound(bench.loss)
    network, split, frozen = bench.new_network(), bench.dataset.prior, bench.recipe.encoder.frozen
    prior, curve = (
        (Gaussian.around(network.initial, 1.0), [])
        if frozen
        else fit_prior(bench.recipe, network, bench.augmenter, split, bench.checkpoint)
    )
    return Fitted(
        weights=bench.save(network, prior),
        precision=network.precision,
        frozen=network.encoder.described(network.precision, bench.dataset.manifest.shape),
        curve=curve,
    )
