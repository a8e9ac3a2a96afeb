"""Learn the posterior, starting from the prior."""

from pacssl.stages.workbench import Workbench
from pacssl.study.job import Job
from pacssl.study.records import Fitted
from pacssl.training.fitting import fit_posterior


def run(job: Job) -> Fitted:
    bench = Workbench(job)
    network, prior = bench.load("prior")
    posterior, curve = fit_posterior(
        bench.recipe, network, bench.augmenter, prior, bench.dataset, bench.checkpoint
    )
    return Fitted(weights=bench.save(network, posterior), precision=network.precision, curve=curve)
