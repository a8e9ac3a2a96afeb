"""Posteriors that overfit on purpose: bounds on their average, and on one draw."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from certificates.exact_risks import IMAGES
from certificates.finite_population import (
    DELTA,
    LOSSES,
    experiment,
    issued,
    missed,
    missed_unchecked,
    sample,
    with_complexity,
)
from scipy.special import rel_entr, softmax
from scipy.stats import norm

from pacssl.evaluation.moments import Centre, Measurement, Moments, MonteCarlo
from pacssl.models.distribution import Gaussian
from pacssl.runtime.reproducibility import _PURPOSES, stream

CPU = torch.device("cpu")
PRIOR = Gaussian.around(torch.zeros(IMAGES), 1.0)
"""It makes each image bad with probability 1/2."""


def memorising(images, mean, prior=PRIOR):
    """A posterior that makes its own sample good, and learns nothing about other images."""
    return Gaussian(prior.mean.index_fill(0, torch.from_numpy(images), mean), prior.deviation)


def test_the_log_ratio_is_that_of_the_densities():
    generator = torch.Generator().manual_seed(0)
    mean, scale = torch.randn(2000, generator=generator), torch.full((2000,), 0.01)
    moves = torch.randn(2, 2000, generator=generator)
    prior, posterior = (
        Gaussian(mean, scale),
        Gaussian(mean + moves[0] / 2000, scale + moves[1] / 5000),
    )
    ratios, noises = [], []
    for seed in range(300):
        draw, ratio = posterior.draw_once(prior, stream(CPU, seed, "draw"))
        ratios.append(ratio)
        noises.append(((draw - posterior.mean) / posterior.deviation).numpy())
    q, p = (norm(g.mean.double(), g.deviation.double()) for g in (posterior, prior))
    assert draw.dtype == torch.float64
    assert ratio == pytest.approx((q.logpdf(draw) - p.logpdf(draw)).sum(), abs=1e-8)
    assert (np.mean(noises), np.std(noises)) == pytest.approx((0, 1), abs=0.005)
    assert np.mean(ratios) == pytest.approx(posterior.kl(prior), abs=3 * np.std(ratios) / 300**0.5)
    assert min(ratios) < 0
    assert prior.draw_once(prior, generator)[1] == pytest.approx(0, abs=1e-9)


def test_no_two_purposes_share_a_stream():
    """In the 32 bits of a seed that the CPU's generator keeps."""
    owners = {}
    for purpose in _PURPOSES:
        for seed in range(50):
            kept = stream(CPU, seed, purpose, 7 * seed).initial_seed() % 2**32
            assert owners.setdefault(kept >> 28, purpose) == purpose


def test_one_draw_from_a_posterior_that_memorises_is_covered():
    """Unsound: without the log ratio. It overfits so mildly that the bounds still say something."""
    run, trials, sound, unsound = experiment("vicreg", 0.3), 20, Counter(), Counter()
    for seed in range(trials):
        images = sample(seed, 200)
        draw, ratio = memorising(images, 0.6).draw_once(PRIOR, stream(CPU, seed, "draw"))
        measured, risks = run.measure("drawn", draw, images, seed, 2, ratio), run.risks(draw)
        sound.update(missed(measured, risks))
        unsound.update(missed(with_complexity(measured, 0.0), risks))
    assert max(sound.values(), default=0) <= DELTA * trials, sound
    assert issued([measured])["drawn.top1_error_projection"].bound < 0.75
    exposed = [name for name in risks if name.startswith("probe") or name.endswith("error")]
    assert min(unsound[name] for name in exposed) > DELTA * trials, unsound


