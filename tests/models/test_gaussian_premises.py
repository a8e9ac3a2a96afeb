"""Only a posterior's means and deviations may learn from the sample."""

import copy

import pytest
import torch
from core_encoders import Plain, Remembering, with_batch_norm
from core_support import assert_same, seeded
from safetensors.torch import load, save
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from pacssl.models.gaussian import GaussianModule
from pacssl.utils.errors import InputError

IMAGES = torch.randn(4, 3, 8, 8, generator=seeded())


def fit(model):
    """Train as a user does, with the model inside another module."""
    whole = nn.Sequential(model).train()
    optimizer = torch.optim.SGD(whole.parameters(), 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        (whole(IMAGES).square().mean() + model.kl() / 1000).backward()
        optimizer.step()
    return model


def constants(model):
    return {k: t.clone() for k, t in model.state_dict().items() if k.startswith("network.")}


def with_instance_norm():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4, track_running_stats=True))


@pytest.mark.parametrize(
    "build", [with_batch_norm, with_instance_norm, lambda: spectral_norm(nn.Linear(8, 8))]
)
def test_a_prior_learns_its_buffers_and_its_posterior_keeps_them(build):
    prior = GaussianModule(build(), sigma=0.1)
    untrained = constants(prior)
    learnt = constants(fit(prior))
    assert not all(map(torch.equal, untrained.values(), learnt.values()))
    with pytest.raises(InputError, match=r"network\..* changed after the prior was fixed"):
        prior.check_unchanged()

    posterior = fit(prior.posterior())
    posterior.check_unchanged()
    assert_same(constants(posterior), learnt)
    assert posterior.exact_kl() > 0 and posterior.training


def test_a_posterior_trains_the_function_that_is_certified():
    posterior = fit(GaussianModule(with_batch_norm(), sigma=0.1)).posterior()
    outputs = []
    for mode in True, False:
        torch.manual_seed(1)
        outputs.append(posterior.train(mode)(IMAGES))
    assert_same(*outputs)
    assert GaussianModule(nn.GRU(2, 2), sigma=0.1).posterior().train().network.training


def test_a_loaded_posterior_keeps_its_buffers_too():
    posterior = fit(fit(GaussianModule(with_batch_norm(), sigma=0.1)).posterior())
    loaded = GaussianModule(with_batch_norm(), sigma=1).double()
    loaded.load_state_dict(load(save(posterior.state_dict())))
    loaded.float()(IMAGES)
    fit(loaded).check_unchanged()
    assert_same(constants(loaded), constants(posterior))


def test_what_happens_to_the_prior_later_does_not_reach_the_posterior():
    prior = GaussianModule(with_batch_norm(), sigma=0.1)
    prior.rho.requires_grad_(False)
    optimizer = torch.optim.SGD(prior.parameters(), 0.1)
    prior(IMAGES).sum().backward()
    posterior = prior.posterior()
    before = copy.deepcopy(posterior.state_dict())
    assert posterior.mean.grad is None and posterior.rho.requires_grad
    posterior(IMAGES).sum().backward()
    optimizer.step()
    fit(prior)
    assert_same(posterior.state_dict(), before)
    assert posterior.exact_kl() == 0


CHANGES = {
    "prior_mean": lambda model: model.prior_mean.copy_(model.mean.detach()),
    "prior_deviation": lambda model: model.prior.deviation.mul_(1.001),
    "frozen.bias": lambda model: model.network.frozen.bias.data[0].add_(1e-6),
    "order": lambda model: setattr(model.network, "order", model.network.order.flip(0)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed_even_after_copying_moving_or_saving(name):
    posterior = fit(GaussianModule(Plain(), sigma=0.1).posterior())
    CHANGES[name](posterior)
    loaded = GaussianModule(Plain(), sigma=0.1).posterior()
    loaded.load_state_dict(posterior.state_dict())
    for model in posterior, loaded, copy.deepcopy(posterior).double():
        with pytest.raises(InputError, match=f"^(network.)?{name} changed"):
            model.check_unchanged()
    with pytest.raises(InputError, match=name):
        posterior.half().check_unchanged()


def test_a_module_that_learns_even_in_evaluation_mode_or_gains_a_layer_is_noticed():
    with pytest.raises(InputError, match="seen changed"):
        fit(GaussianModule(Remembering(), sigma=0.1).posterior()).check_unchanged()
    posterior = GaussianModule(with_batch_norm(), sigma=0.1).posterior()
    posterior.network.append(nn.Linear(6, 2))
    with pytest.raises(InputError, match=r"3\.weight changed"):
        posterior.check_unchanged()
