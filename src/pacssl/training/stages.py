"""The two trainings of a run. The prior is given the prior split and nothing else."""

from pacssl.augment.augmenter import Augmenter
from pacssl.data.store import Dataset, Split
from pacssl.losses.registry import loss_of
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.seeds import derive
from pacssl.settings.recipe import PriorRecipe, Recipe
from pacssl.storage import Record
from pacssl.training.loop import train
from pacssl.training.objectives import bernstein, classic
from pacssl.training.trainer import Trainer
from pacssl.training.variational import GaussianWeights, PointWeights

Fit = tuple[Gaussian, list[Record]]
"""The learnt distribution and its training curve."""


def fit_prior(
    recipe: PriorRecipe,
    network: Network,
    augmenter: Augmenter,
    split: Split,
    checkpoint: Checkpoint,
) -> Fit:
    settings, seed, loss = recipe.prior, derive(recipe.seed, "prior"), loss_of(recipe)
    start = Gaussian.around(network.initial, settings.sigma)
    if settings.kind == "random" or not settings.epochs:
        return start, []
    weights = (
        PointWeights(start, settings)
        if settings.kind == "deterministic"
        else GaussianWeights(start, settings, seed)
    )
    objective = classic(loss, settings.eta, len(split))
    steps = settings.epochs * (len(split) // recipe.batch_size)
    trainer = Trainer(network, weights, augmenter, loss, objective, settings, seed, steps)
    curve = train(trainer, Feeder(split, network.device), recipe.batch_size, checkpoint, "prior")
    return weights.result(), curve


def fit_posterior(
    recipe: Recipe,
    network: Network,
    augmenter: Augmenter,
    prior: Gaussian,
    dataset: Dataset,
    checkpoint: Checkpoint,
) -> Fit:
    """Train on the prior and certificate splits together, as both papers do."""
    settings, seed, loss = recipe.posterior, derive(recipe.seed, "posterior"), loss_of(recipe)
    if not settings.epochs:
        return prior, []
    weights = GaussianWeights(prior, settings, seed)
    objective = (
        classic(loss, settings.eta, len(dataset.train))
        if settings.objective == "classic"
        else bernstein(loss, settings.eta, len(dataset.certificate))
    )
    feeder = Feeder(dataset.train, network.device)
    steps = settings.epochs * (len(feeder) // recipe.batch_size)
    trainer = Trainer(network, weights, augmenter, loss, objective, settings, seed, steps)
    curve = train(trainer, feeder, recipe.batch_size, checkpoint, "posterior")
    return weights.result(), curve
