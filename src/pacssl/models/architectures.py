"""The built-in backbones. Each maps normalised images (n, channels, height, width) to features.

To add one, write a function of the images' shape here, and list its name and arguments in
`encoder_settings.BUILT_IN`. Stored weights are named by the layers' positions, so the layers of an
existing backbone must keep their order.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

Shape = Sequence[int]
"""The height, width and number of channels of the images."""

_CHUNK_PIXELS = 2**17
_NARROW_MAP = 8  # columns; on wider maps, side-by-side convolution costs as much as it saves
_MAX_SIDE_BY_SIDE = 64  # images; more fall out of the cache
_STEM_SIDE = 16  # roughly that of `compact`'s first maps, so later layers cost the same at any size
_GRID = 3  # `compact` averages its last maps over a grid of this many cells a side


class Convolution(nn.Conv2d):
    """A convolution that trains faster on small maps, on CPUs with matrix tiles (Intel AMX).

    oneDNN fills a tile along the last axis alone, so the images are put side by side along it.
    """

    def forward(self, maps: Tensor) -> Tensor:
        tiled = maps.is_cpu and maps.dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported()
        if tiled and torch.is_grad_enabled() and maps.shape[3] <= _NARROW_MAP:
            return self.side_by_side(maps)
        return super().forward(maps)

    def side_by_side(self, maps: Tensor) -> Tensor:
        """Compute the same result by a 3-d convolution whose last axis runs over the images."""
        count = max(k for k in range(1, _MAX_SIDE_BY_SIDE + 1) if len(maps) % k == 0)
        stacks = maps.unflatten(0, (-1, count)).movedim(1, -1)
        stacks = nn.functional.conv3d(
            stacks.contiguous(memory_format=torch.channels_last_3d),
            self.weight.unsqueeze(-1),
            self.bias,
            (*self.stride, 1),
            (*map(int, self.padding), 0),
        )
        return stacks.permute(0, 4, 2, 3, 1).flatten(0, 1).permute(0, 3, 1, 2)


class Trunk(nn.Sequential):
    """Convolutions with a flattened output. A CPU takes few images at a time, to stay in cache."""

    def forward(self, images: Tensor) -> Tensor:
        chunk = max(1, _CHUNK_PIXELS // math.prod(images.shape[2:]))
        at_once = images.device.type != "cpu" or torch.compiler.is_exporting()
        parts = [images] if at_once else images.split(chunk)
        maps = [nn.Sequential.forward(self, part).permute(0, 2, 3, 1) for part in parts]
        return torch.cat(maps).flatten(1)


def mnist(shape: Shape) -> nn.Module:
    """Build the papers' MNIST encoder, which has 512 features."""
    return _add_linear_layer(shape, _paper_block(shape[2], 32, 64, padding=0), 512)


def cifar10(shape: Shape) -> nn.Module:
    """Build the papers' CIFAR-10 encoder, which has 2,048 features."""
    blocks = [(shape[2], 32, 64), (64, 128, 128), (128, 256, 256)]
    layers = [layer for widths in blocks for layer in _paper_block(*widths, padding=1)]
    return _add_linear_layer(shape, layers, 2048)


def small(shape: Shape, width: int = 16, features: int = 256) -> nn.Module:
    """Build strided convolutions that shrink an image to at most 4 × 4, and a linear layer."""
    depth = max(1, math.ceil(math.log2(max(shape[:2]) / 4)))
    widths = [shape[2], *(width * 2 ** min(level, 3) for level in range(depth))]
    layers: list[nn.Module] = []
    for level, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        kernel = 3 if level else 5
        layers += [nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2), nn.ReLU(inplace=True)]
    return _add_linear_layer(shape, layers, features)


