"""Refuse a module whose features of one image depend on other images."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pacssl.utils.errors import InputError

_WHY = "A certificate needs each image's features to depend on that image alone."
_OWN = "Use torch.nn.GroupNorm, LayerNorm, or a BatchNorm that keeps running statistics."
_PUBLISHED = "Take another model. For ViT-MAE, which masks, set mask_ratio to 0 in `arguments`."


@torch.no_grad()
def refuse_coupling(module: nn.Module, images: Tensor, published: bool = False) -> None:
    """Change all of a batch but one image: that image, and the module, must not notice."""
    before = [buffer.clone() for buffer in module.buffers()]
    coupled = _couples(module, images)
    if not coupled and any(parameter.requires_grad for parameter in module.parameters()):
        with _shaken(module):
            coupled = _couples(module, images)
    remedy = f"{_WHY} {_PUBLISHED if published else _OWN}"
    if coupled:
        raise InputError(f"The encoder couples the images of a batch, or is random. {remedy}")
    if not all(map(torch.equal, before, module.buffers())):
        raise InputError(f"The encoder keeps statistics of the images that it sees. {remedy}")


def _couples(module: nn.Module, images: Tensor) -> bool:
    features = module(images.clone())  # a module may write to its input
    for kept, image in enumerate(images):
        other = 3 * images.flip(-1) + 1
        other[kept] = image
        if (module(other)[kept] - features[kept]).abs().max() > 1e-5 * features.abs().max():
            return True
    return False


@contextmanager
def _shaken(module: nn.Module) -> Iterator[None]:
    """Move the learnt weights for a while: one that starts at zero hides its whole branch."""
    learnt = [(p, p.detach().clone()) for p in module.parameters() if p.requires_grad]
    generator = torch.Generator().manual_seed(0)
    try:
        for parameter, _ in learnt:
            parameter.add_(torch.randn(parameter.shape, generator=generator).to(parameter) / 20)
        yield
    finally:
        for parameter, original in learnt:
            parameter.copy_(original)
