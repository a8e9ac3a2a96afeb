import math

import pytest
import torch
from core_support import (
    SHAPE,
    DyingCheckpoint,
    Killed,
    augmenter_for,
    network_for,
    off_diagonal,
    on_sphere,
    pictures,
    seeded,
    tiny_dataset,
    tiny_recipe,
)
from miniature import ROOT
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import normalize, softplus

from pacssl.config.recipe import PriorSettings
from pacssl.losses.pairs import Pairs
from pacssl.losses.registry import loss_of
from pacssl.losses.simclr import SimCLR
from pacssl.models.encoder import build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.runtime.seeds import stream
from pacssl.runtime.tensors import read_tensors
from pacssl.training import muon, variational
from pacssl.training.fitting import fit_posterior, fit_prior
from pacssl.training.objectives import bernstein, classic
from pacssl.training.optimizer import Optimizer, learning_rate
from pacssl.training.trainer import Trainer
from pacssl.utils.errors import InputError

DATA = tiny_dataset()
RELEASE = ROOT / "tests" / "fixtures" / "release-1"


def prior_of(recipe, checkpoint, precision="float32"):
    network = network_for(recipe, precision)
    return fit_prior(recipe, network, augmenter_for(recipe), DATA.prior, checkpoint)


def posterior_of(recipe, checkpoint, precision="float32"):
    network = network_for(recipe, precision)
    prior = Gaussian.around(network.initial, 0.01)
    return fit_posterior(recipe, network, augmenter_for(recipe), prior, DATA, checkpoint)


def same(first, second):
    return first[1] == second[1] and all(
        map(torch.equal, vars(first[0]).values(), vars(second[0]).values())
    )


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
    monkeypatch.setattr(variational, "_BLOCK", 500)
    plain_step = {"optimizer": "sgd", "momentum": 0, "schedule": "constant", "learning_rate": 1}
    recipe = tiny_recipe(loss={"name": name}, prior=plain_step)
    network, augmenter, loss = network_for(recipe), augmenter_for(recipe), loss_of(recipe)
    start = Gaussian(network.initial, 0.03 + torch.rand_like(network.initial) / 20)
    weights = variational.GaussianWeights(start, recipe.prior, 0)
    mean, rho = weights.state["mean/vector"], weights.state["rho/vector"]
    mean += torch.randn_like(mean) / 50
    rho += torch.randn_like(rho) / 5
    before = [vector.double().requires_grad_() for vector in (mean, rho)]
    images = torch.from_numpy(pictures(16)[0])
    network.gradient.fill_(1)
    steer = objective(loss, 0.5, 100)
    reported = Trainer(network, weights, augmenter, loss, steer, recipe.prior, 0, 1).step(images)

    q = Normal(before[0], softplus(before[1]))
    noise = ((network.weights - q.loc) / q.scale).detach()
    assert float(noise.std()) == pytest.approx(1, abs=0.1)
    views = augmenter(torch.cat([images, images]), stream(network.device, 0, "views", 0))
    drawn = network.unflatten(q.loc + q.scale * noise)
    encoder = build_encoder(recipe.encoder, SHAPE, 0)
    pairs = Pairs(normalize(torch.func.functional_call(encoder, drawn, views.double())[1]))
    kl = kl_divergence(q, Normal(start.mean.double(), start.deviation.double())).sum()
    torch.testing.assert_close(reported, torch.stack([loss.value(pairs), kl]).float())
    slopes = torch.autograd.grad(written_out(objective, loss, pairs, kl, 0.5, 100), before)
    for old, new, slope in zip(before, (mean, rho), slopes, strict=True):
        torch.testing.assert_close(old - new, slope, rtol=1e-3, atol=5e-7)


@pytest.mark.parametrize("batch", ["spread out", "two clusters"])
def test_the_bernstein_objective_bears_the_lowest_temperature(batch):
    loss = SimCLR(tau=0.03, variant="original", dim=128, batch_size=300)
    embeddings = on_sphere(600, 128)
    if batch == "two clusters":
        embeddings = embeddings[:2].repeat(300, 1)
    kl, pairs = torch.tensor(1.0), Pairs(embeddings.float().requires_grad_())
    found = bernstein(loss, 1, 1000)(pairs, loss.value(pairs), kl)
    expected = written_out(bernstein, loss, Pairs(embeddings), kl, 1, 1000)
    assert found.item() == pytest.approx(expected.item(), rel=1e-3)
    assert torch.autograd.grad(found, pairs.embeddings)[0].isfinite().all()


@pytest.mark.parametrize(("name", "momentum"), [("adamw", 0.8), ("sgd", 0.8), ("sgd", 0)])
def test_optimisers_agree_with_torch(name, momentum):
    vector = torch.randn(50)
    theirs = vector.clone().requires_grad_()
    ours = Optimizer(vector, PriorSettings(optimizer=name, momentum=momentum), weight_decay=0.1)
    if name == "adamw":
        reference = torch.optim.AdamW([theirs], betas=(momentum, 0.999), weight_decay=0.1)
    else:
        reference = torch.optim.SGD([theirs], momentum=momentum, weight_decay=0.1)
    for rate in (0.1, 0.3, 0.2, 0.05):
        theirs.grad, reference.param_groups[0]["lr"] = torch.randn(50), rate
        ours.update(theirs.grad.clone(), rate)
        reference.step()
    torch.testing.assert_close(vector, theirs.detach())


