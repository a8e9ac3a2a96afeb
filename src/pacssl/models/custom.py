"""Users' own modules: import one, and refuse it if it would void a certificate."""

import importlib
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pacssl.errors import InputError
from pacssl.models.settings import split_import_path

_REMEDY = (
    "A certificate needs each image's features to depend on that image alone. Replace batch "
    "statistics with torch.nn.GroupNorm or LayerNorm, or use the built-in `resnet18`."
)


def import_module(path: str, arguments: dict[str, Any]) -> nn.Module:
    """Call `module:Class` with `arguments`; the working directory is searched too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    module, attribute = split_import_path(path)
    try:
        built = getattr(importlib.import_module(module), attribute)(**arguments)
    except Exception as error:
        raise InputError(f"Cannot build the encoder {path}: {error!r}.") from error
    if not isinstance(built, nn.Module):
        raise InputError(f"{path} gives a {type(built).__name__}, not a torch.nn.Module.")
    return built


def refuse_batch_norm(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            raise InputError(f"The encoder's layer {name!r} is a BatchNorm. {_REMEDY}")


@torch.no_grad()
def refuse_coupling(module: nn.Module, images: Tensor) -> None:
    """Change half of a batch at a time: the other half, and the module, must not notice."""
    before = [buffer.clone() for buffer in module.buffers()]
    features, half = module(images), len(images) // 2
    for kept, changed in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        other = images.clone()
        other[changed] = 3 * other[changed].flip(-1) + 1
        moved = (module(other)[kept] - features[kept]).abs().max()
        if moved > 1e-5 * features.abs().max():
            raise InputError(f"The encoder couples the images of a batch, or is random. {_REMEDY}")
    if not all(map(torch.equal, before, module.buffers())):
        raise InputError(f"The encoder keeps statistics of the images that it sees. {_REMEDY}")
