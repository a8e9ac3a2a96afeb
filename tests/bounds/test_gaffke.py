"""Gaffke's bound against its definition, in exact arithmetic and by drawing Dirichlet weights."""

from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement
from math import prod

import numpy as np
import pytest
from scipy.stats import beta, multinomial

from pacssl.bounds import gaffke
from pacssl.classifier.tallies import Tally


def groups(seed, count, size=13, error=0.3):
    random = np.random.default_rng(seed)
    units = np.arange(count).repeat(random.geometric(1 / size, count))
    wrong = random.random(len(units)) < random.beta(2 * error, 2 - 2 * error, count)[units]
    return Tally.of(units, wrong), np.bincount(units, wrong) / np.bincount(units)


@pytest.mark.parametrize("count", [1, 2, 7, 150])
@pytest.mark.parametrize("mean", [Fraction(3, 10), Fraction(11, 20), Fraction(4, 5)])
def test_the_p_value_is_the_volume_that_a_plane_cuts_from_the_simplex(count, mean):
    """For distinct corners x, that is Σ (xᵢ − m)₊ⁿ / Π (xᵢ − xⱼ), a divided difference."""
    drawn = np.random.default_rng(count).choice(997, count, replace=False)
    shares = [Fraction(int(k), 997) for k in drawn]
    corners = [*shares, Fraction(1)]
    volume = sum(
        (x - mean) ** count / prod(x - y for y in corners if y != x) for x in corners if x > mean
    )
    excesses = np.array([float(x - mean) for x in shares])
    found = gaffke.p_value(excesses, np.ones(count), float(mean))
    assert found == pytest.approx(float(volume), rel=1e-9, abs=1e-14)


@pytest.mark.parametrize(("count", "error"), [(5, 0.3), (120, 0.3), (400, 0.01)])
def test_the_bound_is_the_quantile_of_a_dirichlet_mean(count, error):
    tally, shares = groups(0, count, error=error)
    means = np.random.default_rng(1).dirichlet(np.ones(count + 1), 10_000) @ np.append(shares, 1)
    assert np.mean(means > tally.upper(0.1)) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("delta", [0.7, 0.04, 1e-7])
@pytest.mark.parametrize(
    ("errors", "count"), [(0, 1), (0, 50_000), (3, 40), (41, 90), (45, 10**5), (3 * 10**5, 10**6)]
)
def test_groups_that_are_all_right_or_all_wrong_have_clopper_and_pearsons_bound(
    errors, count, delta
):
    rows = [row for row in [(0, 0, 2, count - errors), (5, 0, 5, errors)] if row[3]]
    expected = beta.isf(delta, errors + 1, count - errors)
    assert 0 <= Tally(rows=rows).upper(delta) - expected < 1e-9


@pytest.mark.parametrize("error", [0.02, 0.3, 0.9])
def test_both_algorithms_agree_on_thousands_of_groups(error, monkeypatch):
    tally, _ = groups(2, 2000, error=error)
    bound = tally.upper(0.04)
    monkeypatch.setattr(gaffke, "_LONGEST_RECURRENCE", 10**9)
    assert tally.p_value(bound - 1e-10) == pytest.approx(0.04, rel=1e-8)


def test_the_extremes():
    assert Tally(rows=[(4, 0, 4, 200)]).upper(0.04) == Tally(rows=[]).upper(0.04) == 1
    alike = Tally(rows=[(3, 0, 10, 5000)])
    assert alike.upper(0.04) == pytest.approx(0.3 + 0.7 * (1 - 0.04 ** (1 / 5000)))


@pytest.mark.parametrize("kinds", [[(0, 4), (1, 4), (4, 4)], [(0, 9), (1, 9), (5, 9)]])
def test_the_exact_probability_of_a_miss_and_that_of_the_bootstrap(kinds):
    """All samples of 10 groups of three kinds. Without the weight at 1, the bound is unsound."""
    shares, sound, unsound = np.array([f / size for f, size in kinds]), [], []
    samples = [(a, b - a, 10 - b) for a, b in combinations_with_replacement(range(11), 2)]
    weights = np.random.default_rng(0).dirichlet(np.ones(10), 500)

    @cache
    def bounds(sample):
        rows = [(f, 0, size, k) for (f, size), k in zip(kinds, sample, strict=True) if k]
        return Tally(rows=rows).upper(0.2), np.quantile(weights @ shares.repeat(sample), 0.8)

    for first, second in combinations_with_replacement(range(21), 2):
        probabilities = np.array([first, second - first, 20 - second]) / 20
        missed = np.array([bounds(sample) for sample in samples]) < probabilities @ shares - 1e-12
        one, other = multinomial.pmf(samples, 10, probabilities) @ missed
        sound.append(one), unsound.append(other)
    assert 0.05 < max(sound) <= 0.2 < max(unsound) / 2
