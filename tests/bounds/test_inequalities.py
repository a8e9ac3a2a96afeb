"""The inequalities against high precision and exact binomial sums, and their properties."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binom

from pacssl.bounds.inequalities import (
    clopper_pearson_lower,
    clopper_pearson_upper,
    kl_inverse,
    monte_carlo_upper,
    population_upper,
    posterior_upper,
    rate_grid,
    unexpected_bernstein,
)
from pacssl.evaluation.moments import Centre, MonteCarlo

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
units, deltas, sizes = st.floats(0, 1), st.floats(1e-12, 0.999), st.integers(1, 10**9)
centres = st.builds(Centre, mean=st.floats(0, 0.999), variance=st.floats(0, 0.25))


def precise_kl(q: float, p: float) -> mpmath.mpf:
    q, p = mpmath.mpf(q), mpmath.mpf(p)
    return sum(x * mpmath.log(x / y) for x, y in ((q, p), (1 - q, 1 - p)) if x)


@seeded
@given(st.floats(0, 1, exclude_max=True), st.floats(0, 50))
def test_kl_inverse_errs_upward_and_barely(q, budget):
    p = kl_inverse(q, budget)
    with mpmath.workdps(60):
        assert q <= p <= 1
        assert p == 1 or precise_kl(q, p) >= budget
        lower = p - (1e-10 if budget > 1e-8 else 1e-7)
        assert lower <= q or precise_kl(q, lower) < budget


@seeded
@given(units, units, st.floats(0, 10), st.floats(0, 10))
def test_kl_inverse_is_monotone_and_beats_pinsker(q, more, budget, extra):
    p = kl_inverse(q, budget)
    assert p <= kl_inverse(q + more, budget + extra) + 1e-9
    assert p <= q + math.sqrt(budget / 2) + 1e-7


def test_kl_inverse_at_the_edges():
    assert kl_inverse(0, 0.3) == pytest.approx(1 - math.exp(-0.3), abs=1e-12)
    assert kl_inverse(1, 0) == kl_inverse(1.5, 0.1) == kl_inverse(0.2, math.inf) == 1
    for q, budget in ((-0.1, 1), (0.1, -1), (math.nan, 1), (0.1, math.nan)):
        with pytest.raises(ValueError, match="needs q ≥ 0"):
            kl_inverse(q, budget)


@seeded
@given(units, units, st.floats(0.001, 0.999), st.floats(0, 0.99), st.floats(0.001, 0.999))
def test_the_exponential_moment_behind_bernstein_is_at_most_one(x, y, probability, centre, rate):
    """The bound is linear in its complexity; the one at which it equals E X has E e^that ≤ 1."""
    truth, moment = probability * x + (1 - probability) * y, 0.0
    for value, weight in ((x, probability), (y, 1 - probability)):
        at = [
            unexpected_bernstein(value, (value - centre) ** 2, centre, 1, c, rate) for c in (0, 1)
        ]
        moment += weight * math.exp((truth - at[0]) / (at[1] - at[0]))
    assert moment <= 1 + 1e-9


@pytest.mark.parametrize("n", [1, 10, 300])
@pytest.mark.parametrize("centre", [0.0, 0.1, 0.9])
def test_exact_failure_probabilities_on_bernoulli_variables(n, centre):
    delta, rates, guess = 0.1, np.arange(n + 1) / n, Centre(mean=centre, variance=0.1)
    moments = [(r, r * (1 - centre) ** 2 + (1 - r) * centre**2) for r in rates]
    for bounds in (
        [population_upper(*pair, guess, n, 0, delta) for pair in moments],
        [monte_carlo_upper(*pair, centre, n, delta) for pair in moments],
        [clopper_pearson_upper(count, n, delta) for count in range(n + 1)],
        [1 - clopper_pearson_lower(n - count, n, delta) for count in range(n + 1)],
    ):
        # The probability of failure peaks just above a value of the bound.
        biases = np.minimum(np.array(bounds)[:, None] + 1e-13, 1)
        probabilities = binom.pmf(np.arange(n + 1), n, biases) * (np.array(bounds) < biases)
        assert probabilities.sum(1).max() <= delta
    assert probabilities.sum(1).max() == pytest.approx(delta)  # Clopper–Pearson wastes nothing


def after_terrible_draws(rate, terrible, draws, centre):
    """The moments, if so many draws err on every image, and the others at the sample's rate."""
    weights, rates = np.array([terrible, draws - terrible]) / draws, np.array([1, rate])
    spreads = rates * (1 - centre.mean) ** 2 + (1 - rates) * centre.mean**2
    sampled = MonteCarlo(
        draws=draws,
        mean_scatter=weights @ (rates - centre.mean) ** 2,
        spread_scatter=weights @ (spreads - centre.variance) ** 2,
    )
    return weights @ rates, weights @ spreads, sampled, centre


