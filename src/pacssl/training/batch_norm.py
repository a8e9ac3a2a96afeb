"""BatchNorm that uses a batch's statistics during training, and is a fixed affine map afterwards.

A certificate needs each image's output to depend on that image alone, so only a prior's training
may couple the images of a batch. It keeps no running statistics. They are estimated once, at the
end, so a checkpoint need not hold them, and no running average is rounded away in bfloat16.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def learnable_batch_norms(module: nn.Module) -> list[_BatchNorm]:
    """Return the BatchNorm layers of a module, except for those with frozen parameters."""
    layers = (layer for layer in module.modules() if isinstance(layer, _BatchNorm))
    return [layer for layer in layers if all(p.requires_grad for p in layer.parameters())]


@contextmanager
def batch_statistics(layers: list[_BatchNorm]) -> Iterator[None]:
    """Make these layers use each batch's statistics. All others, such as dropout, are unchanged."""
    tracking = [layer.track_running_stats for layer in layers]
    try:
        for layer in layers:
            layer.training, layer.track_running_stats = True, False
        yield
    finally:
        for layer, tracks in zip(layers, tracking, strict=True):
            layer.training, layer.track_running_stats = False, tracks


@torch.no_grad()
def estimate_statistics(module: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set each learnable BatchNorm's running statistics to those of its input over all batches.

    The batches are inputs of the module, and must have equal sizes.
    """
    layers = learnable_batch_norms(module)
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record_moments(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].float().movedim(1, -1).flatten(0, -2)
        mean = values.mean(0)
        moments[layer].append(torch.stack([mean, (values - mean).square_().mean(0)]))

    with ExitStack() as stack:
        for layer in layers:
            if layer.track_running_stats:
                stack.enter_context(layer.register_forward_pre_hook(record_moments))
        stack.enter_context(batch_statistics(layers))
        for images in batches:
            module(images)
    for norm, batch_moments in moments.items():
        means, variances = torch.stack(batch_moments).unbind(1)
        norm.get_buffer("running_mean").copy_(means.mean(0))
        # The variance over all batches is the mean variance within one, plus that of their means.
        norm.get_buffer("running_var").copy_(variances.mean(0) + means.var(0, correction=0))
