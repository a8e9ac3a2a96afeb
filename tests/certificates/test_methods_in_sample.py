"""The coverage of `certify_posterior`, on populations whose true risks are known.

An image is a uniform number in [0, 1), and falls in one of the module's cells. Each cell has one
weight, and the module's output is wrong, or badly embedded, where that weight is negative.
"""

import math
from collections import Counter

import pytest
import torch
from certificates.stored_records import edited, recomputed, stored
from core_support import seeded
from scipy.stats import norm
from torch import nn

from benchmarks.supervised import pbb_bound
from pacssl import GaussianModule, LogMeanLoss, certify_posterior
from pacssl.adapters.posterior import _ModuleRun
from pacssl.bounds.inequalities import pac_bayes_kl
from pacssl.certificates.methods import compute_bound
from pacssl.evaluation.moments import Centre

DELTA, ERROR, LOSS = 0.1, "certified.top1_error", "certified.loss"


class Cells(nn.Module):
    """A good cell gives (1, 0). A bad one gives (−1, 0), times the sign in the second column."""

    def __init__(self, cells):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(cells))

    def forward(self, rows):
        good = self.weight[(rows[:, 0] % 1 * len(self.weight)).long()] > 0
        return torch.stack([torch.where(good, 1, -rows[:, 1]), 0 * rows[:, 1]], 1)


def draw_images(seed, n):
    return torch.stack([torch.rand(n, generator=seeded(seed)), torch.ones(n)], 1)


def random_sign(images):
    return images * torch.tensor([1, 2 * torch.randint(2, ()).item() - 1])


def memorising(images, cells, mean):
    posterior = GaussianModule(Cells(cells), sigma=1).posterior()
    posterior.mean.data[(images[:, 0] * cells).long()] = mean
    return posterior


def true_risks(posterior):
    """The two views of a bad image have a mean cosine of 0, and every squared cosine is 1."""
    bad = norm.cdf(-posterior.mean.detach()).mean()
    return {ERROR: bad, LOSS: 2 * bad + 0.1 * (1 - 1 / 2)}


def certified(posterior, images, **options):
    labels = [0] * len(images)
    return certify_posterior(
        posterior, images, labels, views=random_sign, lam=0.1, delta=DELTA, passes=1, **options
    )


def test_a_posterior_that_memorises_is_covered_only_with_its_kl():
    sound, unsound, trials = Counter(), Counter(), 4
    for seed in range(trials):
        images = draw_images(seed, 400)
        posterior = memorising(images, 4000, 1.3)
        found = certified(posterior, images, units_per_draw=4)
        for name, risk in true_risks(posterior).items():
            sound[name] += found[name].bound < risk
            free = found[name].evidence.model_copy(update={"kl": 0.0})
            unsound[name] += compute_bound(free)[0] < risk
    assert not +sound and unsound[ERROR] == trials and unsound[LOSS] > DELTA * trials


def test_few_draws_are_covered_only_with_the_monte_carlo_error():
    """All images share one weight, and there are four draws of it."""
    sound, unsound, trials = 0, 0, 30
    for seed in range(trials):
        images = draw_images(seed, 200)
        posterior = memorising(images, 1, 0.5)
        found = certify_posterior(
            posterior, images, [0] * 200, delta=DELTA, passes=1, units_per_draw=50
        )[ERROR]
        risk, measured = true_risks(posterior)[ERROR], found.evidence.terms["top1_error"].mean
        sound += found.bound < risk
        unsound += pac_bayes_kl(measured, found.kl, 200, DELTA) < risk
    assert sound <= DELTA * trials < unsound


def test_views_that_draw_once_for_a_batch_are_covered_only_one_by_one(monkeypatch):
    images = draw_images(0, 400)
    posterior = GaussianModule(Cells(4000), sigma=1).posterior()
    risk = true_risks(posterior)[LOSS]
    assert risk < certified(posterior, images, units_per_draw=4)[LOSS].bound < 2 * risk
    monkeypatch.setattr(_ModuleRun, "make_views", lambda self, batch, _: random_sign(batch))
    assert certified(posterior, images, units_per_draw=4)[LOSS].bound < risk


