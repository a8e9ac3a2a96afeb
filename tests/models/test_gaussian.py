import copy
import io
import pickle
import weakref

import pytest
import torch
from core_encoders import Plain, with_batch_norm
from core_support import assert_same, seeded
from safetensors.torch import load, save
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus
from torch.nn.utils import parametrizations, prune
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from pacssl.models.distribution import Gaussian
from pacssl.models.gaussian import GaussianModule
from pacssl.utils.errors import InputError

IMAGES = torch.randn(4, 3, 8, 8, generator=seeded())


def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def repeated():
    layer = nn.Linear(8, 8)
    return nn.Sequential(layer, nn.Tanh(), layer)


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


class Attending(nn.TransformerEncoderLayer):
    def __init__(self):
        super().__init__(8, 2, 16, batch_first=True)

    def forward(self, images):
        return super().forward(images.flatten(1, 2))


class Embedding(nn.Embedding):
    """Changes its weight in place, and has a sparse gradient."""

    def __init__(self):
        super().__init__(5, 3, max_norm=1, sparse=True)

    def forward(self, images):
        return super().forward(images.abs().long().clamp(max=4)).mean(1)


def parametrised():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    return nn.Sequential(
        parametrizations.weight_norm(first), parametrizations.spectral_norm(second)
    )


def partly_unused():
    layer = nn.Linear(8, 8)
    layer.unused = nn.Parameter(torch.ones(()))
    return layer


MODULES = pytest.mark.parametrize(
    "build",
    [
        Plain,
        tied,
        repeated,
        pruned,
        parametrised,
        partly_unused,
        Hooked,
        Recurrent,
        Attending,
        Embedding,
    ],
)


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
    parts = torch.autograd.grad(output.square().sum(), weights, materialize_grads=True)
    gradient = torch.cat([part.to_dense().flatten() for part in parts])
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
    assert type(mean).__name__ == type(build()).__name__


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
    tensors = [model(IMAGES.to("meta")), model.kl(), *model.buffers(), *model.network.buffers()]
    assert all(tensor.is_meta for tensor in tensors)


@pytest.mark.parametrize("sigma", [1e-6, 19, 1000])
def test_any_positive_sigma_is_the_deviation(sigma):
    model = GaussianModule(tied(), sigma)
    assert model.kl() < 1e-6
    deviations = softplus(model.rho)
    torch.testing.assert_close(deviations, torch.full((80,), float(sigma)), rtol=1e-5, atol=0)
    with pytest.raises(ValueError, match="positive"):
        GaussianModule(tied(), -sigma)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Sequential(nn.LazyLinear(3)), "0.weight is lazy"),
        (nn.Linear(2, 2, dtype=torch.cfloat), "weight is complex"),
        (torch.sin, "takes a torch.nn.Module"),
    ],
)
def test_a_module_that_cannot_be_wrapped_is_refused(module, cause):
    with pytest.raises(InputError, match=cause):
        GaussianModule(module, sigma=0.1)


def through_torch_save(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("build", [Plain, tied, repeated, pruned, Recurrent])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_torch_save, through_pickle])
def test_a_copy_of_a_used_posterior_is_equal_and_independent(build, duplicate):
    model = moved(GaussianModule(build(), sigma=0.1).posterior())
    size = len(pickle.dumps(model))
    model.sampler()(seeded())
    expected = fixed_draw(model)
    assert len(pickle.dumps(model)) < 1.1 * size
    other = duplicate(model)
    other.check_unchanged()
    assert_same(fixed_draw(other), expected)
    assert other.exact_kl() == model.exact_kl() > 0 and other.is_posterior
    moved(other).sampler()(seeded(1))
    assert_same(fixed_draw(model), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_for_the_network_and_leaves_the_distribution_exact(dtype):
    model = moved(GaussianModule(Plain(), sigma=0.1).posterior())
    expected, kl = fixed_draw(model), model.exact_kl()
    model.to(dtype).check_unchanged()
    torch.manual_seed(1)
    output = model(IMAGES.to(dtype))
    assert output.dtype == model.mean_module().linear.weight.dtype == dtype
    torch.testing.assert_close(output.float(), expected, atol=0.05, rtol=0.05)
    (output.sum() + model.kl()).backward()
    assert model.exact_kl() == kl and model.rho.grad.dtype == torch.float32


def test_under_autocast_each_call_has_its_own_draw_and_the_kl_keeps_its_precision():
    model = moved(GaussianModule(tied(), sigma=0.1).posterior())
    with torch.autocast("cpu"):
        first, second, kl = model(IMAGES), model(IMAGES), model.kl()
    assert first.dtype == torch.bfloat16 and not torch.equal(first, second)
    assert_same(kl, model.kl())
    (first.sum() + second.sum() + kl).backward()
    assert model.mean.grad.isfinite().all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("build", [Plain, Recurrent])
def test_it_computes_without_gradients_and_trains_afterwards(mode, build):
    prior = GaussianModule(build(), sigma=0.1)
    with mode():
        model = prior.posterior()
        output, kl = fixed_draw(model), model.kl()
        model.sampler()(seeded())
    assert not (output.requires_grad or kl.requires_grad)
    torch.testing.assert_close(fixed_draw(model), output)
    (model(IMAGES).sum() + model.kl()).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert model.exact_kl() > 0


def test_it_passes_on_keywords_and_any_output():
    model = GaussianModule(nn.MultiheadAttention(8, 2, batch_first=True), sigma=0.1)
    output, weights = model(IMAGES[0], key=IMAGES[1], value=IMAGES[2], need_weights=False)
    assert output.shape == IMAGES[0].shape and weights is None


@pytest.mark.parametrize("name", ["Adafactor", "AdamW", "LBFGS", "RMSprop", "SGD"])
def test_an_optimiser_brings_the_posterior_back_towards_its_prior(name):
    model = moved(GaussianModule(tied(), sigma=0.1).posterior())
    optimizer, before = getattr(torch.optim, name)(model.parameters(), 1e-3), model.exact_kl()

    def closure():
        optimizer.zero_grad()
        (kl := model.kl()).backward()
        return kl

    optimizer.step(closure)
    assert model.exact_kl() < before


def test_its_repr_shows_the_network_and_the_number_of_weights():
    text = repr(GaussianModule(nn.Linear(100, 10), sigma=0.1).posterior())
    assert "1,010 weights, is_posterior=True" in text and "Linear(in_features=100" in text


def test_gradient_checkpointing_works_around_it_and_is_refused_inside():
    class Checkpointed(nn.Linear):
        def forward(self, images):
            return checkpoint(super().forward, images, use_reentrant=False)

    with pytest.raises(RuntimeError, match="checkpointing inside"):
        GaussianModule(Checkpointed(8, 8), sigma=0.1)(IMAGES)
    model = GaussianModule(tied(), sigma=0.1)
    expected = torch.autograd.grad(fixed_draw(model).sum(), model.rho)
    torch.manual_seed(1)
    output = checkpoint(model, IMAGES, use_reentrant=False)
    assert_same(torch.autograd.grad(output.sum(), model.rho), expected)
