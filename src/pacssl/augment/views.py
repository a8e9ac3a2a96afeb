"""`Views`: the workflow's augmentation, as a function for a user's own training loop."""

from typing import Any

import torch
from torch import Tensor

from pacssl.augment.augmentation import AugmentSettings
from pacssl.augment.augmenter import Augmenter
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as


class Views:
    """Makes one random view of each image of a batch, independently of all the others.

    It takes the keys of a config's `augment` block, with the same defaults:

        views = pacssl.Views(min_crop_area=0.5, flip_probability=0)
        first, second = views(images), views(images)

    Images and views are floats in [0, 1], as (N, C, H, W) with 1 or 3 channels, on any device.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = validate_as(AugmentSettings, settings)
        self._augmenters: dict[tuple[torch.Size, torch.device], Augmenter] = {}

    def __call__(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return the views. Without a `generator`, they use PyTorch's global one."""
        kind = images.shape[1:], images.device
        if kind not in self._augmenters:  # only then, since reading the values makes a GPU wait
            _check_images(images)
            channels = images.shape[1]
            augmenter = Augmenter(self.settings, [0] * channels, [1] * channels, images.device)
            self._augmenters[kind] = augmenter
        views = self._augmenters[kind].augment(images.float().permute(0, 2, 3, 1), generator)
        return views.to(images.dtype).contiguous()


def _check_images(images: Tensor) -> None:
    if not (images.is_floating_point() and images.ndim == 4 and images.shape[1] in (1, 3)):
        raise InputError(
            "Views needs floats of shape (count, 1 or 3 channels, height, width), not "
            f"{images.dtype} of shape {tuple(images.shape)}."
        )
    if not ((images >= 0) & (images <= 1)).all():
        raise InputError("Views needs pixels from 0 to 1. Normalise them inside your module.")