def test_a_sorted_sample_is_measured_as_a_shuffled_one():
    """Two classes lie on two axes, so the mean squared cosine is 1/2, and 1 within a class."""
    images = torch.eye(2).repeat_interleave(200, 0) * (1 + torch.arange(400.0))[:, None]
    module = nn.Identity()
    module.unused = nn.Parameter(torch.zeros(1))
    posterior = GaussianModule(module, 1).posterior()
    found = certify_posterior(posterior, images, views=torch.clone, passes=1, units_per_draw=20)
    assert found[LOSS].evidence.terms["loss_kernel"].estimate == pytest.approx(5 - 2, abs=0.3)


def test_the_shares_of_all_centres_sum_to_one():
    guesses = (Centre(mean=m / 200, variance=0.9 * 2**-v) for m in range(200) for v in range(40))
    grid = {guess.on_grid() for guess in guesses}
    assert sum(1 / centre.grid_cost for centre in grid) == pytest.approx(1)
    assert all(centre.on_grid() == centre for centre in grid)


def test_the_centre_and_the_pivot_are_paid_for(refusal):
    images = draw_images(0, 40)
    posterior = memorising(images, 100, 1)
    found = certify_posterior(posterior, images, views=random_sign, loss="simclr", passes=1)[LOSS]
    term = found.evidence.terms["loss_kernel"]
    assert found.ledger[-1]["delta"] == pytest.approx(0.04 / 64 / 6 * term.centre.variance**0.5)
    step = (math.log(found.evidence.pivot / 250) + 2) / 4 * 63  # D lies within 250·e^(±2)
    assert step == pytest.approx(round(step))
    record = stored(found)
    assert "pivot comes from" in refusal(edited(record, ("statistics", "pivot"), 250.0))
    record["statistics"]["terms"]["loss_kernel"]["centre"]["variance"] *= 0.99
    assert "not on the grid" in refusal(record)


class Uniformity(LogMeanLoss):
    def kernel(self, pairs):
        return (pairs.gram - 1).exp().mean((0, 2))

    def kernel_range(self):
        return math.exp(-2), 1


def test_a_record_cannot_drop_the_price_of_its_pilot(refusal):
    images = draw_images(0, 400)
    posterior, options = memorising(images, 4000, 0), {"passes": 1, "units_per_draw": 4}
    found = certify_posterior(posterior, images, views=random_sign, loss=Uniformity, **options)
    record = stored(found[LOSS])
    assert not refusal(record)
    apart = edited(record, ("statistics", "own_loss", "folded"), False)
    apart["statistics"]["terms"] = {"log_mean": record["statistics"]["terms"]["sum_of_terms"]}
    assert "must be folded" in refusal(recomputed(apart))
    for key, value, reason in ("pivot", None, "pay for a pivot"), ("in_sample", False, "pilot saw"):
        forged = recomputed(edited(record, ("statistics", key), value))
        assert forged["bound"] < record["bound"] and reason in refusal(forged)


@pytest.mark.parametrize("mean", [0.0, 1.0, 2.5])
@pytest.mark.parametrize("cells", [50, 2000])
def test_the_bound_on_an_error_is_tighter_than_that_of_pbb(cells, mean):
    """The KL runs from 0 to 2,000 nats."""
    images = draw_images(0, 1000)
    posterior = memorising(images, cells, mean)
    options = {"delta": 0.035, "passes": 2, "units_per_draw": 20}
    found = certify_posterior(posterior, images, [0] * 1000, **options)[ERROR]
    measured = found.evidence.terms["top1_error"].mean
    assert true_risks(posterior)[ERROR] < found.bound < pbb_bound(measured, 2, found.kl, 1000)
