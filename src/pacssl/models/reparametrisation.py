"""The draws and the KL divergence that training uses, with their derivatives written out.

This is the reparametrisation trick (Blundell et al., 2015). For one weight with mean m, deviation
s = softplus(ρ), prior mean m₀, prior deviation s₀ and standard normal noise ε:

    w = m + s·ε                 ∂w/∂m = 1               ∂w/∂s = ε
    2·KL = (m − m₀)²/s₀² + s²/s₀² − 1 − log(s²/s₀²)
    ∂KL/∂m = (m − m₀)/s₀²       ∂KL/∂s = (s²/s₀² − 1)/s         ∂s/∂ρ = sigmoid(ρ)

Autograd would make several times as many passes over millions of weights. `GaussianModule` uses
`Draw` and `KL`. The trainer's `GaussianUpdater` does both in a single pass, from the same parts.

A certificate uses none of this. Training may return any Gaussian at all, so it can take short cuts.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pacssl.models.distribution import Gaussian
from pacssl.runtime.reproducibility import stream

BLOCK = 2**18
"""The number of weights that a CPU takes at a time, so that they stay in its cache."""


class NoisePool:
    """Standard normal noise that is drawn once, and read from a random place at each step."""

    WINDOWS = 2**20

    def __init__(self, size: int, device: torch.device, seed: int) -> None:
        self._size, generator = size, stream(device, seed, "noise")
        self._pool = torch.randn(size + self.WINDOWS, generator=generator, device=device)

    def window(self, number: int) -> Tensor:
        """Return `size` independent values. Windows overlap, so they are not fresh draws."""
        return self._pool.narrow(0, number % self.WINDOWS, self._size)


def blocks(*vectors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield matching blocks of vectors of one length. A GPU takes them whole."""
    if vectors[0].device.type != "cpu":
        return iter([vectors])
    return zip(*(vector.split(BLOCK) for vector in vectors), strict=True)


def kl_with_derivatives(
    own: Gaussian, prior: Gaussian, precision: Tensor, by_mean: Tensor, by_deviation: Tensor
) -> Tensor:
    """Return KL(own ‖ prior), and write its derivatives to `by_mean` and `by_deviation`.

    `precision` is the prior's, 1/s₀². Each weight's terms cancel before they are added up, which
    keeps the sum accurate in float32 for millions of weights that are close to the prior.
    """
    shift = own.mean - prior.mean
    torch.mul(shift, precision, out=by_mean)
    variance_ratio = (own.deviation / prior.deviation).square_()
    excess = variance_ratio - 1
    torch.div(excess, own.deviation, out=by_deviation)
    return excess.sub_(variance_ratio.log_()).addcmul_(shift, by_mean).sum() / 2


class Draw(torch.autograd.Function):
    """`Draw.apply(mean, rho, noise)` gives the flat weights, differentiably."""

    @staticmethod
    def forward(ctx: Any, mean: Tensor, rho: Tensor, noise: Tensor) -> Tensor:
        ctx.save_for_backward(rho, noise)
        weights = torch.empty_like(mean)
        for m, r, epsilon, out in blocks(mean, rho, noise, weights):
            torch.addcmul(m, softplus(r), epsilon, out=out)
        return weights

    @staticmethod
    def backward(ctx: Any, by_weights: Tensor) -> tuple[Tensor, Tensor, None]:
        _refuse_second_derivatives()
        by_rho = torch.empty_like(by_weights)
        for r, epsilon, by_weight, out in blocks(*ctx.saved_tensors, by_weights, by_rho):
            torch.sigmoid(r, out=out).mul_(epsilon).mul_(by_weight)
        return by_weights, by_rho, None


class KL(torch.autograd.Function):
    """`KL.apply(mean, rho, prior_mean, prior_deviation)` gives the KL, differentiably."""

    @staticmethod
    def forward(ctx: Any, *vectors: Tensor) -> Tensor:
        ctx.save_for_backward(*vectors)
        kl, *ctx.derivatives = KL._compute(*vectors)
        return kl

    @staticmethod
    def backward(ctx: Any, by_kl: Tensor) -> tuple[Tensor, Tensor, None, None]:
        _refuse_second_derivatives()
        # They are scaled in place, so a second backward pass must compute them again.
        by_mean, by_rho = ctx.derivatives or KL._compute(*ctx.saved_tensors)[1:]
        ctx.derivatives = None
        return by_mean.mul_(by_kl), by_rho.mul_(by_kl), None, None

    @staticmethod
    def _compute(mean: Tensor, rho: Tensor, *prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the KL divergence, and its derivatives by `mean` and by `rho`."""
        kl, by_mean, by_rho = mean.new_zeros(()), torch.empty_like(mean), torch.empty_like(rho)
        for m, r, m0, s0, by_m, by_r in blocks(mean, rho, *prior, by_mean, by_rho):
            own = Gaussian(m, softplus(r))
            kl += kl_with_derivatives(own, Gaussian(m0, s0), s0.pow(-2), by_m, by_r)
            by_r.mul_(r.sigmoid())
        return kl.clamp_(min=0), by_mean, by_rho


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "A GaussianModule has only first derivatives by its parameters, so create_graph=True "
            "cannot reach them. For second derivatives, use its mean_module()."
        )
