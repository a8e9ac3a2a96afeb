"""The weights under training: a Gaussian with deviation softplus(ρ), or a single point.

The derivatives are written out, since autograd would make several times as many passes over
millions of weights. On the CPU each pass takes a block at a time, so that it stays in cache.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pacssl.config.recipe import FitSettings
from pacssl.models.gaussian import Gaussian
from pacssl.runtime.seeds import derive, stream
from pacssl.runtime.tensors import Tensors
from pacssl.training.optimizer import Optimizer

_BLOCK = 2**18
_NOISE_OFFSETS = 2**20


def _softplus(rho: Tensor) -> Tensor:
    """log1p(exp ρ). On the CPU, a log corrected for the rounding of 1 + exp ρ is thrice as fast."""
    power = rho.exp()
    rounded = power + 1
    return rounded.log().addcdiv_(power.sub_(rounded - 1), rounded)


class PointWeights:
    """Ordinary training, for the deterministic prior."""

    def __init__(
        self, start: Gaussian, settings: FitSettings, shapes: Sequence[torch.Size] = ()
    ) -> None:
        self._mean, self._start = start.mean.clone(), start
        self._optimizer = Optimizer(self._mean, settings, settings.weight_decay, shapes)
        self.state = self._optimizer.state

    def draw(self, step: int, out: Tensor) -> Tensor:
        out.copy_(self._mean)
        return self._mean.new_zeros(())

    def update(self, gradient: Tensor, kl_slope: Tensor, rate: float) -> None:
        self._optimizer.update(gradient.float(), rate)

    def result(self) -> Gaussian:
        return Gaussian(self._mean, self._start.deviation)


class GaussianWeights:
    """Starts at `start`, and measures its KL divergence from there."""

    def __init__(
        self, start: Gaussian, settings: FitSettings, seed: int, shapes: Sequence[torch.Size] = ()
    ) -> None:
        self._start, self._seed = start, seed
        self._mean = start.mean.clone()
        self._rho = start.deviation.double().expm1().log().float()
        self._precision = start.deviation.double().square().reciprocal().float()
        # A draw leaves the KL's derivatives by the mean and the deviation in these.
        self._mean_slope, self._rho_slope = (torch.empty_like(self._mean) for _ in range(2))
        self._optimizers = {
            "mean": Optimizer(self._mean, settings, settings.weight_decay, shapes),
            "rho": Optimizer(self._rho, settings),
        }
        size, device = len(self._mean), self._mean.device
        block = _BLOCK if device.type == "cpu" else size
        self._blocks = [slice(first, first + block) for first in range(0, size, block)]
        # Each step reads its noise from a random window of one pool. That is sound for training,
        # which may return any Gaussian at all; measurement draws afresh.
        generator = stream(device, seed, "noise")
        self._pool = torch.randn(size + _NOISE_OFFSETS, generator=generator, device=device)
        self._noise = self._pool[:size]

    @property
    def state(self) -> Tensors:
        return {
            f"{vector}/{name}": tensor
            for vector, optimizer in self._optimizers.items()
            for name, tensor in optimizer.state.items()
        }

    def draw(self, step: int, out: Tensor) -> Tensor:
        """Write mean + deviation · noise to `out`, and return the KL divergence in float32."""
        offset = derive(self._seed, "noise", step) % _NOISE_OFFSETS
        self._noise = self._pool[offset : offset + len(out)]
        twice_kl = self._mean.new_zeros(())
        for block in self._blocks:
            mean, deviation = self._mean[block], _softplus(self._rho[block])
            torch.addcmul(mean, deviation, self._noise[block], out=out[block])
            shift = mean - self._start.mean[block]
            pull = torch.mul(shift, self._precision[block], out=self._mean_slope[block])
            ratio = (deviation / self._start.deviation[block]).square_()
            excess = ratio - 1
            torch.div(excess, deviation, out=self._rho_slope[block])
            twice_kl += excess.sub_(ratio.log_()).addcmul_(shift, pull).sum()
        return twice_kl.clamp(min=0) / 2

    def update(self, gradient: Tensor, kl_slope: Tensor, rate: float) -> None:
        """Step along the objective's derivatives by the last draw and by the KL divergence."""
        for block in self._blocks:
            by_weight = gradient[block].float()
            by_mean, by_rho = self._mean_slope[block], self._rho_slope[block]
            torch.addcmul(by_weight, by_mean, kl_slope, out=by_mean)
            by_rho.mul_(kl_slope).addcmul_(by_weight, self._noise[block])
            by_rho.mul_(self._rho[block].sigmoid())
        self._optimizers["mean"].update(self._mean_slope, rate)
        self._optimizers["rho"].update(self._rho_slope, rate)

    def result(self) -> Gaussian:
        return Gaussian(self._mean, torch.nn.functional.softplus(self._rho))
