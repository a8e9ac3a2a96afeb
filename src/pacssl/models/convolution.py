"""A convolution that keeps a processor's matrix tiles (Intel AMX) full on small maps."""

import torch
from torch import Tensor, nn

_NARROW = 8  # on wider maps the copies cost as much as they save
_ABREAST = 64  # more images fall out of cache


class Convolution(nn.Conv2d):
    """oneDNN fills a tile along the last axis alone, so training puts images along it."""

    def forward(self, maps: Tensor) -> Tensor:
        tiled = maps.is_cpu and maps.dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported()
        if tiled and torch.is_grad_enabled() and maps.shape[3] <= _NARROW:
            return self.abreast(maps)
        return super().forward(maps)

    def abreast(self, maps: Tensor) -> Tensor:
        """The same map, as a 3-d convolution whose kernel spans one image of the last axis."""
        count = max(k for k in range(1, _ABREAST + 1) if len(maps) % k == 0)
        stacks = maps.unflatten(0, (-1, count)).movedim(1, -1)
        stacks = nn.functional.conv3d(
            stacks.contiguous(memory_format=torch.channels_last_3d),
            self.weight.unsqueeze(-1),
            self.bias,
            (*self.stride, 1),
            (*map(int, self.padding), 0),
        )
        return stacks.permute(0, 4, 2, 3, 1).flatten(0, 1).permute(0, 3, 1, 2)
