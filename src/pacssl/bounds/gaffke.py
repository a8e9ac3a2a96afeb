"""Gaffke's test of the mean of independent draws in [0, 1]. On coins it is the binomial test.

Its validity rests on a preprint; docs/certificates.md says which, and what was checked here.
"""

import math

import numpy as np
from scipy.linalg.lapack import dtbtrs

_LONGEST_RACE = 40
_NEGLIGIBLE = 40.0
"""Errors of the quadrature lie so many nats below its largest term."""


def p_value(excesses: np.ndarray, counts: np.ndarray, mean: float) -> float:
    """Against a mean of `mean` or more, if `counts` of the draws exceed it by `excesses`.

    It is P((1 − mean)·E₀ + Σ excessᵢ·Eᵢ > 0), for independent unit exponentials E.
    """
    weights, counts = np.append(excesses, 1 - mean), np.append(counts, 1).astype(int)
    above, below = weights > 0, weights < 0
    if min(counts[above].sum(), counts[below].sum()) > _LONGEST_RACE:
        return _by_inversion(weights, counts)
    gains, losses = weights[above].repeat(counts[above]), -weights[below].repeat(counts[below])
    if not len(losses):
        return 1.0
    return _race(gains, losses, 0.0) if len(gains) < len(losses) else _race(losses, gains, 1.0)


def _race(short: np.ndarray, long: np.ndarray, prize: float) -> float:
    """Two clocks run through exponential phases with these means, and the first to end decides.

    The payoff is `prize` if `short` ends first, and else 1 − `prize`. Having no memory, phase a
    outlasts phase b with chance a/(a + b), so each row of expected payoffs solves a band system.
    """
    payoffs, band = np.full(len(long), prize), np.empty((2, len(long)), order="F")
    for phase in short:
        band[0], band[1] = -phase, phase + long
        known = long * payoffs
        known[-1] += phase * (1 - prize)
        payoffs = dtbtrs(band, known)[0]
    return min(1.0, float(payoffs[0]))


def _by_inversion(weights: np.ndarray, counts: np.ndarray) -> float:
    """P(S > 0) = (1/2πi) ∫ M(s)/s ds along Re s = σ, for S's moment generating function M.

    By Poisson's summation formula, the trapezoidal rule with step 2π/T gives Σ e^(σkT)·P(S > kT)
    over all integers k. T is so large that Chernoff's bound makes all but k = 0 negligible.
    """

    def log_m(s: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log1p(-np.multiply.outer(s, weights)) @ counts)

    options = 0.4 / weights.max() * 0.5 ** np.arange(60)
    sigma = options[np.argmin(log_m(options) - np.log(options))]
    here, beyond = log_m(np.array([sigma, 2 * sigma]))
    if here < -2 * _NEGLIGIBLE:
        return math.exp(here)  # Chernoff's bound
    step = 2 * math.pi * sigma / (_NEGLIGIBLE + max(beyond, 0) - min(here, 0))
    reach = sigma
    while log_m(np.array(sigma + 1j * reach)).real > here - _NEGLIGIBLE:
        reach *= 2
    points = sigma + 1j * np.arange(0, reach, step)
    terms = (np.exp(log_m(points)) / points).real
    integral = step / math.pi * (terms.sum() - terms[0] / 2)
    return min(1.0, max(0.0, float(integral)) + 1e-15 * math.exp(min(here, 0)))
