import math

import pytest
import torch
from core_support import (
    CPU,
    SHAPE,
    DyingCheckpoint,
    Killed,
    assert_same,
    augmenter_for,
    gaussian_for,
    seeded,
    tiny_recipe,
)
from torch import nn
from training.support import DATA, trained_posterior, trained_prior

from pacssl.config.recipe import loss_of
from pacssl.losses.joint_embedding import VICReg
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.gaussian import GaussianModule
from pacssl.stages.training import fit_prior
from pacssl.training.fit_settings import FitSettings
from pacssl.training.objectives import classic, quadratic
from pacssl.training.trainer import Trainer, train
from pacssl.utils.errors import InputError

LOSS = VICReg(dim=4, batch_size=16)
POINTS = torch.randn(64, 10, generator=seeded())


def jitter(points, generator):
    return points + torch.randn(points.shape, generator=generator) / 10


def plain_model():
    return GaussianModule(nn.Sequential(nn.Linear(10, 20), nn.Dropout(), nn.Linear(20, 4)), 0.01)


def same(first, second):
    (model, curve), (other, other_curve) = first, second
    return curve == other_curve and all(map(torch.equal, model.parameters(), other.parameters()))


def test_any_module_trains_on_a_tensor_or_an_array():
    prior = plain_model()
    copy, settings = prior.posterior(), FitSettings(epochs=8, learning_rate=0.02, eta=1e-6)
    curve = train(prior, POINTS, jitter, LOSS, classic, settings)
    assert curve[-1]["loss"] < curve[0]["loss"] - 0.1
    assert curve[-1]["kl"] == pytest.approx(prior.exact_kl(), rel=0.01)
    assert same(
        (prior, curve), (copy, train(copy, POINTS.numpy(), jitter, LOSS, classic, settings))
    )
    assert all(weight.grad is None for weight in prior.network.parameters())


@pytest.mark.parametrize("normalise", [True, False])
def test_an_objective_gets_the_risk_and_what_it_asks_for(normalise):
    calls = []

    def without_kl(risk, kl, n, eta, n_bound, unknown=5):
        calls.append((risk.item(), n, eta, n_bound, unknown))
        return risk

    settings = FitSettings(epochs=1, learning_rate=0.01, eta=3, normalise_loss=normalise)
    (row,) = train(plain_model(), POINTS[:16], jitter, LOSS, without_kl, settings, n_bound=7)
    low, high = LOSS.range if normalise else (0, 1)
    assert calls == [(pytest.approx((row["loss"] - low) / (high - low)), 16, 3, 7, 5)]


def test_the_quadratic_objective_solves_the_refined_pinsker_inequality():
    """It is the largest p with (p − risk)² / 2p ≤ (η·KL + log(2√n/δ)) / n."""
    bound = quadratic(torch.tensor(0.1), torch.tensor(60.0), 400, eta=0.5).item()
    assert bound > 0.1
    assert (bound - 0.1) ** 2 / (2 * bound) == pytest.approx((30 + math.log(40 / 0.04)) / 400)


def test_too_few_images_for_a_batch_are_refused():
    with pytest.raises(InputError, match="15 images are too few for a batch of 16"):
        train(plain_model(), POINTS[:15], jitter, LOSS, classic, tiny_recipe().prior)


@pytest.mark.parametrize(
    ("kind", "learns_mean", "learns_deviation"),
    [("probabilistic", True, True), ("deterministic", True, False), ("random", False, False)],
)
def test_what_each_kind_of_prior_learns(kind, learns_mean, learns_deviation):
    recipe = tiny_recipe(prior={"kind": kind, "epochs": 1, "sigma": 0.05})
    prior, curve = trained_prior(recipe)
    assert torch.equal(prior.mean, gaussian_for(recipe).mean) != learns_mean
    assert bool((prior.distribution().deviation != 0.05).any()) == learns_deviation
    assert len(curve) == learns_mean


@pytest.mark.parametrize(
    ("name", "precision"),
    [*((name, "float32") for name in ("vicreg", "bt", "scl", "simclr")), ("vicreg", "bfloat16")],
)
def test_the_loss_falls(name, precision):
    recipe = tiny_recipe(loss={"name": name}, prior={"epochs": 6, "learning_rate": 0.01})
    frozen = tiny_recipe(loss={"name": name}, prior={"epochs": 2, "learning_rate": 1e-12})
    prior, curve = trained_prior(recipe, None, precision)
    untrained = min(epoch["loss"] for epoch in trained_prior(frozen, None, precision)[1])
    assert curve[-1]["loss"] < untrained - 0.1
    assert prior.mean.dtype == prior.distribution().deviation.dtype == torch.float32


