"""Concentration inequalities for variables in [0, 1].

docs/certificates.md ("The bound on a term") proves them, under the numbers (1) and (2).
"""

import math
from bisect import bisect_left

from scipy.special import betaincc, betainccinv, betaincinv

from pacssl.evaluation.moments import Centre, MonteCarlo

# For each j, the share of δ that goes to the rate whose odds are 2^j times the guessed best odds.
_RATE_SHARES = {0: 0.6, 1: 0.1, -1: 0.1, 2: 0.05, -2: 0.05, 3: 0.03, -3: 0.03, 4: 0.02, -4: 0.02}
# The value of KL + log(1/δ) for which the grid of rates is laid out.
_GUESSED_COMPLEXITY = 4.5
_MONTE_CARLO_RATE = 0.9


def binary_kl(q: float, p: float) -> float:
    """Return kl(q ‖ p), the divergence of two Bernoulli laws, for 0 ≤ q < 1 and 0 < p < 1."""
    return (q * (math.log(q) - math.log(p)) if q else 0.0) + (1 - q) * math.log1p((p - q) / (1 - p))


def kl_inverse(q: float, budget: float) -> float:
    """Return the largest p with kl(q ‖ p) ≤ budget, rounded upward. It is 1 for q ≥ 1."""
    if not (q >= 0 and budget >= 0):
        raise ValueError(f"kl⁻¹ needs q ≥ 0 and a budget ≥ 0, not {q} and {budget}.")
    low, high = min(q, 1.0), 1.0
    threshold = budget * (1 + 1e-13) + 1e-15  # more than the rounding error of binary_kl
    while low < (middle := (low + high) / 2) < high:
        if binary_kl(q, middle) > threshold:
            high = middle
        else:
            low = middle
    return high


def unexpected_bernstein(
    mean: float, spread: float, centre: float, size: int, complexity: float, rate: float
) -> float:
    """Return the right side of inequality (1), E X ≤ X̂ + ψ(γ)·V̂/(γb) + b·complexity/(γk).

    This is the un-expected Bernstein inequality of Mhammedi, Grünwald and Guedj (2019), with
    X̂ = mean, V̂ = spread, b = 1 − centre, k = size, γ = rate and complexity = KL + log(1/δ). It
    needs X ≤ 1, k independent terms, and a centre and a rate that were fixed without them.
    """
    return mean + _spread_weight(centre, rate) * spread + (1 - centre) * complexity / (rate * size)


def _spread_weight(centre: float, rate: float) -> float:
    """Return κ = ψ(γ)/(γb), where ψ(γ) = −log(1 − γ) − γ."""
    return (-math.log1p(-rate) - rate) / (rate * (1 - centre))


def rate_grid(centre: Centre, size: int, draws: float = math.inf) -> list[tuple[float, float]]:
    """Return the rates γ to try, each with its share of δ. The guessed best rate comes first.

    The grid must not depend on any measured value, so it follows from the pilot's `centre`.
    """
    # Few Monte Carlo draws cannot show that a variance is small.
    variance = max(centre.variance + _GUESSED_COMPLEXITY / draws, 1e-12)
    ratio = (1 - centre.mean) ** 2 * _GUESSED_COMPLEXITY / (size * variance)
    best_odds = min(math.sqrt(2 * ratio) + ratio / 2, 9.0)
    return [(1 / (1 + 2.0**-j / best_odds), share) for j, share in _RATE_SHARES.items()]


def population_upper(
    mean: float, spread: float, centre: Centre, size: int, kl: float, delta: float
) -> float:
    """Bound E X with probability 1 − δ, by the least of inequality (1) over the grid of rates.

    It holds for all posteriors at once, if `mean` and `spread` are exact. For one network that was
    drawn once, `kl` is its log ratio, which may be negative.
    """
    bounds = (
        unexpected_bernstein(mean, spread, centre.mean, size, kl - math.log(delta * share), rate)
        for rate, share in rate_grid(centre, size)
    )
    return max(0.0, min(1.0, *bounds))