def test_the_best_of_many_draws_is_covered_only_if_they_share_delta():
    """The posterior is the prior, so the log ratio is 0. Every 600th image shares a weight."""
    run, trials, draws, n = experiment("vicreg", 0.3), 12, 500, 50
    shared = Gaussian.around(torch.full((600,), 0.25), 1.0)
    sound, unsound = Counter(), Counter()
    for seed in range(trials):
        images, generator = sample(seed, n), stream(CPU, seed, "draw")
        tried = (shared.draw_once(shared, generator) for _ in range(draws))
        draw, ratio = min(tried, key=lambda pair: (pair[0].numpy()[images % 600] < 0).sum())
        draw = draw.repeat(IMAGES // 600)
        measured, risks = run.measure("drawn", draw, images, seed, 4, ratio), run.risks(draw)
        unsound.update(missed(measured, risks))
        corrected = issued([measured], candidates=draws).items()
        sound.update(name for name, c in corrected if c.bound < risks[name.removeprefix("drawn.")])
    assert max(sound.values(), default=0) <= DELTA * trials, sound
    exposed = ("top1_error_projection", "probe_cross_entropy_clean")
    assert min(unsound[name] for name in exposed) > DELTA * trials, unsound


@pytest.mark.parametrize("family", ["drawn", "certified"])
@pytest.mark.parametrize("loss", LOSSES)
def test_learning_the_sample_by_heart_breaks_no_bound(loss, family):
    """The prior makes most images bad, and the posterior none of its sample. Unsound: no cost."""
    run, images = experiment(loss, 0.01), sample(0, 800)
    prior = Gaussian.around(PRIOR.mean - 2, 1.0)
    weights = memorising(images, 2.5, prior)
    cost, passes = weights.kl(prior), 8
    if family == "drawn":
        (weights, cost), passes = weights.draw_once(prior, stream(CPU, 0, "draw")), 1
    measured, risks = run.measure(family, weights, images, 0, passes, cost), run.risks(weights)
    names = {entry.name for entry in measured.quantities()}
    assert names | {"mcdiarmid"} == {name for name in risks if "labels" not in name}
    assert not missed(measured, risks)
    # McDiarmid's slack can exceed the overfit even without the KL.
    assert missed(with_complexity(measured, 0.0), risks) >= names - {"mcdiarmid"}


def measured_errors(rows, n, kl, centre):
    """From the error rates of single draws. An error is 0 or 1, so a rate fixes the spread."""
    spreads = rows * (1 - centre.mean) ** 2 + (1 - rows) * centre.mean**2
    sampled = MonteCarlo(
        draws=len(rows),
        mean_scatter=((rows - centre.mean) ** 2).mean(),
        spread_scatter=((spreads - centre.variance) ** 2).mean(),
    )
    moments = {"mean": rows.mean(), "spread": spreads.mean(), "monte_carlo": sampled}
    terms = {"top1_error": Moments(low=0, high=1, size=n, order=1, centre=centre, **moments)}
    loss = {"loss": LOSSES["bt"], "dim": 3, "batch_size": n}
    return Measurement(family="certified", n=n, kl=kl, measured_batch=n, terms=terms, **loss)


def test_a_gibbs_posterior_over_equally_bad_classifiers_is_covered():
    random, n, family, sound, unsound = np.random.default_rng(0), 200, 5000, 0, 0
    for _ in range(200):
        errors = random.binomial(n, 0.3, family) / n
        posterior = softmax(-n * errors)
        kl = float(rel_entr(posterior, 1 / family).sum())
        rows = random.choice(errors, 5000, p=posterior)
        measured = measured_errors(rows, n, kl, Centre(mean=0.3, variance=0.21))
        sound += len(missed(measured, {"top1_error": 0.3}))
        unsound += len(missed(with_complexity(measured, 0.0), {"top1_error": 0.3}))
    assert sound <= DELTA * 200 < unsound


def test_rare_terrible_draws_are_covered():
    """One draw in 50 errs on every image and the others on none, so 40 draws often see no error."""
    random, risks, sound, unsound = np.random.default_rng(0), {"top1_error": 0.02}, 0, 0
    for _ in range(300):
        rows = (random.random(40) < 0.02).astype(float)
        measured = measured_errors(rows, 10**5, math.log(2), Centre(mean=0, variance=0))
        sound += len(missed(measured, risks))
        unsound += len(missed_unchecked(measured, risks, monte_carlo=lambda _: None))
    assert sound <= DELTA * 300 < unsound
