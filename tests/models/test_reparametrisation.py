"""The draws and the KL divergence of training, against autograd and `torch.distributions`."""

import pytest
import torch
from core_support import assert_same
from torch import nn
from torch.distributions import Normal, kl_divergence

from pacssl.models import reparametrisation
from pacssl.models.gaussian import GaussianModule
from pacssl.models.reparametrisation import KL, Draw


class Weights(nn.Module):
    """Its output is its weights."""

    def __init__(self, count):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(count) / 20)

    def forward(self):
        return self.weights.clone()


def test_the_derivatives_agree_with_finite_differences(monkeypatch):
    monkeypatch.setattr(reparametrisation, "BLOCK", 4)
    mean, rho, noise, prior_mean, prior_rho = torch.randn(5, 10, dtype=torch.float64)
    parameters = mean.clone().requires_grad_(), rho.clone().requires_grad_()
    # This also runs each backward pass repeatedly, as retain_graph=True does.
    assert torch.autograd.gradcheck(Draw.apply, (*parameters, noise))
    assert torch.autograd.gradcheck(KL.apply, (*parameters, prior_mean, prior_rho.exp()))


def test_second_derivatives_are_refused_and_not_silently_zero():
    model = GaussianModule(Weights(3), sigma=0.1)
    for value in model().square().sum(), model.kl():
        with pytest.raises(RuntimeError, match="only first derivatives"):
            torch.autograd.grad(value, model.mean, create_graph=True)


def test_a_penalty_on_the_gradient_by_the_input_trains_the_weights():
    model, inputs = GaussianModule(nn.Linear(3, 1, bias=False), 1e-6), torch.ones(3)
    (slope,) = torch.autograd.grad(model(inputs.requires_grad_()), inputs, create_graph=True)
    slope.square().sum().backward()
    torch.testing.assert_close(model.mean.grad, 2 * model.mean.detach())


def test_the_kl_of_millions_of_weights_is_accurate_close_to_the_prior():
    posterior = GaussianModule(Weights(2_000_000), sigma=0.01).posterior()
    assert posterior.kl() < 1e-5
    with torch.no_grad():
        posterior.mean += torch.randn_like(posterior.mean) * 1e-6
        posterior.rho += torch.randn_like(posterior.rho) * 1e-4
        own = Normal(posterior.mean.double(), posterior.rho.double().exp().log1p())
        prior = Normal(posterior.prior.mean.double(), posterior.prior.deviation.double())
        expected = float(kl_divergence(own, prior).sum())
        assert expected < 0.1 and float(posterior.kl()) == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def large():
    return GaussianModule(Weights(300_000), sigma=0.1).posterior()


def test_pooled_noise_is_standard_normal_follows_the_seed_and_serves_several_forwards(large):
    torch.manual_seed(1)
    draws = torch.stack([large.train()(), large()])
    noises = ((draws - large.mean) / 0.1).detach()
    torch.testing.assert_close(noises.cov(), torch.eye(2), atol=0.01, rtol=0)
    (by_rho,) = torch.autograd.grad(draws[0].sum() + 3 * draws[1].sum(), large.rho)
    torch.testing.assert_close(by_rho, (noises[0] + 3 * noises[1]) * large.rho.sigmoid())
    torch.manual_seed(1)
    assert_same(large(), draws[0])


@pytest.mark.parametrize(("training", "gradients"), [(False, True), (True, False), (True, True)])
def test_only_training_with_gradients_goes_without_fresh_noise(large, training, gradients):
    torch.manual_seed(1)
    fresh = large.mean + 0.1 * torch.randn_like(large.mean)
    torch.manual_seed(1)
    with torch.set_grad_enabled(gradients):
        is_fresh = torch.allclose(large.train(training)(), fresh, atol=1e-6)
    assert is_fresh != (training and gradients)
