import copy
import weakref

import pytest
import torch
from core_encoders import Plain, with_batch_norm
from core_support import assert_same, seeded
from safetensors.torch import load, save
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus
from torch.nn.utils import prune
from torch.utils._python_dispatch import TorchDispatchMode

from pacssl.models.gaussian import Gaussian, GaussianModule

IMAGES = torch.randn(4, 3, 8, 8, generator=seeded())


def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def pruned():
    return prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5)


class Hooked(nn.Module):
    """Reaches its layers through closures, as feature extractors often do."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        outputs = self.outputs = {}
        self.first.register_forward_hook(lambda _, __, y: outputs.update(first=y))
        self.finish = lambda x: self.second(x)

    def forward(self, images):
        self.first(images)
        return self.finish(self.outputs.pop("first"))


class Recurrent(nn.LSTM):
    def __init__(self):
        super().__init__(8, 5, batch_first=True)

    def forward(self, images):
        return super().forward(images.flatten(1, 2))[0]


MODULES = pytest.mark.parametrize("build", [Plain, tied, pruned, Hooked, Recurrent])


def moved(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) / 20
    return model


def fixed_draw(model):
    torch.manual_seed(1)
    return model(IMAGES.to(model.mean))


@MODULES
def test_a_call_is_the_modules_under_one_draw_and_has_its_gradient(build):
    module = build().eval()
    model = moved(GaussianModule(module, sigma=0.1))
    fixed_draw(model).square().sum().backward()

    torch.manual_seed(1)
    noise = torch.randn_like(model.mean)
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    nn.utils.vector_to_parameters((model.mean + softplus(model.rho) * noise).detach(), weights)
    output = module(IMAGES)
    torch.testing.assert_close(fixed_draw(model), output)
    gradient = nn.utils.parameters_to_vector(torch.autograd.grad(output.square().sum(), weights))
    torch.testing.assert_close(model.mean.grad, gradient, rtol=1e-4, atol=1e-4)
    expected = gradient * noise * model.rho.sigmoid()
    torch.testing.assert_close(model.rho.grad, expected, rtol=1e-4, atol=1e-4)
    assert not torch.equal(model(IMAGES), model(IMAGES))


@MODULES
def test_the_mean_module_and_the_sampler_compute_with_the_models_own_weights(build):
    model = moved(GaussianModule(build().eval(), sigma=0.1).posterior())
    mean = model.mean_module()
    torch.manual_seed(1)
    drawn = model.sampler()(torch.default_generator)(IMAGES)
    torch.testing.assert_close(drawn, fixed_draw(model))
    with torch.no_grad():
        model.rho.fill_(-40)
    torch.testing.assert_close(mean(IMAGES), model(IMAGES))
    assert type(mean) is type(build())


def test_its_parameters_are_its_own_and_training_them_changes_nothing_else():
    module = nn.Sequential(with_batch_norm(), nn.Linear(6, 2).requires_grad_(False))
    before = copy.deepcopy(module.state_dict())
    prior = GaussianModule(module, sigma=0.1)
    posterior, prior_before = prior.posterior(), copy.deepcopy(prior.state_dict())
    assert [name for name, _ in nn.Sequential(posterior).named_parameters()] == ["0.mean", "0.rho"]
    assert len(posterior.mean) == 4 * 27 + 4 + 8
    optimizer = torch.optim.SGD(posterior.parameters(), 0.1)
    (posterior(IMAGES).sum() + posterior.kl()).backward()
    optimizer.step()
    posterior.sampler()(seeded())
    posterior.eval().double()
    assert posterior.exact_kl() > 0 and not posterior.network.training
    assert_same(module.state_dict(), before)
    assert_same(prior.state_dict(), prior_before)
    assert module.training and all(weight.grad is None for weight in module.parameters())


def test_both_kls_agree_with_torch_distributions():
    prior = moved(GaussianModule(tied(), sigma=0.1))
    posterior = prior.posterior()
    assert posterior.exact_kl() == 0 and posterior.kl() < 1e-5
    moved(posterior)
    q, p = (Normal(m.mean.double(), softplus(m.rho).double()) for m in (posterior, prior))
    expected = kl_divergence(q, p).sum()
    assert len(posterior.mean) == 64 + 2 * 8
    assert posterior.exact_kl() == pytest.approx(expected.item(), rel=1e-10)
    torch.testing.assert_close(posterior.kl(), expected.float())
    gradients = (
        torch.autograd.grad(kl, [*posterior.parameters()]) for kl in (posterior.kl(), expected)
    )
    torch.testing.assert_close(*gradients)


def test_a_certificate_reads_the_very_deviations_that_were_loaded():
    model = GaussianModule(nn.Linear(100, 10), sigma=1)
    stored, prior = (Gaussian(torch.randn(1010), torch.rand(1010) / 50) for _ in range(2))
    model.set_distribution(stored, prior)
    assert not torch.equal(softplus(model.rho), stored.deviation)
    assert model.exact_kl() == stored.kl(prior)
    stored.draw(seeded(), expected := torch.empty(1010))
    assert_same(nn.utils.parameters_to_vector(model.sampler()(seeded()).parameters()), expected)
    weights, log_ratio = stored.draw_once(prior, seeded())
    assert_same(model.draw_once(seeded()), (weights.float(), log_ratio))


class PeakMemory(TorchDispatchMode):
    """Records the most bytes that the results of PyTorch's operations hold at one time."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if isinstance(result := func(*args, **kwargs or {}), torch.Tensor):
            self.storages.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result


