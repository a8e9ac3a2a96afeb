"""A backbone with what is known of it, and the preprocessing that a pretrained one needs."""

from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pacssl.models.encoder_settings import Preprocessing
from pacssl.runtime.tensors import Tensors, checksum
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_PIXELS_AT_ONCE = 2**20


class Naming:
    """Between a model's tensors and those of its published files, which outlive a library's."""

    path = ""
    """Of the library's model within the backbone."""

    def published(self, tensors: Tensors) -> Tensors:
        return tensors

    def installed(self, tensors: Tensors) -> Tensors:
        """What the file lacks stays missing, and what the model lacks is kept."""
        return tensors


@dataclass(frozen=True)
class Backbone:
    """A module from normalised images to features."""

    module: nn.Module
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    heads: tuple[str, ...] = ()
    """The classifier's layers, which were removed."""
    naming: Naming = field(default_factory=Naming)
    library: str | None = None
    commit: str | None = None
    """Of the Hub's repository."""
    blueprint: Record = field(default_factory=dict)
    """Keys of the weights' header from which it is built again without a network."""

    def checksum(self) -> str:
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        return checksum({name: tensor.contiguous() for name, tensor in tensors.items()})


class Prepared(nn.Module):
    """Takes pixels in [0, 1], and resizes, crops and normalises them for a module."""

    rows: Tensor
    columns: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, module: nn.Module, steps: Preprocessing, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.module, self._bgr, channels = module, steps.bgr, steps.channels or shape[2]
        if not {len(steps.mean), len(steps.std)} <= {1, channels}:
            raise InputError(
                f"`mean` and `std` take one value, or one for each of {channels} channels."
            )
        if channels < shape[2]:
            raise InputError("The encoder takes gray images. Store them so, with `channels: 1`.")
        self._plain = steps.size is None or (
            steps.size == steps.resized_side == shape[0] == shape[1]
        )
        for name, side in (("rows", shape[0]), ("columns", shape[1])):
            self.register_buffer(name, _resampling(side, steps))
        for name in ("mean", "std"):
            values = torch.tensor(getattr(steps, name)).expand(channels)
            self.register_buffer(name, values.reshape(-1, 1, 1).clone())

    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._features(pixels)
        parts = pixels.split(max(1, _PIXELS_AT_ONCE // (len(self.rows) * len(self.columns))))
        return torch.cat([self._features(part) for part in parts])

    def _features(self, pixels: Tensor) -> Tensor:
        if not self._plain:
            pixels = (self.rows @ pixels @ self.columns.T).clamp(0, 1)
        pixels = (pixels - self.mean) / self.std
        return self.module((pixels.flip(1) if self._bgr else pixels).contiguous()).flatten(1)


def _resampling(side: int, steps: Preprocessing) -> Tensor:
    """Pillow's resizing and the central crop of one axis as a matrix, which ONNX can compute."""
    size, resized = steps.size or side, steps.resized_side or side
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    matrix = identity.resize((side, resized), Image.Resampling[steps.interpolation.upper()])
    return torch.tensor(np.asarray(matrix)[round((resized - size) / 2) :][:size])


def refuse_missing(names: list[str]) -> None:
    if names:
        raise InputError(
            f"its weights lack {len(names):,} of the model's tensors, or have them in another "
            f"shape, such as {min(names)}. They would be random. Check its name and `arguments`"
        )
