"""A recipe: all the settings that decide a run's weights. Those of later stages are not in it."""

from typing import Annotated

from pacssl.augment.augmentation import AugmentSettings
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.training.fit_settings import PosteriorSettings, PriorSettings
from pacssl.utils.schema import Seed, Settings, int_range


class PriorRecipe(Settings):
    """The settings that decide the prior. Runs that agree in these share one prior."""

    seed: Seed = 0
    """Seed of initialisation, training and measurement."""
    batch_size: Annotated[int, int_range(2, 65_536)] = 250
    """Pairs of views in a batch, in training and in measurement."""
    loss: LossSettings = LossSettings(name="vicreg")
    augment: AugmentSettings = AugmentSettings()
    encoder: EncoderSettings = EncoderSettings()
    prior: PriorSettings = PriorSettings()


class Recipe(PriorRecipe):
    """The settings that decide both the prior and the posterior."""

    posterior: PosteriorSettings = PosteriorSettings()


def loss_of(recipe: PriorRecipe) -> Loss:
    """Build a recipe's loss. This imports a custom loss, so the recipe must come from a config."""
    return build_loss(recipe.loss, recipe.encoder.dim, recipe.batch_size)
