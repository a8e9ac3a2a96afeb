"""The sides of `own_loop`: one training loop around three forms of the same encoder.

The loop is as a user writes it, with float32, Adam and PyTorch's defaults for everything else. Both
views go through the network as one batch. They are made beforehand, so only the network is timed.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.baseline import objective, vicreg
from benchmarks.baseline_network import FixedLayer, encoder, total_kl
from benchmarks.cases import MEAN, PRIOR_SD, STD, Case, Step
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.devices import pick_device


def bare(case: Case) -> Step:
    """Return the step of an ordinary network, which has no KL divergence."""
    return _step(case, encoder(case.dataset, FixedLayer), kl=None)


def gaussian_module(case: Case) -> Step:
    """Return the step of a posterior around that network."""
    posterior = GaussianModule(encoder(case.dataset, FixedLayer), PRIOR_SD).posterior()
    return _step(case, posterior, posterior.kl)


def probabilistic_layers(case: Case) -> Step:
    """Return the step of the baseline's network, in which each layer draws its own weights."""
    network = encoder(case.dataset)
    return _step(case, network, lambda: total_kl(network))


def _step(case: Case, network: nn.Module, kl: Callable[[], Tensor] | None) -> Step:
    device = pick_device()
    optimiser = torch.optim.Adam(network.to(device).parameters(), lr=1e-4)
    images = (torch.from_numpy(case.images()).to(device).movedim(3, 1) / 255 - MEAN) / STD
    views = torch.cat([images, images.flip(3)]).contiguous()

    def step() -> float:
        optimiser.zero_grad()
        loss = vicreg(*network(views).chunk(2))
        (objective(loss, kl()) if kl else loss).backward()
        optimiser.step()
        return loss.item()

    return step
