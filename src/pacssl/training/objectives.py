"""What training minimises, from a batch, its loss and the KL divergence."""

import math
from collections.abc import Callable

from torch import Tensor

from pacssl.losses.base import Loss
from pacssl.losses.pairs import Pairs, average

Objective = Callable[[Pairs, Tensor, Tensor], Tensor]

# An objective only steers training. Its δ is fixed, so that a certificate's δ never retrains.
_DELTA = 0.04


def classic(loss: Loss, eta: float, n: int) -> Objective:
    """f_classic of PAC-Bayes with Backprop (Pérez-Ortiz et al., 2021) for n training pairs."""
    low, high = loss.range

    def objective(_: Pairs, value: Tensor, kl: Tensor) -> Tensor:
        complexity = eta * kl + math.log(math.sqrt(n) / _DELTA)
        return value / (high - low) + (complexity / (2 * n)).sqrt()

    return objective


def bernstein(loss: Loss, eta: float, n: int) -> Objective:
    """The certified bound to first order, mean + √(2·variance·complexity/k), for n to certify."""
    low, high = loss.range

    def objective(pairs: Pairs, _: Tensor, kl: Tensor) -> Tensor:
        complexity, upper, pivot = eta * kl + math.log(2 / _DELTA), {}, loss.pivot_term(pairs)
        tuned = loss if pivot is None else loss.pivoted(average(pivot))
        for name, term in tuned.terms(pairs).items():
            values = term.double()  # at a low temperature, SimCLR's terms outrun float32
            mean = average(values)
            variance = average((values - mean).square()) + 1e-12
            upper[name] = mean + (2 * variance * complexity * values.ndim / n).sqrt()
        return tuned.combine(upper) / (high - low)

    return objective