def exponential_moment(n, draws, bias, probability):
    """The exact mean of 1/δ, at the δ whose bound is the truth. At most 1, it gives coverage."""
    truth, moment = probability + (1 - probability) * bias, 0.0
    for errors, terrible in np.ndindex(n + 1 if bias else 1, draws + 1):
        found = after_terrible_draws(errors / n, terrible, draws, Centre(mean=0, variance=0))

        def excess(nats, found=found):
            return posterior_upper(*found, n, 0, math.exp(-nats)) - truth

        weight = binom.pmf(errors, n, bias) * binom.pmf(terrible, draws, probability)
        if weight and excess(-30) < 0:
            moment += weight * math.exp(brentq(excess, -30, 100))
    return moment


@pytest.mark.parametrize(("n", "draws"), [(6, 40), (40, 6), (15, 15)])
def test_the_sample_and_the_draws_share_one_delta(n, draws):
    worlds = (0.03, 0.03), (0.1, 0.1), (0.05, 0), (0.3, 0), (0, 0.05), (0, 0.3)
    # The best rate has 0.6 of δ, so a bound that wastes little comes near that.
    assert 0.5 < max(exponential_moment(n, draws, *world) for world in worlds) <= 1


def test_few_draws_widen_the_bound_by_their_scatter():
    """On a large sample the rate is low, and the spread's term does not cover them."""
    assert (
        0.5 < max(exponential_moment(10**5, 30, 0, probability) for probability in (0.01, 0.3)) <= 1
    )


def test_endless_draws_cost_nothing():
    centre = Centre(mean=0.1, variance=0.09)
    found = after_terrible_draws(0.1, 0, 10**12, centre)
    exact = population_upper(0.1, 0.09, centre, 5000, 1, 0.04)
    assert posterior_upper(*found, 5000, 1, 0.04) == pytest.approx(exact, abs=1e-9)


def test_the_rarest_class_needs_no_union_bound():
    counts = np.random.default_rng(0).multinomial(200, [0.1] * 10, 2000)
    assert np.mean([clopper_pearson_lower(c, 200, 0.1) > 0.1 for c in counts.min(1)]) <= 0.1


@seeded
@given(centres, sizes)
def test_the_grid_spends_delta_once(centre, size):
    rates, shares = zip(*rate_grid(centre, size), strict=True)
    assert all(0 < rate < 1 for rate in rates)
    assert math.fsum(shares) == pytest.approx(1, abs=1e-15)


@seeded
@given(units, units, centres, sizes, st.floats(0, 1e6), deltas, st.floats(0, 0.5))
def test_the_population_bound_is_in_range_and_monotone(mean, spread, centre, size, kl, delta, step):
    bound = population_upper(mean, spread, centre, size, kl, delta)
    assert mean < bound <= 1 or mean == bound == 1
    assert bound <= population_upper(mean + step, spread, centre, size, kl, delta)
    assert bound <= population_upper(mean, spread + step, centre, size, kl, delta)
    assert bound <= population_upper(mean, spread, centre, size, kl + step, delta)
    assert bound <= population_upper(mean, spread, centre, size, kl, delta * (1 - step))


@seeded
@given(units, units, st.floats(0, 0.999), sizes, deltas)
def test_more_draws_never_loosen_the_monte_carlo_bound(mean, scatter, centre, draws, delta):
    more, fewer = (monte_carlo_upper(mean, scatter, centre, n, delta) for n in (2 * draws, draws))
    assert mean <= more <= fewer <= 1
