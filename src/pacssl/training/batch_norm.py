"""BatchNorm couples a batch only while a prior trains. Afterwards it is a fixed affine map.

Training keeps no running statistics. They are estimated once, at the end, so a checkpoint need
not hold them, and no running average is rounded away in bfloat16.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pacssl.models.network import Network


def learning_norms(network: Network) -> list[_BatchNorm]:
    """A pretrained encoder keeps its statistics, and so does a layer with frozen parameters."""
    if network.encoder.settings.pretrained:
        return []
    norms = (layer for layer in network.encoder.modules() if isinstance(layer, _BatchNorm))
    return [norm for norm in norms if all(p.requires_grad for p in norm.parameters())]


@contextmanager
def batch_statistics(norms: list[_BatchNorm]) -> Iterator[None]:
    """These layers alone leave evaluation mode, so dropout stays off."""
    try:
        for norm in norms:
            norm.training, norm.track_running_stats = True, False
        yield
    finally:
        for norm in norms:
            norm.training, norm.track_running_stats = False, True


@torch.no_grad()
def freeze_statistics(network: Network, batches: Iterable[Tensor]) -> None:
    """Store the mean and variance of each layer's input over equal batches of normalised images."""
    norms = learning_norms(network)
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def note(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].float().movedim(1, -1).flatten(0, -2)
        mean = values.mean(0)
        seen[norm].append(torch.stack([mean, (values - mean).square_().mean(0)]))

    with batch_statistics(norms), ExitStack() as hooks:
        for norm in norms:
            hooks.enter_context(norm.register_forward_pre_hook(note))
        for images in batches:
            network(images)
    for layer, moments in seen.items():
        means, variances = torch.stack(moments).unbind(1)
        layer.get_buffer("running_mean").copy_(means.mean(0))
        layer.get_buffer("running_var").copy_(variances.mean(0) + means.var(0, correction=0))
