"""Fast updates of a `GaussianModule`'s parameters, with the derivatives written out.

They give what autograd gives through the module's `forward` and `kl`, but autograd makes several
times as many passes over millions of weights. A step has two halves. `draw` writes the step's
weights into the network. After the backward pass through the network, `update` turns the gradient
by those weights into a step of the parameters.
"""

import torch
from torch import Tensor

from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.reproducibility import derive_seed, stream
from pacssl.runtime.tensors import Tensors
from pacssl.training.fit_settings import FitSettings
from pacssl.training.optimizers import FlatOptimizer

_BLOCK = 2**18  # weights that a CPU takes at a time, so that they stay in its cache
_NOISE_OFFSETS = 2**20  # places in the pool of noise at which a step may start to read


class MeanUpdater:
    """Ordinary training of the means, without noise. The deviations stay as they are."""

    def __init__(self, model: GaussianModule, settings: FitSettings) -> None:
        self._mean = model.mean.detach()
        shapes = list(model.shapes.values())
        self._optimizer = FlatOptimizer(self._mean, settings, settings.weight_decay, shapes)
        self.state = self._optimizer.state

    def draw(self, step: int, out: Tensor) -> Tensor:
        """Write the means to `out`, and return 0 in place of a KL divergence."""
        out.copy_(self._mean)
        return self._mean.new_zeros(())

    def update(self, by_weights: Tensor, by_kl: Tensor, learning_rate: float) -> None:
        """Take a step, given the objective's gradient by the weights."""
        self._optimizer.update(by_weights.to(self._mean.dtype), learning_rate)


class GaussianUpdater:
    """Trains the means and the deviations, by the reparametrisation trick (Blundell et al., 2015).

    With deviation s = softplus(ρ), prior mean m₀ and prior deviation s₀, for each weight:

        w = m + s·ε                 ∂w/∂m = 1              ∂w/∂s = ε
        ∂KL/∂m = (m − m₀)/s₀²       ∂KL/∂s = (s²/s₀² − 1)/s       ∂s/∂ρ = sigmoid(ρ)
    """

    def __init__(self, model: GaussianModule, settings: FitSettings, seed: int) -> None:
        self._mean, self._rho = model.mean.detach(), model.rho.detach()
        self._prior, self._seed = model.prior, seed
        self._prior_precision = self._prior.deviation.double().square().reciprocal().to(self._mean)
        # `draw` leaves ∂KL/∂m and ∂KL/∂s in these, and `update` completes them to the gradients.
        self._mean_gradient = torch.empty_like(self._mean)
        self._rho_gradient = torch.empty_like(self._mean)
        shapes = list(model.shapes.values())
        self._optimizers = {
            "mean": FlatOptimizer(self._mean, settings, settings.weight_decay, shapes),
            "rho": FlatOptimizer(self._rho, settings),
        }
        size, device = len(self._mean), self._mean.device
        block = _BLOCK if device.type == "cpu" else size
        self._blocks = [slice(first, first + block) for first in range(0, size, block)]
        # Each step reads its noise from a random window of one pool. That is sound for training,
        # which may return any Gaussian at all. A certificate's draws are fresh.
        generator = stream(device, seed, "noise")
        self._noise_pool = torch.randn(size + _NOISE_OFFSETS, generator=generator, device=device)
        self._noise = self._noise_pool[:size]

    @property
    def state(self) -> Tensors:
        """The parameters and the optimisers' moments, under the names that checkpoints use."""
        return {
            f"{parameter}/{name}": tensor
            for parameter, optimizer in self._optimizers.items()
            for name, tensor in optimizer.state.items()
        }

    def draw(self, step: int, out: Tensor) -> Tensor:
        """Write this step's draw of the weights to `out`, and return the KL divergence."""
        offset = derive_seed(self._seed, "noise", step) % _NOISE_OFFSETS
        self._noise = self._noise_pool[offset : offset + len(out)]
        twice_kl = self._mean.new_zeros(())
        for block in self._blocks:
            mean, deviation = self._mean[block], _softplus(self._rho[block])
            torch.addcmul(mean, deviation, self._noise[block], out=out[block])
            shift = mean - self._prior.mean[block]
            by_mean = torch.mul(shift, self._prior_precision[block], out=self._mean_gradient[block])
            variance_ratio = (deviation / self._prior.deviation[block]).square_()
            excess = variance_ratio - 1
            torch.div(excess, deviation, out=self._rho_gradient[block])
            twice_kl += excess.sub_(variance_ratio.log_()).addcmul_(shift, by_mean).sum()
        return twice_kl.clamp(min=0) / 2

    def update(self, by_weights: Tensor, by_kl: Tensor, learning_rate: float) -> None:
        """Take a step, given the objective's derivatives by the last draw and by the KL."""
        for block in self._blocks:
            by_weight = by_weights[block].to(self._mean.dtype)
            by_mean, by_rho = self._mean_gradient[block], self._rho_gradient[block]
            torch.addcmul(by_weight, by_mean, by_kl, out=by_mean)
            by_rho.mul_(by_kl).addcmul_(by_weight, self._noise[block])
            by_rho.mul_(self._rho[block].sigmoid())
        self._optimizers["mean"].update(self._mean_gradient, learning_rate)
        self._optimizers["rho"].update(self._rho_gradient, learning_rate)


def _softplus(rho: Tensor) -> Tensor:
    """Return log1p(exp ρ), as a plain log that is corrected for the rounding of 1 + exp ρ.

    On a CPU that is three times as fast.
    """
    power = rho.exp()
    rounded = power + 1
    return rounded.log().addcdiv_(power.sub_(rounded - 1), rounded)
