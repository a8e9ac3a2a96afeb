"""Crop, resize and flip as two matrix products an image."""

import torch
from torch import Tensor


def resized_crop(images: Tensor, box: Tensor, flip: Tensor) -> Tensor:
    """Stretch each box of float (N, H, W, C) images to the full size; returns (N, C, H, W).

    A box is never larger than its image, so bilinear weights need no antialiasing.
    """
    count, height, width, channels = images.shape
    top, left, box_height, box_width = box.split(1, dim=1)
    rows = _sources(top, box_height, height)
    columns = _sources(left, box_width, width)
    columns = columns.flip(1).where(flip[:, None], columns)
    # Each product consumes the first axis and appends a new one: HWC → WCH → CHW, with no copy.
    images = images.reshape(count, height, width * channels).mT @ _weights(rows)
    images = images.view(count, width, channels * height).mT @ _weights(columns)
    return images.view(count, channels, height, width)


def _sources(start: Tensor, length: Tensor, side: int) -> Tensor:
    """(N, side): where the centre of each new pixel lies in the old image."""
    centres = torch.arange(0.5, side, device=start.device)
    return (centres * (length / side) - 0.5).clamp_min(0).minimum(length - 1) + start


def _weights(sources: Tensor) -> Tensor:
    """(N, old, new): the share of each old pixel in each new one."""
    pixels = torch.arange(sources.shape[1], device=sources.device, dtype=sources.dtype)
    distance = (sources[:, None, :] - pixels[:, None]).abs_()
    return torch.rsub(distance, 1).clamp_min_(0)
