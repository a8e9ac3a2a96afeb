"""3 × 3 convolutions by Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016), as matrix products.

It needs a quarter of the multiplications and rounds about ten times worse. So it serves only
float32 training on the CPU, where arithmetic is the limit; what is measured is the plain layer.
"""

from typing import Any

import torch
from torch import Tensor, nn

_CHUNK_VALUES = 2**19
LEAST_CHANNELS = 64  # with fewer, the transforms cost what they save


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """For inputs, weights and outputs: Toom-Cook interpolation at five points and at infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    lines = evaluation(6).inverse().T, evaluation(3), evaluation(4).T
    inputs, weights, outputs = (torch.kron(m.contiguous(), m.contiguous()).float() for m in lines)
    return inputs, weights, outputs


_INPUT, _WEIGHT, _OUTPUT = _transforms()


def _tiles(images: Tensor, size: int) -> Tensor:
    """A view (size, size, n, rows, columns, channels) of (n, height, width, channels)."""
    return images.unfold(1, size, 4).unfold(2, size, 4).permute(4, 5, 0, 1, 2, 3)


def _mixed(transform: Tensor, tiles: Tensor) -> Tensor:
    flat = tiles.reshape(transform.shape[1], -1)
    return (transform @ flat).view(len(transform), -1, tiles.shape[-1])


class _Convolution(torch.autograd.Function):
    """On padded images (n, height, width, channels), a cache-sized chunk at a time."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, kernels: Tensor) -> Tensor:
        count, height, width, _ = images.shape
        output = images.new_empty(count, height - 2, width - 2, kernels.shape[2])
        ctx.chunk = max(1, _CHUNK_VALUES // output[0].numel())
        ctx.save_for_backward(images, kernels)
        for part, target in zip(images.split(ctx.chunk), output.split(ctx.chunk), strict=True):
            products = _mixed(_INPUT, _tiles(part, 6)) @ kernels
            tiles = _tiles(target, 4)
            tiles.copy_(_mixed(_OUTPUT, products).view(tiles.shape))
        return output

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, Tensor]:
        images, kernels = ctx.saved_tensors
        by_images, by_kernels = torch.zeros_like(images), torch.zeros_like(kernels)
        chunks = (tensor.split(ctx.chunk) for tensor in (images, slope, by_images))
        for part, part_slope, target in zip(*chunks, strict=True):
            by_products = _mixed(_OUTPUT.T, _tiles(part_slope, 4))
            by_kernels.baddbmm_(_mixed(_INPUT, _tiles(part, 6)).mT, by_products)
            tiles = _tiles(target, 6)
            by_tiles = _mixed(_INPUT.T, by_products @ kernels.mT).view(tiles.shape)
            # Tiles overlap by two pixels, and no two writes of one addition may meet.
            for rows in (slice(4), slice(4, 6)):
                for columns in (slice(4), slice(4, 6)):
                    tiles[rows, columns].add_(by_tiles[rows, columns])
        return by_images, by_kernels


def trains_on_cpu(images: Tensor) -> bool:
    return images.requires_grad and images.device.type == "cpu" and images.dtype == torch.float32


class Conv3x3(nn.Conv2d):
    def __init__(self, channels: int, out_channels: int, padding: int) -> None:
        super().__init__(channels, out_channels, 3, padding=padding)
        self.margin = padding

    def forward(self, images: Tensor) -> Tensor:
        pays = trains_on_cpu(images) and self.in_channels >= LEAST_CHANNELS
        tiled = all((side + 2 * self.margin) % 4 == 2 for side in images.shape[2:])
        if not (pays and tiled):
            return super().forward(images)
        assert self.bias is not None
        pixels = images.permute(0, 2, 3, 1)
        if self.margin:
            pixels = nn.functional.pad(pixels, (0, 0, *[self.margin] * 4))
        kernels = _mixed(_WEIGHT, self.weight.permute(2, 3, 1, 0))
        return _Convolution.apply(pixels, kernels).add_(self.bias).permute(0, 3, 1, 2)