def test_making_a_posterior_and_drawing_from_it_hold_few_copies_of_the_weights():
    module = nn.Linear(2000, 2000, bias=False)
    with PeakMemory() as memory:
        model = GaussianModule(module, sigma=0.1, copy=False)
        model.reset_prior()
        model.sampler()(seeded())
    # The network, mean, rho, the prior's two vectors, and one or two that are temporary.
    assert 5 < memory.peak / module.weight.nbytes < 7
    with memory:
        model.exact_kl()
        model.draw_once(seeded())
    assert memory.peak / module.weight.nbytes < 11  # with two more in float64


def test_an_optimiser_still_trains_the_model_after_its_prior_is_reset():
    model = GaussianModule(tied(), sigma=0.1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model.reset_prior()
    model(IMAGES).sum().backward()
    optimizer.step()
    assert not torch.equal(model.mean, model.prior.mean)
    assert not torch.equal(model.distribution().deviation, model.prior.deviation)


def test_without_its_prior_it_gives_no_kl():
    model = GaussianModule(tied(), sigma=0.1)
    model.set_distribution(model.distribution(), prior=None)
    with pytest.raises(ValueError, match="without its prior"):
        model.exact_kl()


def test_a_state_dict_holds_the_distribution_its_prior_and_the_constants():
    model = moved(GaussianModule(Plain().eval(), sigma=0.1))
    model.set_distribution(model.distribution(), model.prior)
    other = GaussianModule(Plain().eval(), sigma=1)
    other.load_state_dict(load(save(other.state_dict())))
    state = load(save(nn.Sequential(model).state_dict()))
    nn.Sequential(other).load_state_dict(state)
    assert_same(fixed_draw(other), fixed_draw(model))
    assert other.exact_kl() == model.exact_kl()
    del state["0.network.frozen.weight"]
    with pytest.raises(RuntimeError, match=r"Missing.*frozen\.weight"):
        nn.Sequential(other).load_state_dict(state)


@pytest.mark.parametrize("change", [copy.deepcopy, nn.Module.double], ids=["copied", "moved"])
def test_draws_still_reach_the_network_after_it_is_copied_or_moved(change):
    model = GaussianModule(Plain().eval(), sigma=0.1)
    expected = model.sampler()(seeded(1))(IMAGES)
    model.sampler()(seeded(2))
    changed = change(model)
    output = changed.sampler()(seeded(1))(IMAGES.to(changed.mean))
    torch.testing.assert_close(output.float(), expected)


def test_it_moves_to_a_device_with_its_constants():
    model = GaussianModule(Plain(), sigma=0.1).to("meta")
    tensors = [model(IMAGES.to("meta")), model.kl(), *model.state_dict().values()]
    assert all(tensor.is_meta for tensor in tensors)


@pytest.mark.parametrize("sigma", [1e-6, 19, 1000])
def test_any_positive_sigma_is_the_deviation(sigma):
    deviations = softplus(GaussianModule(tied(), sigma).rho)
    torch.testing.assert_close(deviations, torch.full((80,), float(sigma)), rtol=1e-5, atol=0)
    with pytest.raises(ValueError, match="positive"):
        GaussianModule(tied(), -sigma)


@pytest.mark.parametrize("distance", [1e-4, 1])
def test_kl_agrees_with_torch_distributions(distance, monkeypatch):
    monkeypatch.setattr("pacssl.models.gaussian._BLOCK", 3000)
    prior = Gaussian(torch.randn(10_000), 0.01 + torch.rand(10_000))
    shift, stretch = distance * torch.randn(2, 10_000)
    posterior = Gaussian(prior.mean + shift, prior.deviation * stretch.exp())
    q, p = (Normal(g.mean.double(), g.deviation.double()) for g in (posterior, prior))
    assert posterior.kl(prior) == pytest.approx(float(kl_divergence(q, p).sum()), rel=1e-8)
    assert prior.kl(prior) == 0


def test_the_log_ratio_is_that_of_the_draw(monkeypatch):
    monkeypatch.setattr("pacssl.models.gaussian._BLOCK", 300)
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
