"""Crop, resize and flip, one axis at a time."""

import torch
from torch import Tensor
from torch.nn import functional


def resized_crop(images: Tensor, box: Tensor, flip: Tensor) -> Tensor:
    """Stretch each box of float (N, H, W, C) images to the full size; returns (N, C, H, W).

    A box is never larger than its image, so bilinear weights need no antialiasing.
    """
    count, height, width, channels = images.shape
    top, left, box_height, box_width = box.split(1, dim=1)
    rows = _sources(top, box_height, height)
    columns = _sources(left, box_width, width)
    columns = columns.flip(1).where(flip[:, None], columns)
    # Resampling is fast along the outer axis only, so the axes take turns: HWC → WCH → CHW.
    for sources, side in (rows, height), (columns, width):
        lines = images.reshape(count, side, height * width * channels // side)
        images = _transpose(_resample(lines, sources))
    return images.view(count, channels, height, width)


def _sources(start: Tensor, length: Tensor, side: int) -> Tensor:
    """(N, side): where the centre of each new pixel lies in the old image."""
    centres = torch.arange(0.5, side, device=start.device)
    return (centres * (length / side) - 0.5).clamp_min(0).minimum(length - 1) + start


def _resample(lines: Tensor, sources: Tensor) -> Tensor:
    """Each new line of (N, side, length) is a weighted sum of the two old lines nearest to it.

    That is an embedding bag, which runs several times faster than `grid_sample` on a CPU.
    """
    count, side, _ = lines.shape
    first_line = torch.arange(0, count * side, side, device=lines.device)[:, None]
    nearest = torch.stack([sources.long() + first_line, sources.ceil().long() + first_line], dim=2)
    share = sources.frac()
    weights = torch.stack([1 - share, share], dim=2)
    return functional.embedding_bag(
        nearest.view(-1, 2), lines.flatten(0, 1), mode="sum", per_sample_weights=weights.view(-1, 2)
    ).view_as(lines)


def _transpose(matrices: Tensor) -> Tensor:
    count, rows, columns = matrices.shape
    if matrices.device.type != "cpu":
        return matrices.mT.contiguous()
    # A channels-last channel shuffle is the CPU's one vectorised batch transpose.
    as_channels = matrices.view(count, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return functional.channel_shuffle(as_channels, rows).reshape(count, columns, rows)
