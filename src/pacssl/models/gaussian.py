"""Independent Gaussians over a network's flat weights."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Gaussian:
    mean: Tensor
    deviation: Tensor

    @classmethod
    def around(cls, mean: Tensor, deviation: float) -> "Gaussian":
        return cls(mean, torch.full_like(mean, deviation))

    def draw(self, generator: torch.Generator, out: Tensor) -> None:
        """Write a fresh, independent draw to `out`, rounded to its precision."""
        noise = torch.randn(len(self.mean), generator=generator, device=self.mean.device)
        torch.addcmul(self.mean, self.deviation, noise, out=out)

    def kl(self, prior: "Gaussian") -> float:
        """KL(self ‖ prior) in nats, in float64."""
        scale = prior.deviation.double()
        shift = (self.mean.double() - prior.mean.double()) / scale
        excess = (self.deviation.double() / scale).square() - 1
        return max(float((shift.square() + excess - excess.log1p()).sum()) / 2, 0.0)

    def draw_once(self, prior: "Gaussian", generator: torch.Generator) -> tuple[Tensor, float]:
        """A draw w and log (d self/d prior)(w), both in float64. The generator is the CPU's."""
        noise = torch.randn(len(self.mean), generator=generator, dtype=torch.float64)
        mean, deviation, prior_mean, scale = (
            vector.cpu().double()
            for vector in (self.mean, self.deviation, prior.mean, prior.deviation)
        )
        under_prior = (mean - prior_mean + deviation * noise) / scale
        log_ratio = (under_prior.square() - noise.square()) / 2 + (scale / deviation).log()
        return mean + deviation * noise, float(log_ratio.sum())
