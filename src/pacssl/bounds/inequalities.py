"""Concentration inequalities for variables in [0, 1]. docs/certificates.md has the proofs."""

import math
from bisect import bisect_left

from scipy.special import betaincc, betainccinv, betaincinv

from pacssl.evaluation.moments import Centre, MonteCarlo

# Shares of δ for the rates whose odds are 2^j times the guessed best one.
_GRID = {0: 0.6} | {
    s * j: w for j, w in {1: 0.1, 2: 0.05, 3: 0.03, 4: 0.02}.items() for s in (1, -1)
}
_GUESSED_COMPLEXITY = 4.5
_MONTE_CARLO_RATE = 0.9


def binary_kl(q: float, p: float) -> float:
    """kl(q ‖ p) between two coins, for 0 ≤ q < 1 and 0 < p < 1."""
    return (q * (math.log(q) - math.log(p)) if q else 0.0) + (1 - q) * math.log1p((p - q) / (1 - p))


def kl_inverse(q: float, budget: float) -> float:
    """The largest p with kl(q ‖ p) ≤ budget, rounded upward; 1 for q ≥ 1."""
    if not (q >= 0 and budget >= 0):
        raise ValueError(f"kl⁻¹ needs q ≥ 0 and a budget ≥ 0, not {q} and {budget}.")
    low, high = min(q, 1.0), 1.0
    threshold = budget * (1 + 1e-13) + 1e-15  # more than the rounding error of binary_kl
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if binary_kl(q, middle) > threshold else (middle, high)
    return high


def unexpected_bernstein(
    mean: float, spread: float, centre: float, size: int, complexity: float, rate: float
) -> float:
    """E X ≤ X̂ + ψ(γ)·V̂/(γb) + b·complexity/(γk), with b = 1 − centre and γ = rate.

    After Mhammedi, Grünwald and Guedj (2019). It needs X ≤ 1, k independent terms, and a centre
    and rate that were fixed without them. The complexity is KL + log(1/δ).
    """
    return mean + _spread_weight(centre, rate) * spread + (1 - centre) * complexity / (rate * size)


def _spread_weight(centre: float, rate: float) -> float:
    """κ = ψ(γ)/(γb)."""
    return (-math.log1p(-rate) - rate) / (rate * (1 - centre))


def rate_grid(centre: Centre, size: int, draws: float = math.inf) -> list[tuple[float, float]]:
    """Rates γ with their shares of δ, the guessed best first. No measured value enters them."""
    variance = max(centre.variance + _GUESSED_COMPLEXITY / draws, 1e-12)  # as draws can bound it
    ratio = (1 - centre.mean) ** 2 * _GUESSED_COMPLEXITY / (size * variance)
    best_odds = min(math.sqrt(2 * ratio) + ratio / 2, 9.0)
    return [(1 / (1 + 2.0**-j / best_odds), share) for j, share in _GRID.items()]


def population_upper(
    mean: float, spread: float, centre: Centre, size: int, kl: float, delta: float
) -> float:
    """With probability 1 − δ, for all posteriors at once: a union bound over the grid.

    For one network that was drawn once, `kl` is its log ratio, which may be negative.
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
    """Inequality (2): with probability 1 − δ over the sample and the Monte Carlo draws together.

    The two exponential moments are multiplied, so log(1/δ) is paid once. Given the sample, the
    draws must be independent, and the posterior fixed.
    """
    grid = rate_grid(centre, size, sampled.draws)

    def at(rate: float, share: float) -> float:
        # A draw's W = mean + κ·spread has the centre c + κv, and lies at most `headroom` above it.
        weight = _spread_weight(centre.mean, rate)
        headroom = 1 - centre.mean + weight * (1 - centre.variance)
        scatter = (sampled.mean_scatter**0.5 + weight * sampled.spread_scatter**0.5) ** 2
        # Rates above the guessed one serve a large KL. The draws would only lose by them.
        exponent = min(rate, grid[0][0]) * size / (1 - centre.mean)
        draw_rate = min(exponent * headroom / sampled.draws, _MONTE_CARLO_RATE)
        measured = unexpected_bernstein(mean, spread, centre.mean, size, kl, rate)
        return unexpected_bernstein(
            measured, scatter, 1 - headroom, sampled.draws, -math.log(delta * share), draw_rate
        )

    return min(1.0, *(at(rate, share) for rate, share in grid))


def monte_carlo_upper(
    mean: float, scatter: float, centre: float, draws: int, delta: float
) -> float:
    """With probability 1 − δ, a bound on the expected mean of independent draws in [0, 1]."""
    bound = unexpected_bernstein(mean, scatter, centre, draws, -math.log(delta), _MONTE_CARLO_RATE)
    return min(1.0, bound)


def clopper_pearson_upper(count: int, n: int, delta: float) -> float:
    """The exact one-sided bound on a coin's bias (Clopper and Pearson, 1934), rounded upward."""
    return 1.0 if count >= n else min(1.0, float(betainccinv(count + 1, n - count, delta)) + 1e-12)


def clopper_pearson_lower(count: int, n: int, delta: float) -> float:
    return 0.0 if count == 0 else max(0.0, float(betaincinv(count, n - count + 1, delta)) - 1e-12)


def units_needed(error: float, target: float, delta: float, power: float = 0.9) -> int | None:
    """The sample size at which the Clopper–Pearson bound on a rate of `error` is within `target`.

    That then happens with probability at least `power`.
    """
    sizes = range(10**9)

    def at_most(faults: int, n: int, bias: float) -> float:
        return float(betaincc(faults + 1, n - faults, bias)) if faults < n else 1.0

    def allowing(faults: int) -> int:
        return bisect_left(sizes, True, key=lambda n: at_most(faults, n, target) <= delta)

    faults = bisect_left(sizes, True, key=lambda k: at_most(k, allowing(k), error) >= power)
    # Rounding to whole units leaves the chance not quite monotone in the faults allowed.
    near = range(max(0, faults - 100), faults + 1)
    units = allowing(next((k for k in near if at_most(k, allowing(k), error) >= power), faults))
    return units if units in sizes else None


def mcdiarmid_slack(sensitivity: float, kl: float, n: int, delta: float) -> float:
    """Paper A, Corollary 5, and paper B, Theorem 3: bounded differences of sensitivity/n."""
    return sensitivity * math.sqrt((kl + math.log(2 * n / delta)) / (2 * (n - 1)))
