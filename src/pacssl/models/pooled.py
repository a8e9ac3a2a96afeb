"""A 3 × 3 convolution with its 2 × 2 max-pooling, and a backward pass that skips zeros.

Pooling passes a gradient to one output in four, and the ReLU after it stops most of the rest. A
dense backward pass multiplies by all those zeros. This one serves float32 training on the CPU, in
layers too narrow for Winograd's method; what is measured is the plain layer.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pacssl.models.winograd import LEAST_CHANNELS, Conv3x3, trains_on_cpu


@cache
def _compiled(channels: int, width: int) -> Callable[..., None]:
    """The backward pass for flat channels-last images. Fixed sizes let its loops unroll."""
    import numba  # slow to import

    run = 3 * channels  # a row of a patch, which is contiguous

    @numba.njit(fastmath={"contract"}, nogil=True)
    def accumulate(
        kernels: np.ndarray,
        images: np.ndarray,
        slopes: np.ndarray,
        winners: np.ndarray,
        by_images: np.ndarray,
        by_kernels: np.ndarray,
    ) -> None:
        for n in range(len(images)):
            image, by_image = images[n], by_images[n]
            for window, out in np.ndindex(slopes.shape[1], slopes.shape[2]):
                slope = slopes[n, window, out]
                if slope == 0:
                    continue
                top, left = divmod(winners[n, window, out], width - 2)
                for row in range(3):
                    # Unsigned, since an index that may be negative stops vectorisation.
                    pixel = np.uint64(((top + row) * width + left) * channels)
                    weight = np.uint64((3 * out + row) * run)
                    for i in range(np.uint64(run)):
                        by_kernels[weight + i] += slope * image[pixel + i]
                    for i in range(np.uint64(run)):
                        by_image[pixel + i] += slope * kernels[weight + i]

    return accumulate


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.detach().permute(0, 2, 3, 1).contiguous()


class _PooledConvolution(torch.autograd.Function):
    """Without padding."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        outputs = nn.functional.conv2d(images, weight, bias)
        pooled, winners = nn.functional.max_pool2d(outputs, 2, return_indices=True)
        ctx.save_for_backward(images, weight, winners)
        return pooled

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        images, kernels, winners, slopes = map(_channels_last, (*ctx.saved_tensors, slope))
        _, _, width, channels = images.shape
        by_images, threads = torch.zeros_like(images), torch.get_num_threads()
        by_kernels = kernels.new_zeros(threads, *kernels.shape)
        rows = images.flatten(1), slopes.flatten(1, 2), winners.flatten(1, 2), by_images.flatten(1)
        shares = [np.array_split(tensor.numpy(), threads) for tensor in rows]
        accumulate = partial(_compiled(channels, width), kernels.flatten().numpy())
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(accumulate, *shares, by_kernels.flatten(1).numpy()))
        return (
            by_images.permute(0, 3, 1, 2),
            by_kernels.sum(0).permute(0, 3, 1, 2),
            slopes.sum((0, 1, 2)),
        )


class PooledConv3x3(Conv3x3):
    def forward(self, images: Tensor) -> Tensor:
        if not trains_on_cpu(images) or self.in_channels >= LEAST_CHANNELS:
            return nn.functional.max_pool2d(super().forward(images), 2)
        padded = nn.functional.pad(images, [self.margin] * 4) if self.margin else images
        return _PooledConvolution.apply(padded, self.weight, self.bias)
