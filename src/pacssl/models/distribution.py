"""`Gaussian`: a distribution over a flat vector of weights, as a certificate reads it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_BLOCK = 2**18  # weights


@dataclass(frozen=True)
class Gaussian:
    """The means and standard deviations of independent Gaussians, as two plain vectors.

    A certificate's draws and its KL divergence are both computed here, from the same numbers.
    """

    mean: Tensor
    deviation: Tensor

    @classmethod
    def around(cls, mean: Tensor, deviation: float) -> "Gaussian":
        """Return the Gaussian with these means and the same deviation for each."""
        return cls(mean, torch.full_like(mean, deviation))

    def draw(self, generator: torch.Generator, out: Tensor) -> None:
        """Write a fresh, independent draw to `out`, rounded once to its precision."""
        noise = torch.randn(len(self.mean), generator=generator, device=self.mean.device)
        torch.addcmul(self.mean, self.deviation, noise, out=out)

    def kl(self, prior: "Gaussian") -> float:
        """Return KL(self ‖ prior) in nats, computed in float64."""

        def twice_kl(mean: Tensor, deviation: Tensor, prior_mean: Tensor, scale: Tensor) -> Tensor:
            excess = (deviation / scale).square() - 1
            return ((mean - prior_mean) / scale).square() + excess - excess.log1p()

        terms = _in_float64(twice_kl, self.mean, self.deviation, prior.mean, prior.deviation)
        return max(float(terms.sum()) / 2, 0.0)

    def draw_once(self, prior: "Gaussian", generator: torch.Generator) -> tuple[Tensor, float]:
        """Return a draw w, and the log of this density over the prior's at w.

        That ratio takes the place of the KL in a bound on one draw. Both are computed in float64 on
        the CPU, so `generator` must be a CPU generator.
        """

        def log_ratio(
            noise: Tensor, mean: Tensor, deviation: Tensor, prior_mean: Tensor, scale: Tensor
        ) -> Tensor:
            noise_under_prior = (mean - prior_mean + deviation * noise) / scale
            return (noise_under_prior.square() - noise.square()) / 2 + (scale / deviation).log()

        noise = torch.randn(len(self.mean), generator=generator, dtype=torch.float64)
        terms = _in_float64(
            log_ratio, noise, self.mean, self.deviation, prior.mean, prior.deviation
        )
        return noise.mul_(self.deviation.cpu()).add_(self.mean.cpu()), float(terms.sum())


def inverse_softplus(deviation: Tensor) -> Tensor:
    """Return the ρ whose softplus is nearest to each deviation."""
    # Above 20, PyTorch's softplus is the identity, and the exponential could overflow.
    return _in_float64(
        lambda s: s.expm1().log().where(s <= 20, s), deviation, dtype=deviation.dtype
    )


def _in_float64(
    formula: Callable[..., Tensor], *vectors: Tensor, dtype: torch.dtype = torch.float64
) -> Tensor:
    """Apply an elementwise formula in float64, on the first vector's device, and store as `dtype`.

    It takes a block at a time, since float64 copies of all weights would double the peak memory.
    """
    result = torch.empty_like(vectors[0], dtype=dtype)
    for out, *blocks in zip(*(vector.split(_BLOCK) for vector in (result, *vectors)), strict=True):
        out.copy_(formula(*(block.to(result.device, torch.float64) for block in blocks)))
    return result