def test_muon_agrees_with_torch_on_all_matrices_but_the_first(monkeypatch):
    monkeypatch.setattr(muon, "pick_precision", lambda *_: "float32")
    shapes = [torch.Size(s) for s in [(4, 3, 3, 3), (4,), (6, 4, 2, 2), (20, 6), (), (1, 2, 3)]]
    sizes = [shape.numel() for shape in shapes]
    vector = torch.randn(sum(sizes), generator=seeded()) / 10
    theirs = [part.clone() for part in vector.split(sizes)]
    theirs[2:4] = theirs[2].view(6, 16), theirs[3].view(20, 6)
    ours = Optimizer(vector, PriorSettings(optimizer="muon", momentum=0.8), 0.5, shapes)
    references = [
        torch.optim.AdamW(theirs[:2] + theirs[4:], 0.1, (0.8, 0.999), weight_decay=0.5),
        torch.optim.Muon(theirs[2:4], 0.1, 0.5, 0.8, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    ]
    for step in range(1, 4):
        gradient = torch.randn(len(vector), generator=seeded(step))
        ours.update(gradient, 0.1)
        for parameter, part in zip(theirs, gradient.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
        for reference in references:
            reference.step()
    for found, expected in zip(vector.split(sizes), theirs, strict=True):
        tolerance = 3e-3 if expected.ndim == 2 else 1e-6  # torch orthogonalises in bfloat16
        torch.testing.assert_close(found, expected.flatten(), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-3), ("bfloat16", 0.1)])
@pytest.mark.parametrize("decay", [0, 1, 2])
def test_muon_maps_each_singular_value_through_its_quintic(monkeypatch, precision, error, decay):
    monkeypatch.setattr(muon, "pick_precision", lambda *_: precision)
    left, _, right = torch.linalg.svd(torch.randn(48, 200, generator=seeded()), full_matrices=False)
    values = torch.arange(1.0, 49) ** -decay
    found, values = muon._orthogonalised(left * values @ right), values / values.norm()
    for _ in range(4):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    assert (found - left * values @ right).norm() < error * values.norm()


@pytest.mark.parametrize("tall", [False, True])
def test_muon_orthogonalises_a_large_matrix_block_by_block(monkeypatch, tall):
    monkeypatch.setattr(muon, "pick_precision", lambda *_: "float32")
    monkeypatch.setattr(muon, "_BLOCK_ROWS", 8)
    # Taken together, the middle block would dwarf the others.
    block = torch.randn(7, 60, generator=seeded())
    matrix = torch.cat([block, 100 * block, -block])
    found = muon._orthogonalised(matrix.T).T if tall else muon._orthogonalised(matrix)
    first, second, third = found.split(7)
    torch.testing.assert_close(second, first, atol=1e-4, rtol=0)
    torch.testing.assert_close(third, -first, atol=1e-4, rtol=0)
    assert (torch.linalg.svdvals(first) - 1).abs().max() < 0.35


def test_the_fast_softplus_keeps_tiny_deviations():
    rho = torch.linspace(-40, 20, 601)
    found = variational._softplus(rho)
    torch.testing.assert_close(found, rho.double().exp().log1p().float(), atol=0, rtol=1e-6)


def test_a_checkpoint_of_the_first_release_fills_the_optimisers():
    stored, header = read_tensors(next(RELEASE.rglob("*.checkpoint")), "checkpoint")
    mean, settings = stored["mean/vector"], PriorSettings()
    state = variational.GaussianWeights(Gaussian.around(mean, 0.01), settings, 0).state
    assert {*state, "history"} == set(stored)

    ours, gradient = Optimizer(mean.clone(), settings), torch.randn_like(mean) / 100
    for name, tensor in ours.state.items():
        tensor.copy_(stored[f"mean/{name}"])
    ours.update(gradient, 0.1)
    step = header["done"] + 1
    momentum = stored["mean/momentum"].lerp(gradient, 0.1) / (1 - 0.9**step)
    square = stored["mean/square"].lerp(gradient**2, 0.001) / (1 - 0.999**step)
    torch.testing.assert_close(ours.state["vector"], mean - 0.1 * momentum / (square.sqrt() + 1e-8))
    assert ours.state["steps"] == step


def test_the_rate_warms_up_and_decays():
    rates = [learning_rate(PriorSettings(learning_rate=2), step, 200) for step in range(200)]
    assert rates[:10] == sorted(rates[:10]) and rates[9:] == sorted(rates[9:], reverse=True)
    assert [rates[0], rates[100], rates[-1]] == pytest.approx([0.2, 1, 0], abs=1e-3)


