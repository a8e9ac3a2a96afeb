"""Random views of whole batches, made on the device that trains on them."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pacssl.augment.augment_settings import AugmentSettings
from pacssl.augment.augmentation import Augmentation, own_augmentation
from pacssl.augment.colour import grayscale, jitter
from pacssl.augment.geometry import resized_crop
from pacssl.augment.independence import applied, refuse_dependence
from pacssl.augment.parameters import draw_parameters
from pacssl.augment.steps import Blur, Rotation
from pacssl.utils.errors import InputError


class Augmenter:
    """Turns uint8 (N, H, W, C) images into normalised float32 (N, C, H, W), channels-last.

    `mean` and `std` have one entry a channel, for pixels in [0, 1]. A user's own step is put on
    trial before it makes its first view, so no stage can use one that fails.
    """

    def __init__(
        self,
        settings: AugmentSettings,
        mean: Sequence[float],
        std: Sequence[float],
        device: torch.device,
    ) -> None:
        if len(mean) not in (1, 3) or len(std) != len(mean) or not all(s > 0 for s in std):
            raise InputError(
                f"Cannot normalise with mean {list(mean)} and standard deviation {list(std)}: "
                "images need 1 or 3 channels, and none may be constant."
            )
        self.settings, self._own = settings, own_augmentation(settings)
        self._side: int | None = None
        self._tried: set[torch.Size] = set()
        self._steps: list[Augmentation] = []
        if settings.rotation:
            self._steps.append(Rotation(degrees=settings.rotation))
        if settings.blur_probability:
            self._steps.append(Blur(probability=settings.blur_probability))
        self._mean = torch.tensor(mean, dtype=torch.float32, device=device).view(-1, 1, 1)
        self._scale = 1 / torch.tensor(std, dtype=torch.float32, device=device).view(-1, 1, 1)

    def for_training(self, min_crop_area: float | None, side: int | None = None) -> "Augmenter":
        """For training alone: with other crops, and views shrunk to at most `side`, if given."""
        other = copy.copy(self)
        area = min_crop_area or self.settings.min_crop_area
        other.settings, other._side = self.settings.model_copy(update={"min_crop_area": area}), side
        return other

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """One view of each image, independent of all the others."""
        self._check(images)
        count, height, width, _ = images.shape
        drawn = draw_parameters(self.settings, count, (height, width), images.device, generator)
        views = resized_crop(_unit_range(images), drawn.box, drawn.flip)
        if self._side and (scale := self._side / max(height, width)) < 1:
            size = [max(1, round(scale * length)) for length in (height, width)]
            views = interpolate(views, size, mode="bilinear", antialias=scale < 0.5)
        views = grayscale(jitter(views, drawn.jitter, drawn.order), drawn.grayscale)

        def random(*shape: int) -> Tensor:
            numbers = torch.rand(count, *shape, device=images.device, generator=generator)
            return numbers.clamp_(min=2**-24)  # never 0, so that a quantile function stays finite

        for step in self._steps:
            views = step.apply(views, random)
        if self._own and (name := self.settings.name) and count:
            if (shape := views.shape[1:]) not in self._tried:
                refuse_dependence(self._own, name, shape)
                self._tried.add(shape)
            views = applied(self._own, name, views, random)
        return self._normalise(views)

    def clean(self, images: Tensor) -> Tensor:
        """The images themselves, only normalised."""
        self._check(images)
        return self._normalise(_unit_range(images).permute(0, 3, 1, 2))

    def _normalise(self, views: Tensor) -> Tensor:
        planes = views.sub_(self._mean).mul_(self._scale).unbind(dim=1)
        return torch.stack(planes, dim=3).permute(0, 3, 1, 2)  # faster than a change of format

    def _check(self, images: Tensor) -> None:
        channels = len(self._mean)
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] != channels:
            raise InputError(
                f"Images must be uint8 of shape (count, height, width, {channels}), "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )


def _unit_range(images: Tensor) -> Tensor:
    return images.float().mul_(1 / 255)
