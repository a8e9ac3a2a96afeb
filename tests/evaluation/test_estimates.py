"""The papers' downstream estimates, against plain loops."""

import itertools
from statistics import fmean

import pytest
import torch
from core_support import augmenter_for, encoder_for, on_sphere, seeded, tiny_dataset, tiny_recipe
from evaluation.samples import encode
from torch.nn.functional import normalize

from pacssl.config.recipe import loss_of
from pacssl.evaluation import encoded
from pacssl.evaluation.estimates import Downstream, SupervisedLosses, deviations, fit_with_adam
from pacssl.losses.joint_embedding import VICReg

COUNTS = [20, 7, 3]
LABELS = torch.arange(3).repeat_interleave(torch.tensor(COUNTS))
FEATURES = normalize(on_sphere(30, 5) + 0.5 * torch.eye(5)[LABELS]).float()
LOSSES = SupervisedLosses(VICReg(beta=0.5, lam=4, dim=5, batch_size=8), torch.tensor(COUNTS))
DATA = tiny_dataset()


def fixed_network(recipe):
    encoder = encoder_for(recipe)
    train, test = (encode(encoder, split, recipe) for split in (DATA.train, DATA.test))
    return Downstream(loss_of(recipe), 3, train, test, seeded())


@torch.no_grad()
def clean_outputs(recipe, split):
    return encoder_for(recipe).encode(augmenter_for(recipe).clean(torch.from_numpy(split.images)))


def test_deviations_agree_with_loops():
    a, b, means = on_sphere(3, 9, 4)
    means = means / 2
    views = [(x[i], y[i], means[i]) for x, y in ((a, b), (b, a)) for i in range(9)]
    within = [p for first in (0, 4) for p in itertools.permutations(range(first, first + 4), 2)]
    expected = {
        "sigma": fmean((x - mean).norm() for x, _, mean in views),
        "sigma_prime": fmean(abs(x @ (y - mean)) for x, y, mean in views),
        "sigma_prime_signed": fmean(x @ (y - mean) for x, y, mean in views),
        "zeta": fmean((b[i] @ a[j] - b[j] @ a[i]) ** 2 / 2 for i, j in within),
    }
    found = {name: float(value) for name, value in deviations(a, b, means, 4).items()}
    assert found == pytest.approx(expected)


def test_without_augmentation_sigma_is_that_of_clean_images(monkeypatch):
    monkeypatch.setattr(encoded, "_IMAGES_AT_ONCE", 30)
    probabilities = {f"{name}_probability": 0 for name in ("flip", "jitter", "grayscale")}
    recipe, data = tiny_recipe(augment={"crop": False, **probabilities}), DATA
    found = fixed_network(recipe).estimate_clustering(train_views=2, test_pairs=2)
    train, test = (clean_outputs(recipe, split)[1] for split in (data.train, data.test))
    means = torch.stack([train[data.train.labels == label].mean(0) for label in data.test.labels])
    sigma = pytest.approx(float((test - means).norm(dim=1).mean()), rel=1e-4)
    assert found["sigma"] == sigma and found["sigma_clean"] == sigma
    assert found["zeta"] == pytest.approx(0, abs=1e-9)
    targets, unseen = (torch.eye(3).double()[split.labels] for split in (data.train, data.test))
    best = torch.linalg.lstsq(train.double(), targets).solution
    squared = (test.double() @ best - unseen).square().sum(1).mean()
    assert found["test_squared_loss"] == pytest.approx(float(squared), rel=0.02)


def test_supervised_losses_agree_with_loops():
    logits = torch.randn(30, 3)
    rows, total = list(zip(logits, LABELS, strict=True)), sum(1 / count for count in COUNTS)
    squared = [(z - torch.eye(3)[y]).square().sum() for z, y in rows]
    expected = {
        "supje": fmean(-2 * 0.5 * z[y] + 4 / 3 * z @ z for z, y in rows) + 2 * 0.5 - 4 / 5,
        "squared": fmean(squared),
        "balanced_squared": fmean(squared[i] / COUNTS[y] / total for i, y in enumerate(LABELS)),
        "cross_entropy": fmean(z.exp().sum().log() - z[y] for z, y in rows),
    }
    found = {name: float(LOSSES.value(name, logits, LABELS)) for name in LOSSES.names}
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["supje", "squared", "balanced_squared"])
@pytest.mark.parametrize("singular", [False, True])
def test_closed_forms_are_minimisers(name, singular):
    features = torch.cat([FEATURES, FEATURES[:, :1], 0 * FEATURES], 1) if singular else FEATURES
    weights = LOSSES.closed_forms(features, LABELS)[name].requires_grad_()
    LOSSES.value(name, features @ weights, LABELS).backward()
    assert weights.grad.abs().max() < 1e-5


def test_probes_side_by_side_train_as_they_would_alone():
    maps = fit_with_adam(LOSSES, FEATURES, LABELS, seeded(), epochs=3, learning_rate=0.01)
    generator = seeded()
    starts = ((2 * torch.rand(5, 8 * 3, generator=generator) - 1) / 5**0.5).split(3, 1)
    batches = [rows for _ in range(3) for rows in torch.randperm(30, generator=generator).split(8)]
    for ((name, method), found), start in zip(maps.items(), starts, strict=True):
        weights = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([weights], lr=0.01)
        for rows in batches:
            logits = FEATURES[rows] @ weights
            logits = normalize(logits) if method == "adam_unit" else logits
            optimizer.zero_grad()
            LOSSES.value(name, logits, LABELS[rows]).backward()
            optimizer.step()
        torch.testing.assert_close(found, weights.detach())


def test_every_probe_separates_easy_classes():
    found = fixed_network(tiny_recipe()).evaluate_linearly(epochs=10, learning_rate=0.1)
    accuracies = {key: value for key, value in found.items() if "top1" in key}
    assert "probe.projection.supje.mean.top1" in accuracies
    assert min(accuracies.values()) > 0.9
