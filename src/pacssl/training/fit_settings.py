"""The hyperparameters of training, and the learning-rate schedule. They need no PyTorch."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from pacssl.training import objectives
from pacssl.utils.plugins import normalise_function_path
from pacssl.utils.schema import Epochs, Settings, int_range

Optimizer = Literal["adamw", "sgd", "muon"]
Schedule = Literal["cosine", "trapezoid", "constant"]


class OptimizerSettings(Settings):
    """The hyperparameters of every training."""

    epochs: Epochs
    """Passes over the training images."""
    learning_rate: PositiveFloat
    """Peak learning rate."""
    optimizer: Optimizer = "adamw"
    """AdamW (paper A), SGD with momentum (paper B), or Muon for matrices and AdamW for the rest."""
    schedule: Schedule = "cosine"
    """How the learning rate changes. All but `constant` warm up over a twentieth of the steps.

    `trapezoid` is then flat until a third of the steps are done, and falls linearly from there.
    """
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """The momentum of SGD and Muon, and β₁ of AdamW."""
    weight_decay: NonNegativeFloat = 0.0
    """Weight decay of the means. The deviations have none."""

    def learning_rate_at(self, step: int, steps: int) -> float:
        """Return the learning rate of a step, counted from 0, in a training of `steps` steps."""
        if self.schedule == "constant":
            return self.learning_rate
        warmed_up = self.learning_rate * min(1.0, 20 * (step + 1) / steps)
        if self.schedule == "trapezoid":
            return warmed_up * min(1.0, 1.5 * (1 - step / steps))
        return warmed_up * (1 + math.cos(math.pi * step / steps)) / 2


class FitSettings(OptimizerSettings):
    """The hyperparameters that `train` reads."""

    eta: NonNegativeFloat = 1.0
    """Weight η of the KL divergence in the objective."""
    normalise_loss: bool = Field(default=True, exclude_if=bool)  # so that stored keys stay valid
    """Whether the objective takes the loss mapped from its range to [0, 1], or as it is."""


class ShrunkViews(Settings):
    """Whether the first steps of a training take smaller views."""

    size: Annotated[int, int_range(4, 65_536)] | None = None
    """Views whose longer side exceeds this are shrunk to it, which makes a step cheaper."""
    share: float = Field(default=0.85, gt=0, le=1)
    """The share of the steps that use shrunk views. The last steps adapt to the full size."""


class TrainingViews(ShrunkViews):
    """How the views that train the prior differ from the certified ones, which `augment` sets."""

    min_crop_area: float | None = Field(default=None, gt=0, le=1)
    """Replaces `augment.min_crop_area` in all of the prior's steps."""


class PriorSettings(FitSettings):
    """A config's `prior` block."""

    epochs: Epochs = 10
    learning_rate: PositiveFloat = 1e-3
    eta: NonNegativeFloat = 1e-6
    kind: Literal["probabilistic", "deterministic", "random"] = "probabilistic"
    """Learn means and deviations, learn the means without noise, or learn nothing."""
    sigma: float = Field(default=0.01, ge=1e-5, le=10)
    """Initial standard deviation σ₀ of every weight."""
    views: TrainingViews = TrainingViews()


class PosteriorSettings(FitSettings):
    """A config's `posterior` block."""

    epochs: Epochs = 1
    learning_rate: PositiveFloat = 1e-4
    objective: str = "classic"
    """What to minimise: a function of `pacssl.training.objectives`, or a user's as `file:name`."""

    @field_validator("objective")
    @classmethod
    def _check_objective(cls, name: str) -> str:
        """This never imports a user's function, since stored records are validated too."""
        if ":" in name:
            return normalise_function_path(name)
        if name not in objectives.__all__:
            built_in = ", ".join(objectives.__all__)
            raise ValueError(f"use one of {built_in}, or `file:name` for your own, not {name!r}")
        return name