def resnet18(shape: Shape, groups: int = 32) -> nn.Module:
    """Build ResNet-18 (He et al., 2016) with GroupNorm, which treats each image alone."""
    from torchvision.models import resnet18  # slow to import

    network = resnet18(norm_layer=lambda channels: nn.GroupNorm(groups, channels))
    if max(shape[:2]) <= 64:  # the usual stem would discard most of a small image
        network.conv1 = nn.Conv2d(shape[2], 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    else:
        network.conv1 = nn.Conv2d(shape[2], 64, 7, 2, 3, bias=False)
    network.fc = nn.Identity()
    return network


def _paper_block(inputs: int, hidden: int, outputs: int, padding: int) -> list[nn.Module]:
    # Pooling commutes with ReLU, and doing it first leaves ReLU a quarter of the work.
    return [
        Convolution(inputs, hidden, 3, padding=padding),
        nn.ReLU(inplace=True),
        Convolution(hidden, outputs, 3, padding=padding),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
    ]


def _add_linear_layer(shape: Shape, layers: list[nn.Module], features: int) -> nn.Module:
    trunk = Trunk(*layers)
    trunk_outputs = trunk(torch.zeros(1, shape[2], shape[0], shape[1])).shape[1]
    return nn.Sequential(trunk, nn.Linear(trunk_outputs, features), nn.ReLU(inplace=True))


def compact(shape: Shape, width: int = 32) -> nn.Module:
    """Build a shallow, wide network with BatchNorm that learns in few epochs.

    It has 72 · `width` features. Once it is built, it takes images of any size.
    """
    rows, columns, channels = shape
    halvings = max(0, round(math.log2(math.sqrt(rows * columns) / _STEM_SIDE)))
    return nn.Sequential(
        *_compact_layer(channels, width, stride=2 ** math.ceil(halvings / 2)),
        *(_compact_layer(width, width, stride=2 ** (halvings // 2)) if halvings > 1 else []),
        *_compact_layer(width, 2 * width, pool=True),
        *_compact_layer(2 * width, 4 * width),
        *_compact_layer(4 * width, 8 * width, pool=True),
        Residual(*_compact_layer(8 * width, 8 * width)),
        GridPooling(),
    )


def _compact_layer(
    inputs: int, outputs: int, stride: int = 1, pool: bool = False
) -> list[nn.Module]:
    # Pooling comes first, which leaves BatchNorm and ReLU a quarter of the work.
    return [
        Convolution(inputs, outputs, 2 * stride + 1, stride, padding=stride, bias=False),
        *([nn.MaxPool2d(2, ceil_mode=True)] if pool else []),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]


class Residual(nn.Sequential):
    """Layers whose output is added to their input."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class GridPooling(nn.Module):
    """Each channel's mean in each cell of a 3 × 3 grid, so a probe can tell where things are."""

    def forward(self, maps: Tensor) -> Tensor:
        # Adaptive pooling gives the same, but its gradient on a GPU is not reproducible.
        rows, columns = map(_grid_spans, maps.shape[2:])
        pixels = maps.permute(0, 2, 3, 1)  # the order in memory, in which a mean is faster
        bands = [pixels[:, span].mean(1) for span in rows]
        return torch.cat([band[:, span].mean(1) for band in bands for span in columns], dim=1)


class MeanOverGrid(nn.Module):
    """Averages the output of `GridPooling` over its cells."""

    def forward(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (_GRID**2, -1)).mean(1)


def _grid_spans(side: int) -> list[slice]:
    return [slice(i * side // _GRID, math.ceil((i + 1) * side / _GRID)) for i in range(_GRID)]


def projection_head(backbone: str, features: int, dim: int) -> nn.Module:
    """Build the two-layer head that maps the features of the named backbone to an embedding."""
    if backbone != "compact":
        hidden = nn.Linear(features, features)
        return nn.Sequential(hidden, nn.ReLU(inplace=True), nn.Linear(features, dim))
    # Two views should agree wherever things are in them, so this head ignores the position.
    channels = features // _GRID**2
    return nn.Sequential(
        MeanOverGrid(),
        nn.Linear(channels, 4 * channels, bias=False),
        nn.BatchNorm1d(4 * channels),
        nn.ReLU(inplace=True),
        nn.Linear(4 * channels, dim),
    )


def initialise(module: nn.Module) -> nn.Module:
    """Initialise linear and convolutional layers in place as the papers do, and return the module.

    Weights are normal with deviation 1/√fan-in, truncated at two deviations. Biases are zero.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            deviation = layer.weight[0].numel() ** -0.5
            nn.init.trunc_normal_(layer.weight, 0, deviation, -2 * deviation, 2 * deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module
