"""The stages that train the prior and the posterior."""

from pacssl.config.recipe import PriorRecipe, Recipe
from pacssl.evaluation.own_loss import refuse_unsound
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.running import StageContext
from pacssl.store.contents import Fitted
from pacssl.store.records import StageRecord
from pacssl.training.fitting import fit_posterior, fit_prior


def train_prior(
    out: StageContext, data: StageRecord, recipe: PriorRecipe, weights_checksum: str
) -> Fitted:
    """Learn the prior on the prior split.

    `weights_checksum` stands for the file `encoder.weights` in the record.
    """
    job = EncoderRun(out, data, recipe)
    if not recipe.loss.built_in:
        refuse_unsound(job.loss)
    network = job.new_network()
    prior, curve = fit_prior(recipe, network, job.augmenter, job.dataset.prior, job.checkpoint)
    return Fitted(weights=job.save(network, prior), precision=network.precision, curve=curve)


def train_posterior(
    out: StageContext, data: StageRecord, prior: StageRecord, recipe: Recipe
) -> Fitted:
    """Learn the posterior, starting from the prior."""
    job = EncoderRun(out, data, recipe)
    network, start = job.load(prior)
    posterior, curve = fit_posterior(
        recipe, network, job.augmenter, start, job.dataset, job.checkpoint
    )
    return Fitted(weights=job.save(network, posterior), precision=network.precision, curve=curve)
