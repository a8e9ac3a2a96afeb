"""The written-out derivatives, against autograd and the formulas of the objectives."""

import copy
import math

import pytest
import torch
from core_support import (
    SHAPE,
    augmenter_for,
    gaussian_for,
    off_diagonal,
    on_sphere,
    pictures,
    tiny_recipe,
)
from miniature import ROOT
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import normalize, softplus

from pacssl.config.recipe import loss_of
from pacssl.losses.loss import Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.models.distribution import Gaussian
from pacssl.models.encoder import build_encoder
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.reproducibility import stream
from pacssl.store.tensor_files import read_tensors
from pacssl.training import optimizers
from pacssl.training.fit_settings import PriorSettings
from pacssl.training.objectives import bernstein, classic
from pacssl.training.optimizers import FlatOptimizer
from pacssl.training.trainer import Trainer

RELEASE = ROOT / "tests" / "fixtures" / "release-1"


def written_out(objective, loss, pairs, kl, eta, n):
    width = loss.range[1] - loss.range[0]
    if objective is classic:
        return loss.value(pairs) / width + ((eta * kl + math.log(n**0.5 / 0.04)) / (2 * n)).sqrt()
    upper = {}
    if isinstance(loss, SimCLR):  # the pivot is the batch's mean denominator
        pivot = off_diagonal(loss.pivot_term(pairs)).mean().item()
        loss = loss.model_copy(update={"pivot": pivot})
    for name, values in loss.terms(pairs).items():
        values, k = (off_diagonal(values), n / 2) if values.ndim == 2 else (values, n)
        complexity = eta * kl + math.log(2 / 0.04)
        upper[name] = values.mean() + (2 * values.var(correction=0) * complexity / k).sqrt()
    return loss.combine(upper) / width


@pytest.mark.parametrize("name", ["vicreg", "simclr"])
@pytest.mark.parametrize("objective", [classic, bernstein])
def test_a_step_follows_autograd(objective, name, monkeypatch):
    monkeypatch.setattr("pacssl.models.reparametrisation.BLOCK", 500)
    recipe = tiny_recipe(loss={"name": name}, prior={"optimizer": "sgd", "momentum": 0, "eta": 0.5})
    model, augmenter, loss = gaussian_for(recipe), augmenter_for(recipe), loss_of(recipe)
    mean = model.mean.detach()
    start = Gaussian(mean.clone(), 0.03 + torch.rand_like(mean) / 20)
    model.set_distribution(Gaussian(mean, start.deviation), prior=start)
    with torch.no_grad():
        model.mean += torch.randn_like(mean) / 50
        model.rho += torch.randn_like(mean) / 5
    before = [vector.detach().double().requires_grad_() for vector in model.parameters()]
    images = torch.from_numpy(pictures(16)[0])
    trainer = Trainer(model, loss, objective, recipe.prior, n=100)
    trainer.gradient.fill_(1)
    with trainer.attached():
        _, reported_loss, reported_kl = trainer.step(0, images, augmenter, learning_rate=1)

    q = Normal(before[0], softplus(before[1]))
    noise = ((trainer.weights - q.loc) / q.scale).detach()
    assert float(noise.std()) == pytest.approx(1, abs=0.1)
    views = augmenter(torch.cat([images, images]), stream(mean.device, 0, "views", 0))
    drawn = model.unflatten(q.loc + q.scale * noise)
    encoder = build_encoder(recipe.encoder, SHAPE, 0).double()
    features = torch.func.functional_call(
        encoder.backbone, _below("backbone.", drawn), views.double()
    )
    pairs = Pairs(
        normalize(torch.func.functional_call(encoder.head, _below("head.", drawn), features))
    )
    kl = kl_divergence(q, Normal(start.mean.double(), start.deviation.double())).sum()
    torch.testing.assert_close(reported_loss.float(), loss.value(pairs).float())
    torch.testing.assert_close(reported_kl, kl.float())
    slopes = torch.autograd.grad(written_out(objective, loss, pairs, kl, 0.5, 100), before)
    for old, new, slope in zip(before, model.parameters(), slopes, strict=True):
        torch.testing.assert_close(old - new, slope, rtol=1e-3, atol=5e-7)


def _below(prefix, weights):
    return {k.removeprefix(prefix): weight for k, weight in weights.items() if k.startswith(prefix)}


def test_a_step_is_the_one_that_the_modules_own_autograd_gives(monkeypatch):
    def objective(risk, kl, n):
        return risk + kl / n

    first, second = nn.Linear(5, 5), nn.Linear(5, 5)
    second.weight = first.weight
    module = nn.Sequential(first, nn.Tanh(), second, nn.Linear(5, 6).requires_grad_(False))
    model, images = GaussianModule(module, sigma=0.1), torch.randn(8, 5)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) / 10
    reference, loss = copy.deepcopy(model), SimCLR(dim=6, batch_size=8)
    trainer = Trainer(model, loss, objective, PriorSettings(optimizer="sgd", momentum=0), n=50)
    with trainer.attached():
        trainer.step(0, images, lambda batch, _: batch, learning_rate=1)

    noise = ((trainer.weights - reference.mean) / softplus(reference.rho)).detach()
    monkeypatch.setattr(torch, "randn_like", lambda _: noise)
    value = loss.value(Pairs(normalize(reference(torch.cat([images, images])))))
    objective(value / loss.range[1], reference.kl(), 50).backward()
    for old, new in zip(reference.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(old - new, old.grad, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("batch", ["spread out", "two clusters"])
def test_the_bernstein_objective_stays_finite_at_the_lowest_temperature(batch):
    loss = SimCLR(tau=0.03, variant="original", dim=128, batch_size=300)
    embeddings = on_sphere(600, 128)
    if batch == "two clusters":
        embeddings = embeddings[:2].repeat(300, 1)
    kl, pairs = torch.tensor(1.0), Pairs(embeddings.float().requires_grad_())
    found = bernstein(loss.value(pairs), kl, 1000, loss=loss, pairs=pairs)
    expected = written_out(bernstein, loss, Pairs(embeddings), kl, 1, 1000)
    assert found.item() == pytest.approx(expected.item(), rel=1e-3)
    assert torch.autograd.grad(found, pairs.embeddings)[0].isfinite().all()


def test_the_fast_softplus_keeps_tiny_deviations():
    rho = torch.linspace(-40, 20, 601)
    found = optimizers._softplus(rho)
    torch.testing.assert_close(found, rho.double().exp().log1p().float(), atol=0, rtol=1e-6)


def test_a_checkpoint_of_the_first_release_fills_the_optimisers():
    stored, header = read_tensors(next(RELEASE.rglob("*.checkpoint")), "checkpoint")
    mean, settings = stored["mean/vector"], PriorSettings()
    state = optimizers.GaussianUpdater(gaussian_for(tiny_recipe()), settings, 0).state
    assert {*state, "history"} == set(stored)

    ours, gradient = FlatOptimizer(mean.clone(), settings), torch.randn_like(mean) / 100
    for name, tensor in ours.state.items():
        tensor.copy_(stored[f"mean/{name}"])
    ours.update(gradient, 0.1)
    step = header["done"] + 1
    momentum = stored["mean/momentum"].lerp(gradient, 0.1) / (1 - 0.9**step)
    square = stored["mean/square"].lerp(gradient**2, 0.001) / (1 - 0.999**step)
    torch.testing.assert_close(ours.state["vector"], mean - 0.1 * momentum / (square.sqrt() + 1e-8))
    assert ours.state["steps"] == step
