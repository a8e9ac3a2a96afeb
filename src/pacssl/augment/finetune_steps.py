"""Two steps of augmentation that only fine-tuning uses. They are written as a user's would be."""

import torch
from torch import Tensor

from pacssl.augment.augmentation import Augmentation, Random


class Shift(Augmentation):
    """Moves by whole pixels, up to the share `most` of each side, and reflects at the edges."""

    most: float

    def apply(self, views: Tensor, random: Random) -> Tensor:
        for axis in 2, 3:
            side = views.shape[axis]
            reach = min(round(self.most * side), side - 1)
            offset = (random(1) * (2 * reach + 1)).long().clamp(max=2 * reach) - reach
            sources = (torch.arange(side, device=views.device) + offset).abs()
            sources = sources.minimum(2 * (side - 1) - sources)
            index = sources[:, None, :, None] if axis == 2 else sources[:, None, None, :]
            views = views.gather(axis, index.expand_as(views))
        return views


class Erasing(Augmentation):
    """Paints a box in the view's mean colour, as Cutout does (DeVries and Taylor, 2017).

    The box has the share `side` of the height and of the width, and may jut out over an edge.
    """

    side: float

    def apply(self, views: Tensor, random: Random) -> Tensor:
        rows, columns = (
            ((torch.arange(0.5, n, device=views.device) / n) - random(1)).abs() < self.side / 2
            for n in views.shape[2:]
        )
        box = rows[:, None, :, None] & columns[:, None, None, :]
        return views.mean((2, 3), keepdim=True).where(box, views)
