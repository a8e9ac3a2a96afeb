"""A recipe: all the settings that decide a run's weights. Those of later stages are not in it."""

from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from pacssl.augment.augmentation import AugmentSettings
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.training.finetune_settings import PRETRAINED_DEFAULTS, FinetuneSettings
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

    @property
    def trains_prior(self) -> bool:
        """Whether the prior takes any step of self-supervised training."""
        return not self.encoder.frozen and self.prior.kind != "random" and self.prior.epochs > 0

    @property
    def has_learnt_features(self) -> bool:
        """Whether the prior's mean is more than a network with random weights."""
        return self.trains_prior or self.encoder.brings_weights


class Recipe(PriorRecipe):
    """The settings that decide the prior, and then either the posterior or the fine-tuning."""

    posterior: PosteriorSettings = PosteriorSettings()
    finetune: FinetuneSettings | None = Field(default=None, exclude_if=lambda block: not block)
    """If set, the run has no posterior, and certifies one classifier."""

    @field_validator("finetune", mode="before")
    @classmethod
    def _fit_defaults_to_encoder(cls, given: Any, info: ValidationInfo) -> Any:
        encoder = info.data.get("encoder")
        if isinstance(given, dict) and encoder and encoder.brings_weights:
            return PRETRAINED_DEFAULTS | given
        return None if given is False else given


def loss_of(recipe: PriorRecipe) -> Loss:
    """Build a recipe's loss. This imports a custom loss, so the recipe must come from a config."""
    return build_loss(recipe.loss, recipe.encoder.dim, recipe.batch_size)
