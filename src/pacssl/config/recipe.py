"""Everything that decides a run's weights. Settings of later stages live elsewhere."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from pacssl.augment.augment_settings import AugmentSettings
from pacssl.losses.loss_settings import LossSettings
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.schema import Epochs, Seed, Settings, int_range


class FitSettings(Settings):
    epochs: Epochs
    """Passes over the stage's training images."""
    learning_rate: PositiveFloat
    """Peak learning rate."""
    eta: NonNegativeFloat
    """Weight η of the KL divergence in the objective."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """AdamW (paper A), SGD with momentum (paper B), or Muon for matrices and AdamW for the rest."""
    schedule: Literal["cosine", "trapezoid", "constant"] = "cosine"
    """The first two warm up over a twentieth of the steps. `trapezoid` is flat until a third."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's and Muon's momentum, and AdamW's β₁."""
    weight_decay: NonNegativeFloat = 0.0
    """Applies to the means only."""


class TrainingViews(Settings):
    """How the prior's views differ from the certified ones, which `augment` describes."""

    min_crop_area: float | None = Field(default=None, gt=0, le=1)
    """Replaces that of `augment`, for all of the prior's steps."""
    size: Annotated[int, int_range(4, 65_536)] | None = None
    """Views with a longer side than this are shrunk to it, which makes a step cheaper."""
    share: float = Field(default=0.85, gt=0, le=1)
    """Of the steps that take shrunk views. The last ones get used to the full size."""


class PriorSettings(FitSettings):
    epochs: Epochs = 10
    learning_rate: PositiveFloat = 1e-3
    eta: NonNegativeFloat = 1e-6
    kind: Literal["probabilistic", "deterministic", "random"] = "probabilistic"
    """Learn means and deviations, learn the means without noise, or learn nothing."""
    sigma: float = Field(default=0.01, ge=1e-5, le=10)
    """Initial deviation σ₀ of every weight."""
    views: TrainingViews = TrainingViews()


class PosteriorSettings(FitSettings):
    epochs: Epochs = 1
    learning_rate: PositiveFloat = 1e-4
    eta: NonNegativeFloat = 1.0
    objective: Literal["classic", "bernstein"] = "classic"
    """The papers' f_classic, or the leading terms of the certified bound."""


class PriorRecipe(Settings):
    seed: Seed = 0
    """Seed of initialisation, training and measurement."""
    batch_size: Annotated[int, int_range(2, 65_536)] = 250
    """Pairs in a batch, in training and in measurement."""
    loss: LossSettings = LossSettings(name="vicreg")
    augment: AugmentSettings = AugmentSettings()
    encoder: EncoderSettings = EncoderSettings()
    prior: PriorSettings = PriorSettings()


class Recipe(PriorRecipe):
    posterior: PosteriorSettings = PosteriorSettings()
