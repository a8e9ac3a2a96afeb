"""Learn the posterior, starting from the prior."""

from pacssl.settings.recipe import Recipe
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.running import Output
from pacssl.store.contents import Fitted
from pacssl.store.records import Stored
from pacssl.training.fitting import fit_posterior


def run(out: Output, data: Stored, prior: Stored, recipe: Recipe) -> Fitted:
    job = EncoderRun(out, data, recipe)
    network, start = job.load(prior)
    posterior, curve = fit_posterior(
        recipe, network, job.augmenter, start, job.dataset, job.checkpoint
    )
    return Fitted(weights=job.save(network, posterior), precision=network.precision, curve=curve)
