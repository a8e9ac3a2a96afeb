"""Gaffke's test for the mean of independent variables in [0, 1].

For Bernoulli variables it is the exact binomial test. In general, its validity rests on a
preprint, which docs/certificates.md ("The bound on an error rate") names.
"""

import math

import numpy as np
from scipy.linalg.lapack import dtbtrs

# The exact recurrence is used if the positive or the negative weights are at most so many.
_LONGEST_RECURRENCE = 40
# The errors of the numerical integral lie so many nats below its largest term.
_NEGLIGIBLE = 40.0


def p_value(excesses: np.ndarray, counts: np.ndarray, mean: float) -> float:
    """Return the p-value of the hypothesis that the true mean is at least `mean`.

    The sample has `counts[i]` values that equal `mean + excesses[i]`. The p-value is
    P((1 − mean)·E₀ + Σ excessᵢ·Eᵢ > 0), for independent unit exponentials E (Gaffke, 2005).
    """
    weights, counts = np.append(excesses, 1 - mean), np.append(counts, 1).astype(int)
    above, below = weights > 0, weights < 0
    if min(counts[above].sum(), counts[below].sum()) > _LONGEST_RECURRENCE:
        return _tail_by_inversion(weights, counts)
    gains, losses = weights[above].repeat(counts[above]), -weights[below].repeat(counts[below])
    if not len(losses):
        return 1.0
    if len(gains) < len(losses):
        return _expected_payoff(gains, losses, payoff=0.0)
    return _expected_payoff(losses, gains, payoff=1.0)


def _expected_payoff(few: np.ndarray, many: np.ndarray, payoff: float) -> float:
    """Compare two sums of independent exponentials, whose means are `few` and `many`, exactly.

    Return the expectation of `payoff` if the first sum is the smaller, and else of 1 − `payoff`.
    Think of each sum as a clock that runs through its terms in turn. Exponentials have no memory,
    so a term of mean a outlasts one of mean b with probability a/(a + b). Hence the expected
    payoffs for each term of `few` solve one bidiagonal system.
    """
    payoffs, band = np.full(len(many), payoff), np.empty((2, len(many)), order="F")
    for mean in few:
        band[0], band[1] = -mean, mean + many
        right_side = many * payoffs
        right_side[-1] += mean * (1 - payoff)
        payoffs = dtbtrs(band, right_side)[0]
    return min(1.0, float(payoffs[0]))


def _tail_by_inversion(weights: np.ndarray, counts: np.ndarray) -> float:
    """Return P(S > 0) for a weighted sum S of exponentials, from its moment generating function M.

    P(S > 0) = (1/2πi) ∫ M(s)/s ds along Re s = σ. By Poisson's summation formula, the trapezoidal
    rule with step 2π/T gives Σ e^(σkT)·P(S > kT) over all integers k. T is so large that
    Chernoff's bound makes all terms but k = 0 negligible.
    """

    def log_m(s: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log1p(-np.multiply.outer(s, weights)) @ counts)

    options = 0.4 / weights.max() * 0.5 ** np.arange(60)
    sigma = options[np.argmin(log_m(options) - np.log(options))]
    at_sigma, at_twice_sigma = log_m(np.array([sigma, 2 * sigma]))
    if at_sigma < -2 * _NEGLIGIBLE:
        return math.exp(at_sigma)  # Chernoff's bound
    step = 2 * math.pi * sigma / (_NEGLIGIBLE + max(at_twice_sigma, 0) - min(at_sigma, 0))
    reach = sigma
    while log_m(np.array(sigma + 1j * reach)).real > at_sigma - _NEGLIGIBLE:
        reach *= 2
    points = sigma + 1j * np.arange(0, reach, step)
    terms = (np.exp(log_m(points)) / points).real
    integral = step / math.pi * (terms.sum() - terms[0] / 2)
    return min(1.0, max(0.0, float(integral)) + 1e-15 * math.exp(min(at_sigma, 0)))
