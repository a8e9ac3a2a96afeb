"""The two stages that train: the prior on the prior split alone, and then the posterior."""

from collections.abc import Callable

import torch
from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import PriorRecipe, Recipe, loss_of
from pacssl.data.store import Dataset, Split
from pacssl.evaluation.terms import check_custom_loss
from pacssl.models.encoder import Encoder
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.reproducibility import Checkpoint, derive_seed, stream
from pacssl.runtime.tensors import to_device
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.running import StageContext
from pacssl.store.contents import Fitted
from pacssl.store.live_curve import live_curve_writer
from pacssl.store.records import StageRecord
from pacssl.training import objectives
from pacssl.training.curves import Curve
from pacssl.training.fit_settings import ShrunkViews
from pacssl.training.trainer import train
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_object


def train_prior(
    out: StageContext, data: StageRecord, recipe: PriorRecipe, weights_checksum: str
) -> Fitted:
    """Learn the prior on the prior split, and store it.

    `weights_checksum` is that of the file `encoder.weights`. It is a parameter so that the record
    holds it, and a changed file makes the prior stale.
    """
    job = EncoderRun(out, data, recipe)
    if not recipe.loss.built_in:
        check_custom_loss(job.loss)
    prior = job.untrained_prior()
    with live_curve_writer(out.record) as show:
        split = job.dataset.prior_training
        curve = fit_prior(recipe, prior, job.augmenter, split, job.checkpoint, show)
    return Fitted(weights=job.save(prior), precision=prior.network.precision, curve=curve)


def train_posterior(
    out: StageContext, data: StageRecord, prior: StageRecord, recipe: Recipe
) -> Fitted:
    """Learn the posterior, starting from the prior, and store it."""
    job = EncoderRun(out, data, recipe)
    posterior = job.load_gaussian(prior)
    posterior.reset_prior()
    with live_curve_writer(out.record) as show:
        curve = fit_posterior(recipe, posterior, job.augmenter, job.dataset, job.checkpoint, show)
    return Fitted(weights=job.save(posterior), precision=posterior.network.precision, curve=curve)


def fit_prior(
    recipe: PriorRecipe,
    prior: GaussianModule[Encoder],
    augmenter: Augmenter,
    split: Split,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[Curve], None] | None = None,
    n: int | None = None,
) -> Curve:
    """Train a prior in place as the recipe says, and return its curve.

    It is given only the prior split, with any unlabelled images that may train, since a prior must
    not depend on certified images. If `split` is just a part of those, `n` is their number.
    """
    settings, encoder = recipe.prior, prior.network
    if settings.kind == "random" or not settings.epochs:
        return []
    area = settings.views.min_crop_area
    views = augmenter.for_training(area) if area else augmenter

    def certified_inputs(images: Tensor, generator: torch.Generator) -> Tensor:
        """What certificates will be measured on: views, and for the classifier, clean images."""
        return torch.cat([augmenter(images, generator), augmenter.clean(images)])

    return train(
        prior,
        split.images,
        views,
        loss_of(recipe),
        objectives.classic,
        settings,
        seed=derive_seed(recipe.seed, "prior"),
        n=n,
        deterministic=settings.kind == "deterministic",
        early_views=shrunk_views("prior", settings.views, views, encoder, split),
        # A pretrained encoder keeps the BatchNorm statistics that it came with.
        batch_norm_views=None if encoder.settings.pretrained else certified_inputs,
        labels=split.labels,
        checkpoint=checkpoint,
        on_epoch=on_epoch,
        name="prior",
    )


def fit_posterior(
    recipe: Recipe,
    posterior: GaussianModule[Encoder],
    augmenter: Augmenter,
    dataset: Dataset,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[Curve], None] | None = None,
    part: Split | None = None,
) -> Curve:
    """Train a posterior in place as the recipe says, and return its curve.

    It trains on the prior's images and the certificate split together, as both papers do. Given
    a first `part` of the prior's images, it trains on that alone, with the same objective.
    """
    settings = recipe.posterior
    if not settings.epochs:
        return []
    name = settings.objective
    # A part serves to choose the prior, which must not depend on the sizes of certifying groups.
    certifying = dataset.manifest.units["certificate"] if part else len(dataset.certificate)
    return train(
        posterior,
        (part or dataset.posterior_training).images,
        augmenter,
        loss_of(recipe),
        import_object(name) if ":" in name else getattr(objectives, name),
        settings,
        seed=derive_seed(recipe.seed, "posterior"),
        n=len(dataset.prior_training) + certifying if part else None,
        n_bound=certifying,
        labels=(part or dataset.prior_training).labels,  # the curve must show no certified label
        checkpoint=checkpoint,
        on_epoch=on_epoch,
        name="posterior",
    )


@torch.no_grad()
def shrunk_views(
    stage: str, settings: ShrunkViews, augmenter: Augmenter, encoder: Encoder, split: Split
) -> tuple[float, Augmenter] | None:
    """Return the `early_views` that a stage's settings ask for, if the encoder can take them."""
    if not settings.size:
        return None
    shrinking = augmenter.for_training(None, settings.size)
    images = to_device(split.images[:2], encoder.device)
    views = shrinking(images, stream(encoder.device, 0, "views"))
    try:
        encoder(views)
    except Exception as error:  # a user's module may raise anything
        raise InputError(
            f"{stage}.views.size: the encoder {encoder.settings.name} cannot take views of "
            f"{views.shape[2]} × {views.shape[3]} pixels ({error}). Leave the key out, or use an "
            "encoder for any size, such as `compact`."
        ) from error
    return settings.share, shrinking
