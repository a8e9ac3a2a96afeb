"""The settings of fine-tuning, which are a config's `finetune` block. They need no PyTorch."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from pacssl.augment.augmentation import AugmentSettings
from pacssl.training.fit_settings import Optimizer, OptimizerSettings, Schedule, ShrunkViews
from pacssl.utils.schema import Repeats, int_range
from pacssl.utils.storage import Record

PRETRAINED_DEFAULTS: Record = {
    "epochs": 5,
    "batch_size": 16,
    "optimizer": "adamw",
    "schedule": "cosine",
    "learning_rate": 2e-5,
    "weight_decay": 0.0,
}
"""They replace the defaults below for a pretrained encoder, whose features large steps ruin."""


class FinetuneViews(ShrunkViews):
    """How a labelled image is varied in training. No change may alter an image's class."""

    min_crop_area: float = Field(default=0.8, gt=0, le=1)
    """The smallest share of the image that a crop keeps. With 1, nothing is cropped."""
    shift: float = Field(default=0.08, ge=0, le=0.5)
    """The view moves by at most this share of its height and of its width."""
    flip: bool = False
    """Swap left and right in half of the views."""
    rotation: float = Field(default=0, ge=0, le=180)
    """The view turns by at most this many degrees, either way."""
    jitter: float = Field(default=0, ge=0, le=1)
    """Brightness, contrast and saturation are multiplied by factors within this distance of 1."""
    erase: float = Field(default=0, ge=0, lt=1)
    """A box with this share of the height and of the width is painted over."""

    @property
    def augment(self) -> AugmentSettings:
        """The steps that self-supervised views have too, which are all but `shift` and `erase`."""
        return AugmentSettings(
            crop=self.min_crop_area < 1,
            min_crop_area=self.min_crop_area,
            flip_probability=0.5 * self.flip,
            rotation=self.rotation,
            jitter_probability=1,
            brightness=self.jitter,
            contrast=self.jitter,
            saturation=self.jitter,
            hue=0,
            grayscale_probability=0,
        )


class FinetuneSettings(OptimizerSettings):
    """A config's `finetune` block. The defaults suit an encoder that pacssl trains from scratch."""

    epochs: Repeats = 20
    batch_size: Annotated[int, int_range(2, 65_536)] = 128
    """The images in a batch, if there are so many."""
    optimizer: Optimizer = "muon"
    schedule: Schedule = "trapezoid"
    learning_rate: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat = 0.2
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each target that is spread evenly over all classes."""
    views: FinetuneViews = FinetuneViews()
    mirror_average: bool = False
    """The finished classifier averages the logits of an image and of its mirror image."""
