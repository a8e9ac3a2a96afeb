"""The random choices behind each view, with torchvision's distributions.

Every image has its own row of uniform numbers. Certificates need independent pairs, so nothing
may be drawn once for a whole batch.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pacssl.augment.augment_settings import AugmentSettings

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
CROP_TRIES = 10
MAX_ASPECT = 4 / 3


class Parameters(NamedTuple):
    """One row an image."""

    box: Tensor
    """(N, 4) top, left, height and width of the crop, in whole pixels."""
    flip: Tensor
    """(N,) bool."""
    jitter: Tensor
    """(N, 4) brightness, contrast and saturation factors, and hue turn; 1, 1, 1, 0 for none."""
    order: Tensor
    """(N, 4) the columns of `jitter`, in the order in which they act."""
    grayscale: Tensor
    """(N,) bool."""


def draw_parameters(
    settings: AugmentSettings,
    count: int,
    size: tuple[int, int],
    device: torch.device,
    generator: torch.Generator,
) -> Parameters:
    widths = [2 * CROP_TRIES + 2, 1, 5, 4, 1]
    uniform = torch.rand(count, sum(widths), device=device, generator=generator)
    box, flip, jitter, order, grayscale = uniform.split(widths, dim=1)
    return Parameters(
        box=_box(settings, box, *size),
        flip=flip[:, 0] < settings.flip_probability,
        jitter=_jitter(settings, jitter),
        order=order.argsort(dim=1, stable=True),
        grayscale=grayscale[:, 0] < settings.grayscale_probability,
    )


def _box(settings: AugmentSettings, uniform: Tensor, height: int, width: int) -> Tensor:
    """The first of ten random boxes that fits, or else the largest central one."""
    if not settings.crop:
        return torch.stack([torch.full_like(uniform[:, 0], x) for x in (0, 0, height, width)], 1)
    area, aspect, down, across = uniform.split([CROP_TRIES, CROP_TRIES, 1, 1], dim=1)
    area = _between(area, settings.min_crop_area * height * width, height * width)
    aspect = _between(aspect, -math.log(MAX_ASPECT), math.log(MAX_ASPECT)).exp()
    heights, widths = (area / aspect).sqrt().round(), (area * aspect).sqrt().round()
    fits = (heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)
    found, first = fits.max(dim=1, keepdim=True)

    def span(lengths: Tensor, place: Tensor, side: int, other_side: int) -> tuple[Tensor, Tensor]:
        central = min(side, round(other_side * MAX_ASPECT))
        length = lengths.gather(1, first).where(found, central)
        start = (place * (side - length + 1)).floor().where(found, (side - central) // 2)
        return start, length

    top, box_height = span(heights, down, height, width)
    left, box_width = span(widths, across, width, height)
    return torch.cat([top, left, box_height, box_width], dim=1)


def _jitter(settings: AugmentSettings, uniform: Tensor) -> Tensor:
    coin, *amounts, turn = uniform.unbind(dim=1)
    chosen = coin < settings.jitter_probability
    strengths = settings.brightness, settings.contrast, settings.saturation
    factors = [
        _between(amount, max(0, 1 - strength), 1 + strength).where(chosen, 1)
        for amount, strength in zip(amounts, strengths, strict=True)
    ]
    return torch.stack([*factors, _between(turn, -settings.hue, settings.hue).where(chosen, 0)], 1)


def _between(uniform: Tensor, low: float, high: float) -> Tensor:
    return uniform * (high - low) + low
