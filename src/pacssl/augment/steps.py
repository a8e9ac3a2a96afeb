"""The built-in steps that are off by default. They are written as a user's own would be."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pacssl.augment.augmentation import Augmentation, Random

_LEAST_SIGMA, _MOST_SIGMA = 0.1, 2.0  # SimCLR's, in pixels


class Rotation(Augmentation):
    """Turns about the centre, bilinearly, and leaves the corners black."""

    degrees: float

    def apply(self, views: Tensor, random: Random) -> Tensor:
        height, width = views.shape[2:]
        angle = (2 * random(1, 1) - 1) * math.radians(self.degrees)
        cos, sin = angle.cos(), angle.sin()
        across = torch.arange(width, device=views.device) - (width - 1) / 2
        down = torch.arange(height, device=views.device)[:, None] - (height - 1) / 2
        sources = (cos * across - sin * down) * 2 / width, (sin * across + cos * down) * 2 / height
        return functional.grid_sample(views, torch.stack(sources, dim=3), align_corners=False)


class Blur(Augmentation):
    """A Gaussian kernel about a tenth as wide as the shorter side, and at least 3 pixels."""

    probability: float

    def apply(self, views: Tensor, random: Random) -> Tensor:
        side = min(views.shape[2:])
        radius = min(max(1, side // 20), side - 1)
        coin, amount = random(2, 1, 1, 1).unbind(1)
        sigma = _LEAST_SIGMA + amount * (_MOST_SIGMA - _LEAST_SIGMA)
        offsets = torch.arange(-radius, radius + 1, device=views.device).view(-1, 1, 1, 1, 1)
        taps = (-0.5 * (offsets / sigma).square()).softmax(0)
        blurred = functional.pad(views, [radius] * 4, mode="reflect")
        for axis in 2, 3:
            padded, length = blurred, views.shape[axis]
            blurred = taps[0] * padded.narrow(axis, 0, length)
            for shift in range(1, len(taps)):
                blurred.addcmul_(taps[shift], padded.narrow(axis, shift, length))
        return blurred.clamp_(0, 1).where(coin < self.probability, views)