def posterior_upper(
    mean: float,
    spread: float,
    sampled: MonteCarlo,
    centre: Centre,
    size: int,
    kl: float,
    delta: float,
) -> float:
    """Bound E X over a posterior whose moments were estimated by Monte Carlo: inequality (2).

    It holds with probability 1 − δ over the sample and the draws together. Their two exponential
    moments are multiplied, so log(1/δ) appears only once. Given the sample, the draws must be
    independent, and the posterior fixed.
    """
    grid = rate_grid(centre, size, sampled.draws)
    guessed_rate = grid[0][0]

    def bound_at(rate: float, share: float) -> float:
        # A draw's W = mean + κ·spread has the centre c + κv, and lies at most `headroom` above it.
        weight = _spread_weight(centre.mean, rate)
        headroom = 1 - centre.mean + weight * (1 - centre.variance)
        scatter = (sampled.mean_scatter**0.5 + weight * sampled.spread_scatter**0.5) ** 2
        # Rates above the guessed one are there for a large KL. They would loosen the draws' part.
        exponent = min(rate, guessed_rate) * size / (1 - centre.mean)
        draw_rate = min(exponent * headroom / sampled.draws, _MONTE_CARLO_RATE)
        measured = unexpected_bernstein(mean, spread, centre.mean, size, kl, rate)
        return unexpected_bernstein(
            measured, scatter, 1 - headroom, sampled.draws, -math.log(delta * share), draw_rate
        )

    return min(1.0, *(bound_at(rate, share) for rate, share in grid))


def monte_carlo_upper(
    mean: float, scatter: float, centre: float, draws: int, delta: float
) -> float:
    """Bound the expected mean of independent draws in [0, 1], with probability 1 − δ.

    This is inequality (1) with KL = 0. `scatter` is the mean square of (a draw − `centre`).
    """
    bound = unexpected_bernstein(mean, scatter, centre, draws, -math.log(delta), _MONTE_CARLO_RATE)
    return min(1.0, bound)


def pac_bayes_kl(empirical: float, kl: float, n: int, delta: float) -> float:
    """Bound the mean of a term of one unit by PAC-Bayes-kl (Langford and Seeger; Maurer, 2004).

    It holds with probability 1 − δ for all posteriors at once, if `empirical` is at least the
    term's mean over the n independent units and over the posterior.
    """
    return kl_inverse(empirical, (kl + math.log(2 * math.sqrt(n) / delta)) / n)


def mcdiarmid_slack(sensitivity: float, kl: float, n: int, delta: float) -> float:
    """Return the gap between expected and empirical loss that PAC-Bayes–McDiarmid allows.

    It assumes that replacing one of the n independent units changes the empirical loss by at most
    sensitivity/n (paper A, Corollary 5, and paper B, Theorem 3).
    """
    return sensitivity * math.sqrt((kl + math.log(2 * n / delta)) / (2 * (n - 1)))


def clopper_pearson_upper(count: int, n: int, delta: float) -> float:
    """Bound the rate of an event from above, if it occurred in `count` of n independent trials.

    This is the exact one-sided bound of Clopper and Pearson (1934), rounded upward.
    """
    return 1.0 if count >= n else min(1.0, float(betainccinv(count + 1, n - count, delta)) + 1e-12)


def clopper_pearson_lower(count: int, n: int, delta: float) -> float:
    """Bound the same rate from below, rounded downward."""
    return 0.0 if count == 0 else max(0.0, float(betaincinv(count, n - count + 1, delta)) - 1e-12)


def units_needed(error: float, target: float, delta: float, power: float = 0.9) -> int | None:
    """Return the sample size at which a true rate of `error` is certified to be at most `target`.

    The Clopper–Pearson bound is then within `target` with probability at least `power`. The result
    is None if that takes a billion units or more.
    """
    sizes = range(10**9)

    def binomial_cdf(errors: int, n: int, rate: float) -> float:
        return float(betaincc(errors + 1, n - errors, rate)) if errors < n else 1.0

    def least_size(errors: int) -> int:  # at which so many errors still certify the target
        return bisect_left(sizes, True, key=lambda n: binomial_cdf(errors, n, target) <= delta)

    def has_power(errors: int) -> bool:
        return binomial_cdf(errors, least_size(errors), error) >= power

    # Sizes are whole numbers, so the power is not quite monotone in the errors that are allowed.
    allowed = bisect_left(sizes, True, key=has_power)
    allowed = next(filter(has_power, range(max(0, allowed - 100), allowed + 1)), allowed)
    units = least_size(allowed)
    return units if units in sizes else None
