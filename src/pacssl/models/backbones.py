"""The built-in backbones. Each maps normalised images (n, channels, height, width) to features."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from pacssl.models.compact import compact
from pacssl.models.convolution import Convolution

Shape = Sequence[int]
"""Height, width, channels."""

_CHUNK_PIXELS = 2**17


class Trunk(nn.Sequential):
    """Convolutions, flattened. On the CPU they take a few images at a time, to stay in cache."""

    def forward(self, images: Tensor) -> Tensor:
        chunk = max(1, _CHUNK_PIXELS // math.prod(images.shape[2:]))
        whole = images.device.type != "cpu" or torch.compiler.is_exporting()
        parts = [images] if whole else images.split(chunk)
        return torch.cat(
            [nn.Sequential.forward(self, part).permute(0, 2, 3, 1) for part in parts]
        ).flatten(1)


def _with_linear(shape: Shape, layers: list[nn.Module], features: int) -> nn.Module:
    trunk = Trunk(*layers)
    flat = trunk(torch.zeros(1, shape[2], shape[0], shape[1])).shape[1]
    return nn.Sequential(trunk, nn.Linear(flat, features), nn.ReLU(inplace=True))


def _block(channels: int, inner: int, outer: int, padding: int) -> list[nn.Module]:
    # Pooling commutes with ReLU, and leaves it a quarter of the work.
    return [
        Convolution(channels, inner, 3, padding=padding),
        nn.ReLU(inplace=True),
        Convolution(inner, outer, 3, padding=padding),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
    ]


def mnist(shape: Shape) -> nn.Module:
    """The papers' MNIST encoder."""
    return _with_linear(shape, _block(shape[2], 32, 64, padding=0), 512)


def cifar10(shape: Shape) -> nn.Module:
    """The papers' CIFAR-10 encoder."""
    blocks = [(shape[2], 32, 64), (64, 128, 128), (128, 256, 256)]
    layers = [layer for widths in blocks for layer in _block(*widths, padding=1)]
    return _with_linear(shape, layers, 2048)


def small(shape: Shape, width: int = 16, features: int = 256) -> nn.Module:
    """Strided convolutions down to at most 4 × 4."""
    depth = max(1, math.ceil(math.log2(max(shape[:2]) / 4)))
    widths = [shape[2], *(width * 2 ** min(level, 3) for level in range(depth))]
    layers: list[nn.Module] = []
    for level, (before, after) in enumerate(itertools.pairwise(widths)):
        kernel = 3 if level else 5
        layers += [nn.Conv2d(before, after, kernel, 2, kernel // 2), nn.ReLU(inplace=True)]
    return _with_linear(shape, layers, features)


def resnet18(shape: Shape, groups: int = 32) -> nn.Module:
    """ResNet-18 (He et al., 2016) with group normalisation, which treats each image alone."""
    from torchvision.models import resnet18  # slow to import

    network = resnet18(norm_layer=lambda channels: nn.GroupNorm(groups, channels))
    if max(shape[:2]) <= 64:  # the usual stem would discard most of a small image
        network.conv1 = nn.Conv2d(shape[2], 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    else:
        network.conv1 = nn.Conv2d(shape[2], 64, 7, 2, 3, bias=False)
    network.fc = nn.Identity()
    return network


BACKBONES: dict[str, Callable[..., nn.Module]] = {
    build.__name__: build for build in (compact, small, mnist, cifar10, resnet18)
}
