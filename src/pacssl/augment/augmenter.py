"""`Augmenter`, which makes random views of whole batches on the device that uses them.

The random choices follow torchvision's distributions. Every image has its own row of uniform
numbers: certificates need independent views, so nothing may be drawn once for a whole batch.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pacssl.augment.augmentation import Augmentation, AugmentSettings, build_custom_step
from pacssl.augment.independence import apply_custom_step, check_independent_views
from pacssl.augment.transforms import Blur, Rotation, grayscale, jitter, resized_crop
from pacssl.utils.errors import InputError

_CROP_ATTEMPTS = 10
_MAX_ASPECT = 4 / 3


class Augmenter:
    """Turns uint8 images (N, H, W, C) into normalised float32 views (N, C, H, W), channels-last.

    `mean` and `std` have one entry for each channel, for pixels in [0, 1]. A user's own step is
    checked before it makes its first view, so no stage can use one that would void a certificate.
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
        self.settings = settings
        self._custom_step = build_custom_step(settings)
        self._max_side: int | None = None
        self._checked_shapes: set[torch.Size] = set()
        self._steps: list[Augmentation] = []
        if settings.rotation:
            self._steps.append(Rotation(degrees=settings.rotation))
        if settings.blur_probability:
            self._steps.append(Blur(probability=settings.blur_probability))
        self._mean = torch.tensor(mean, dtype=torch.float32, device=device).view(-1, 1, 1)
        self._scale = 1 / torch.tensor(std, dtype=torch.float32, device=device).view(-1, 1, 1)

    def for_training(self, min_crop_area: float | None, max_side: int | None = None) -> "Augmenter":
        """Return a copy with another smallest crop, or whose views are shrunk to `max_side`."""
        changed = copy.copy(self)
        area = min_crop_area or self.settings.min_crop_area
        changed.settings = self.settings.model_copy(update={"min_crop_area": area})
        changed._max_side = max_side
        return changed

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Return one view of each image, independent of all the others."""
        self._check_images(images)
        count, height, width, _ = images.shape
        drawn = draw_parameters(self.settings, count, (height, width), images.device, generator)
        views = resized_crop(_as_floats(images), drawn.box, drawn.flip)
        if self._max_side and (scale := self._max_side / max(height, width)) < 1:
            size = [max(1, round(scale * length)) for length in (height, width)]
            views = interpolate(views, size, mode="bilinear", antialias=scale < 0.5)
        views = grayscale(jitter(views, drawn.jitter, drawn.order), drawn.grayscale)

        def random(*shape: int) -> Tensor:
            numbers = torch.rand(count, *shape, device=images.device, generator=generator)
            return numbers.clamp_(min=2**-24)  # never 0, so that a quantile function stays finite

        for step in self._steps:
            views = step.apply(views, random)
        if self._custom_step and (name := self.settings.name) and count:
            if (shape := views.shape[1:]) not in self._checked_shapes:
                check_independent_views(self._custom_step, name, shape)
                self._checked_shapes.add(shape)
            views = apply_custom_step(self._custom_step, name, views, random)
        return self._normalise(views)

    def clean(self, images: Tensor) -> Tensor:
        """Return the images without augmentation, but normalised like views."""
        self._check_images(images)
        return self._normalise(_as_floats(images).permute(0, 3, 1, 2))

    def _normalise(self, views: Tensor) -> Tensor:
        planes = views.sub_(self._mean).mul_(self._scale).unbind(dim=1)
        return torch.stack(planes, dim=3).permute(0, 3, 1, 2)  # faster than a change of format

    def _check_images(self, images: Tensor) -> None:
        channels = len(self._mean)
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] != channels:
            raise InputError(
                f"Images must be uint8 of shape (count, height, width, {channels}), "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )


def _as_floats(images: Tensor) -> Tensor:
    return images.float().mul_(1 / 255)


class ViewParameters(NamedTuple):
    """The random choices behind a batch of views, with a row for each image."""

    box: Tensor
    """(N, 4) top, left, height and width of the crop, in whole pixels."""
    flip: Tensor
    """(N,) whether to swap left and right."""
    jitter: Tensor
    """(N, 4) brightness, contrast and saturation factors, and hue turn; 1, 1, 1, 0 for none."""
    order: Tensor
    """(N, 4) the columns of `jitter`, in the order in which they act."""
    grayscale: Tensor
    """(N,) whether to remove the colour."""


def draw_parameters(
    settings: AugmentSettings,
    count: int,
    size: tuple[int, int],
    device: torch.device,
    generator: torch.Generator,
) -> ViewParameters:
    """Draw the choices for `count` images of this height and width."""
    widths = [2 * _CROP_ATTEMPTS + 2, 1, 5, 4, 1]  # how many uniform numbers each choice takes
    uniform = torch.rand(count, sum(widths), device=device, generator=generator)
    box, flip, colour, order, gray = uniform.split(widths, dim=1)
    return ViewParameters(
        box=_draw_box(settings, box, *size),
        flip=flip[:, 0] < settings.flip_probability,
        jitter=_draw_jitter(settings, colour),
        order=order.argsort(dim=1, stable=True),
        grayscale=gray[:, 0] < settings.grayscale_probability,
    )


def _draw_box(settings: AugmentSettings, uniform: Tensor, height: int, width: int) -> Tensor:
    """Return the first of ten random boxes that fits, or else the largest central one."""
    if not settings.crop:
        return torch.stack([torch.full_like(uniform[:, 0], x) for x in (0, 0, height, width)], 1)
    area, aspect, down, across = uniform.split([_CROP_ATTEMPTS, _CROP_ATTEMPTS, 1, 1], dim=1)
    area = _between(area, settings.min_crop_area * height * width, height * width)
    aspect = _between(aspect, -math.log(_MAX_ASPECT), math.log(_MAX_ASPECT)).exp()
    heights, widths = (area / aspect).sqrt().round(), (area * aspect).sqrt().round()
    fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
    any_fits, first = fits.max(dim=1, keepdim=True)

    def span(lengths: Tensor, place: Tensor, side: int, other_side: int) -> tuple[Tensor, Tensor]:
        central = min(side, round(other_side * _MAX_ASPECT))
        length = lengths.gather(1, first).where(any_fits, central)
        start = (place * (side - length + 1)).floor().where(any_fits, (side - central) // 2)
        return start, length

    top, box_height = span(heights, down, height, width)
    left, box_width = span(widths, across, width, height)
    return torch.cat([top, left, box_height, box_width], dim=1)


def _draw_jitter(settings: AugmentSettings, uniform: Tensor) -> Tensor:
    choice, *amounts, turn = uniform.unbind(dim=1)
    chosen = choice < settings.jitter_probability
    strengths = settings.brightness, settings.contrast, settings.saturation
    factors = [
        _between(amount, max(0, 1 - strength), 1 + strength).where(chosen, 1)
        for amount, strength in zip(amounts, strengths, strict=True)
    ]
    return torch.stack([*factors, _between(turn, -settings.hue, settings.hue).where(chosen, 0)], 1)


def _between(uniform: Tensor, low: float, high: float) -> Tensor:
    return uniform * (high - low) + low
