"""The `compact` encoder: a shallow, wide network with BatchNorm that learns in few epochs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pacssl.models.convolution import Convolution

_STEM_SIDE = 16  # of the stem's output, roughly, so that later layers cost the same at any size
_GRID = 3


class Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class Cells(nn.Module):
    """Each channel's mean over the cells of a grid, which tell a probe where things are."""

    def forward(self, maps: Tensor) -> Tensor:
        # Adaptive pooling would do, but its gradient on a GPU is not reproducible.
        rows, columns = map(_spans, maps.shape[2:])
        pixels = maps.permute(0, 2, 3, 1)  # the order in memory, where a mean is faster
        bands = [pixels[:, span].mean(1) for span in rows]
        return torch.cat([band[:, span].mean(1) for band in bands for span in columns], dim=1)


class MeanOfCells(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (_GRID**2, -1)).mean(1)


def _spans(side: int) -> list[slice]:
    return [slice(i * side // _GRID, math.ceil((i + 1) * side / _GRID)) for i in range(_GRID)]


def _layer(before: int, after: int, stride: int = 1, pool: bool = False) -> list[nn.Module]:
    # Pooling comes first, and leaves the other two a quarter of the work.
    return [
        Convolution(before, after, 2 * stride + 1, stride, padding=stride, bias=False),
        *([nn.MaxPool2d(2, ceil_mode=True)] if pool else []),
        nn.BatchNorm2d(after),
        nn.ReLU(inplace=True),
    ]


def compact(shape: Sequence[int], width: int = 32) -> nn.Module:
    """72 · `width` features. Once built, it takes images of any size."""
    height, breadth, channels = shape
    halvings = max(0, round(math.log2(math.sqrt(height * breadth) / _STEM_SIDE)))
    return nn.Sequential(
        *_layer(channels, width, stride=2 ** math.ceil(halvings / 2)),
        *(_layer(width, width, stride=2 ** (halvings // 2)) if halvings > 1 else []),
        *_layer(width, 2 * width, pool=True),
        *_layer(2 * width, 4 * width),
        *_layer(4 * width, 8 * width, pool=True),
        Residual(*_layer(8 * width, 8 * width)),
        Cells(),
    )


def compact_head(features: int, dim: int) -> nn.Module:
    """It reads the mean feature, since views are to agree wherever things are."""
    channels = features // _GRID**2
    return nn.Sequential(
        MeanOfCells(),
        nn.Linear(channels, 4 * channels, bias=False),
        nn.BatchNorm1d(4 * channels),
        nn.ReLU(inplace=True),
        nn.Linear(4 * channels, dim),
    )
