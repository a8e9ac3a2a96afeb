"""The two trainings of a run. The prior is given the prior split and nothing else."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import PriorRecipe, Recipe
from pacssl.data.store import Dataset, Split
from pacssl.losses.registry import loss_of
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.seeds import derive, stream
from pacssl.training.batch_norm import batch_statistics, freeze_statistics, learning_norms
from pacssl.training.loop import train
from pacssl.training.objectives import bernstein, classic
from pacssl.training.trainer import Trainer
from pacssl.training.variational import GaussianWeights, PointWeights
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

Fit = tuple[Gaussian, list[Record]]
"""The learnt distribution and its training curve."""

_STATISTICS_IMAGES = 2_000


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
        PointWeights(start, settings, network.shapes)
        if settings.kind == "deterministic"
        else GaussianWeights(start, settings, seed, network.shapes)
    )
    objective = classic(loss, settings.eta, len(split))
    steps = settings.epochs * (len(split) // recipe.batch_size)
    trainer = Trainer(network, weights, augmenter, loss, objective, settings, seed, steps)
    trainer.prior_labels = split.labels
    feeder, views, norms = Feeder(split, network.device), settings.views, learning_norms(network)
    if views.min_crop_area:
        trainer.augmenter = augmenter.varied(views.min_crop_area)
    if views.size:
        shrinking = augmenter.varied(views.min_crop_area, views.size)
        _refuse_fixed_size(network, shrinking, next(feeder.shuffled(2, seed)))
        trainer.early = round(views.share * steps), shrinking
    with batch_statistics(norms):
        curve = train(trainer, feeder, recipe.batch_size, checkpoint, "prior")
    prior = weights.result()
    if norms:
        network.weights.copy_(prior.mean)
        freeze_statistics(network, _as_certified(feeder, augmenter, recipe.batch_size, seed))
    return prior, curve


@torch.no_grad()
def _refuse_fixed_size(network: Network, shrinking: Augmenter, images: Tensor) -> None:
    views = shrinking(images, stream(network.device, 0, "views"))
    try:
        network(views)
    except Exception as error:  # a user's module may raise anything
        raise InputError(
            f"prior.views.size: the encoder {network.encoder.settings.name} cannot take views of "
            f"{views.shape[2]} × {views.shape[3]} pixels ({error}). Leave the key out, or use an "
            "encoder for any size, such as `compact`."
        ) from error


def _as_certified(feeder: Feeder, augmenter: Augmenter, size: int, seed: int) -> Iterator[Tensor]:
    """Batches of what certificates will read: views, and for the classifier, clean images."""
    seed = derive(seed, "statistics")
    generator, batches = stream(feeder.device, seed, "views"), feeder.shuffled(size, seed)
    for images in itertools.islice(batches, max(1, _STATISTICS_IMAGES // size)):
        yield torch.cat([augmenter(images, generator), augmenter.clean(images)])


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
    weights = GaussianWeights(prior, settings, seed, network.shapes)
    objective = (
        classic(loss, settings.eta, len(dataset.train))
        if settings.objective == "classic"
        else bernstein(loss, settings.eta, len(dataset.certificate))
    )
    feeder = Feeder(dataset.train, network.device)
    steps = settings.epochs * (len(feeder) // recipe.batch_size)
    trainer = Trainer(network, weights, augmenter, loss, objective, settings, seed, steps)
    trainer.prior_labels = dataset.prior.labels
    curve = train(trainer, feeder, recipe.batch_size, checkpoint, "posterior")
    return weights.result(), curve