def test_the_trapezoid_is_flat_until_a_third_and_then_falls_evenly():
    settings = PriorSettings(learning_rate=2, schedule="trapezoid")
    rates = [learning_rate(settings, step, 300) for step in (2, 14, 100, 200, 299)]
    assert rates == pytest.approx([0.4, 2, 2, 1, 0.01])


@pytest.mark.parametrize(
    ("kind", "learns_mean", "learns_deviation"),
    [("probabilistic", True, True), ("deterministic", True, False), ("random", False, False)],
)
def test_what_each_kind_of_prior_learns(kind, learns_mean, learns_deviation, checkpoint):
    recipe = tiny_recipe(prior={"kind": kind, "epochs": 1, "sigma": 0.05})
    prior, curve = prior_of(recipe, checkpoint)
    assert torch.equal(prior.mean, network_for(recipe).initial) != learns_mean
    assert bool((prior.deviation - 0.05).abs().max() > 1e-6) == learns_deviation
    assert len(curve) == learns_mean


@pytest.mark.parametrize(
    ("name", "precision"),
    [*((name, "float32") for name in ("vicreg", "bt", "scl", "simclr")), ("vicreg", "bfloat16")],
)
def test_the_loss_falls(name, precision, checkpoint):
    recipe = tiny_recipe(loss={"name": name}, prior={"epochs": 6, "learning_rate": 0.01})
    frozen = tiny_recipe(loss={"name": name}, prior={"epochs": 2, "learning_rate": 1e-12})
    prior, curve = prior_of(recipe, checkpoint, precision)
    untrained = min(epoch["loss"] for epoch in prior_of(frozen, checkpoint, precision)[1])
    assert curve[-1]["loss"] < untrained - 0.1
    assert prior.mean.dtype == prior.deviation.dtype == torch.float32


@pytest.mark.parametrize("objective", ["classic", "bernstein"])
def test_eta_holds_the_posterior_near_the_prior(objective, checkpoint):
    def kl(eta):
        settings = {"eta": eta, "objective": objective, "epochs": 3, "learning_rate": 1e-3}
        return posterior_of(tiny_recipe(posterior=settings), checkpoint)[1][-1]["kl"]

    assert 0 < kl(10) < kl(0) / 10


def test_the_seed_decides_every_bit(checkpoint):
    first, second, other = (prior_of(tiny_recipe(seed=seed), checkpoint) for seed in (0, 0, 1))
    assert same(first, second) and not same(first, other)


@pytest.mark.parametrize(
    ("fit", "changes", "precision", "steps"),
    [
        (prior_of, {}, "float32", 8),
        (prior_of, {}, "bfloat16", 8),
        (prior_of, {"prior": {"epochs": 2, "kind": "deterministic"}}, "float32", 8),
        (posterior_of, {"posterior": {"optimizer": "sgd"}}, "float32", 6),
    ],
)
def test_resumed_training_ends_as_an_unbroken_one(fit, changes, precision, steps, checkpoint):
    recipe = tiny_recipe(**changes)
    unbroken, saves = fit(recipe, checkpoint, precision), []
    for last in (1, 4, 5, steps):
        dying = DyingCheckpoint(checkpoint.path, "key", last)
        with pytest.raises(Killed):
            fit(recipe, dying, precision)
        saves += dying.saves
    assert saves == list(range(1, steps + 1))
    assert same(fit(recipe, checkpoint, precision), unbroken)


@pytest.mark.parametrize("saving", [False, True])
def test_a_loss_that_is_not_finite_names_its_step(saving, checkpoint):
    recipe, calls = tiny_recipe(), iter(range(1, 100))
    augmenter, dying = augmenter_for(recipe), DyingCheckpoint(checkpoint.path, "key")

    def spoil_the_third(images, generator):
        return augmenter(images, generator) * (math.nan if next(calls) == 3 else 1)

    with pytest.raises(InputError, match=r"step 3 of 8\. Lower prior\.learning_rate"):
        fit_prior(
            recipe,
            network_for(recipe),
            spoil_the_third,
            DATA.prior,
            dying if saving else checkpoint,
        )
    assert dying.saves == ([1, 2] if saving else [])


@pytest.mark.parametrize("saving", [False, True])
def test_weights_that_the_last_step_broke_are_neither_stored_nor_returned(saving, checkpoint):
    recipe, calls = tiny_recipe(), iter(range(1, 100))
    network, dying = network_for(recipe), DyingCheckpoint(checkpoint.path, "key")
    first = next(network.encoder.parameters())
    first.register_hook(lambda gradient: gradient * (math.nan if next(calls) == 8 else 1))
    with pytest.raises(InputError, match="weights or gradients are not finite after step 8 of 8"):
        fit_prior(
            recipe, network, augmenter_for(recipe), DATA.prior, dying if saving else checkpoint
        )
    assert dying.saves == (list(range(1, 8)) if saving else [])
