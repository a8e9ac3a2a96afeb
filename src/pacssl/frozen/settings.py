"""What is asked of a hold-out certificate."""

from pydantic import Field, NonNegativeInt, PositiveInt

from pacssl.schema import Settings
from pacssl.settings.loss import LossSettings


class HoldoutSettings(Settings):
    loss: LossSettings
    delta: float = Field(gt=0, lt=1)
    batch_size: int = Field(ge=2)
    """m in SimCLR's loss. No term's mean depends on the batches that measure it."""
    seed: NonNegativeInt
    candidates: PositiveInt = 1
    """The encoders or settings that are compared on these images, and share δ."""
