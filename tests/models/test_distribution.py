import pytest
import torch
from core_support import seeded
from torch.distributions import Normal, kl_divergence

from pacssl.models.distribution import Gaussian


@pytest.mark.parametrize("distance", [1e-4, 1])
def test_kl_agrees_with_torch_distributions(distance, monkeypatch):
    monkeypatch.setattr("pacssl.models.distribution._BLOCK", 3000)
    prior = Gaussian(torch.randn(10_000), 0.01 + torch.rand(10_000))
    shift, stretch = distance * torch.randn(2, 10_000)
    posterior = Gaussian(prior.mean + shift, prior.deviation * stretch.exp())
    q, p = (Normal(g.mean.double(), g.deviation.double()) for g in (posterior, prior))
    assert posterior.kl(prior) == pytest.approx(float(kl_divergence(q, p).sum()), rel=1e-8)
    assert prior.kl(prior) == 0


def test_the_log_ratio_is_that_of_the_draw(monkeypatch):
    monkeypatch.setattr("pacssl.models.distribution._BLOCK", 300)
    prior = Gaussian(torch.randn(1000), 0.01 + torch.rand(1000))
    posterior = Gaussian(prior.mean + torch.randn(1000) / 50, prior.deviation * 0.9)
    q, p = (Normal(g.mean.double(), g.deviation.double()) for g in (posterior, prior))
    draw, log_ratio = posterior.draw_once(prior, seeded())
    assert log_ratio == pytest.approx(float((q.log_prob(draw) - p.log_prob(draw)).sum()), rel=1e-9)
    assert float(((draw - q.loc) / q.scale).std()) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_draw_is_rounded_only_once(dtype):
    gaussian, out = Gaussian(torch.randn(1000), torch.rand(1000)), torch.empty(1000, dtype=dtype)
    gaussian.draw(seeded(1), out)
    exact = gaussian.mean + gaussian.deviation * torch.randn(1000, generator=seeded(1))
    torch.testing.assert_close(out.float(), exact, rtol=torch.finfo(dtype).eps / 2, atol=1e-6)
