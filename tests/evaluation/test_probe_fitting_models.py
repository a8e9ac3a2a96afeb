"""Logistic regression and LDA, against their definitions written out in float64."""

import numpy as np
import pytest
import torch
from core_support import seeded
from evaluation.samples import gaussians
from scipy.special import softmax
from scipy.stats import multivariate_normal
from torch.nn.functional import cross_entropy

from pacssl.evaluation import probe_fitting


def fit_logistic(features, labels, classes, start=None, **options):
    start = start if start is None else start.numpy()
    probe = probe_fitting.fit_logistic(
        features.numpy(), labels.numpy(), classes, start=start, **options
    )
    return torch.from_numpy(probe)


def correlated(count, width):
    """Features whose variances fall over four orders of magnitude, with noisy linear labels."""
    latent = torch.randn(count, width, generator=seeded()) * torch.logspace(0, -2, width)
    logits = 5 * latent @ torch.randn(width, 3, generator=seeded(1))
    labels = torch.multinomial(logits.softmax(1), 1, generator=seeded(2))[:, 0]
    turn = torch.linalg.qr(torch.randn(width, width, generator=seeded(3))).Q
    return latent @ turn + 0.1, labels


FEATURES, LABELS = correlated(2000, 20)


def steepest_slope(probe, features=FEATURES, labels=LABELS, penalty=0.05, bias=True):
    spread = (features - features.mean(0) * bias).square().mean().sqrt()
    weights, offsets = (x.double().requires_grad_() for x in (probe[:-1] * spread, probe[-1]))
    fit = cross_entropy(features.double() / spread @ weights + offsets, labels, reduction="sum")
    ((fit + penalty * len(weights) / 2 * weights.square().sum()) / len(labels)).backward()
    return max(weights.grad.abs().max(), offsets.grad.abs().max() * bias)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("penalty", [0, 0.05, 50])
@pytest.mark.parametrize("shape", [(2000, 20), (40, 300), (1500, 300)], ids=str)
def test_the_probe_is_at_its_optimum(shape, penalty, bias):
    features, labels = correlated(*shape)
    data = features.double(), labels  # under a strong penalty, float32's loss hides a slope of 1e-3
    probe = fit_logistic(*data, 3, penalty=penalty, bias=bias, tolerance=0)
    assert steepest_slope(probe, *data, penalty, bias) < 1e-3
    assert bool(probe[-1].any()) == bias


def test_stopping_early_costs_little_loss():
    features, labels = correlated(1500, 300)
    early, exact = (fit_logistic(features, labels, 3, **more) for more in ({}, {"tolerance": 0}))
    losses = [float(cross_entropy(features @ p[:-1] + p[-1], labels)) for p in (early, exact)]
    assert not torch.equal(early, exact) and losses[0] == pytest.approx(losses[1], rel=0.01)


def test_correlated_features_take_few_iterations():
    assert steepest_slope(fit_logistic(FEATURES, LABELS, 3, iterations=20, tolerance=0)) < 1e-3


@pytest.mark.parametrize("bias", [True, False])
def test_a_warm_start_goes_on_from_its_probe(bias):
    start = fit_logistic(FEATURES, LABELS, 3, bias=bias, tolerance=0)
    kept = start.clone()
    warm = fit_logistic(FEATURES, LABELS, 3, bias=bias, start=start, iterations=1)
    cold = fit_logistic(FEATURES, LABELS, 3, bias=bias, iterations=1)
    assert steepest_slope(warm, bias=bias) < 1e-3 < steepest_slope(cold, bias=bias)
    assert torch.equal(start, kept)


@pytest.mark.parametrize("bias", [True, False])
def test_absent_classes_change_nothing(bias):
    probe = fit_logistic(FEATURES, 2 * LABELS + 1, 7, bias=bias)
    assert torch.equal(probe[:, 1::2], fit_logistic(FEATURES, LABELS, 3, bias=bias))
    assert probe.isfinite().all()


@pytest.mark.parametrize("labels", [2 * LABELS + 1, torch.ones_like(LABELS)], ids=["three", "one"])
def test_absent_classes_are_never_predicted(labels):
    probe = fit_logistic(FEATURES, labels, 7)
    anywhere = torch.randn(3000, 20, generator=seeded()) * torch.logspace(-3, 3, 3000)[:, None]
    assert torch.isin((anywhere @ probe[:-1] + probe[-1]).argmax(1), labels).all()


@pytest.mark.parametrize("scale", [1e-3, 100])
def test_the_scale_of_the_features_does_not_matter(scale):
    features = scale * (FEATURES + 2)
    assert steepest_slope(fit_logistic(features, LABELS, 3, tolerance=0), features) < 5e-3


def test_constant_features_give_the_classes_their_shares():
    probe = fit_logistic(torch.ones(2000, 2), LABELS, 3, tolerance=0)
    torch.testing.assert_close(probe.sum(0).softmax(0), LABELS.bincount() / 2000, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(200, 5), (20, 30)], ids=str)
def test_the_discriminant_gives_the_posterior_of_gaussians_with_a_shrunk_covariance(shape):
    features, labels = gaussians(*shape)
    means = np.array([features[labels == label].mean(0) for label in range(3)], float)
    scatter = np.cov((features - means[labels]).T, bias=True)
    shrunk = 0.7 * scatter + 0.3 * np.trace(scatter) / shape[1] * np.eye(shape[1])
    fresh = gaussians(50, shape[1], seed=1)[0]
    logs = [multivariate_normal(mean, shrunk).logpdf(fresh) for mean in means]
    expected = softmax(np.transpose(logs) + np.log(np.bincount(labels)), axis=1)
    probe = probe_fitting.discriminant_path(features, labels, 3)(0.3)
    np.testing.assert_allclose(softmax(fresh @ probe[:-1] + probe[-1], axis=1), expected, atol=1e-3)
