"""Learn the prior on the prior split."""

from pacssl.measure.own_loss import refuse_unsound
from pacssl.settings.recipe import PriorRecipe
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.running import Output
from pacssl.store.contents import Fitted
from pacssl.store.records import Stored
from pacssl.training.fitting import fit_prior


def run(out: Output, data: Stored, recipe: PriorRecipe, weights_checksum: str) -> Fitted:
    """`weights_checksum` stands for the file `encoder.weights` in the record."""
    job = EncoderRun(out, data, recipe)
    if not recipe.loss.built_in:
        refuse_unsound(job.loss)
    network = job.new_network()
    prior, curve = fit_prior(recipe, network, job.augmenter, job.dataset.prior, job.checkpoint)
    return Fitted(weights=job.save(network, prior), precision=network.precision, curve=curve)