@pytest.mark.parametrize("objective", ["classic", "bernstein"])
def test_eta_holds_the_posterior_near_the_prior(objective):
    def kl(eta):
        settings = {"eta": eta, "objective": objective, "epochs": 3, "learning_rate": 1e-3}
        return trained_posterior(tiny_recipe(posterior=settings))[1][-1]["kl"]

    assert 0 < kl(10) < kl(0) / 10


def test_the_seed_decides_every_bit():
    first, second, other = (trained_prior(tiny_recipe(seed=seed)) for seed in (0, 0, 1))
    assert same(first, second) and not same(first, other)


@pytest.mark.parametrize(
    ("fit", "changes", "precision", "steps"),
    [
        (trained_prior, {}, "float32", 8),
        (trained_prior, {}, "bfloat16", 8),
        (trained_prior, {"prior": {"epochs": 2, "kind": "deterministic"}}, "float32", 8),
        (trained_posterior, {"posterior": {"optimizer": "sgd"}}, "float32", 6),
    ],
)
def test_a_resumed_training_ends_as_an_uninterrupted_one(
    fit, changes, precision, steps, checkpoint
):
    recipe = tiny_recipe(**changes)
    uninterrupted, saves = fit(recipe, None, precision), []
    for last in (1, 4, 5, steps):
        dying = DyingCheckpoint(checkpoint.path, "key", last)
        with pytest.raises(Killed):
            fit(recipe, dying, precision)
        saves += dying.saves
    assert saves == list(range(1, steps + 1))
    resumed = fit(recipe, checkpoint, precision)
    assert same(resumed, uninterrupted)
    assert_same(vars(resumed[0].distribution()), vars(uninterrupted[0].distribution()))


@pytest.mark.parametrize("saving", [False, True])
def test_a_loss_that_is_not_finite_names_its_step(saving, checkpoint):
    recipe, calls = tiny_recipe(), iter(range(1, 100))
    augmenter, dying = augmenter_for(recipe), DyingCheckpoint(checkpoint.path, "key")

    def spoil_the_third(images, generator):
        return augmenter(images, generator) * (math.nan if next(calls) == 3 else 1)

    model = gaussian_for(recipe)
    with pytest.raises(InputError, match=r"step 3 of 8\. Lower prior\.learning_rate"):
        fit_prior(recipe, model, spoil_the_third, DATA.prior, dying if saving else checkpoint)
    assert dying.saves == ([1, 2] if saving else [])


@pytest.mark.parametrize("saving", [False, True])
def test_weights_that_the_last_step_broke_are_neither_stored_nor_returned(saving, checkpoint):
    recipe, calls = tiny_recipe(), iter(range(1, 100))
    model, dying = gaussian_for(recipe), DyingCheckpoint(checkpoint.path, "key")
    first = next(model.network.parameters())
    first.register_hook(lambda gradient: gradient * (math.nan if next(calls) == 8 else 1))
    with pytest.raises(InputError, match="weights or gradients are not finite after step 8 of 8"):
        trained_prior(recipe, dying if saving else checkpoint, model=model)
    assert dying.saves == (list(range(1, 8)) if saving else [])


@pytest.mark.parametrize("stride", [2, 3])
def test_bfloat16_has_the_gradient_of_float32_on_a_map_narrower_than_the_stride(stride):
    settings = EncoderSettings(name="core_encoders:shrunk_to_a_pixel", arguments={"stride": stride})
    recipe, images = tiny_recipe(), torch.randn(32, 3, 8, 8, generator=seeded())

    def gradient(precision):
        model = build_encoder(settings, SHAPE, 0).into_gaussian(0.01, CPU, precision)
        trainer = Trainer(model, loss_of(recipe), classic, recipe.prior, n=1)
        for size in (48 * 48 * 9, 48 * 48 * 18):
            torch.full((size,), torch.nan)  # what unwritten memory will hold
        with trainer.attached():
            model.network.features(images).sum().backward()
        return trainer.gradient.float()

    for _ in range(5):
        torch.testing.assert_close(gradient("bfloat16"), gradient("float32"), rtol=0.05, atol=0.5)
