"""Training objectives: what a step minimises, given the batch's loss and the KL divergence.

An objective is a plain function `objective(risk, kl, n)` that returns a tensor:

- `risk` is the batch's loss, mapped from its range to [0, 1] unless `normalise_loss` is false.
- `kl` is the KL divergence of the weights' distribution from its prior.
- `n` is the number of training images.

It may ask for more by naming these as keyword parameters: `eta`, the weight of the KL divergence in
the settings; `n_bound`, the number of images that will certify; `loss`, the `Loss`; and `pairs`,
the batch's embeddings.

An objective only steers training. A certificate holds whichever objective was minimised.

To build one in, define it here and list it in `__all__`. A training goes stale only with the
objective that it uses, and not with the rest of this file.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from pacssl.losses.loss import Loss, Pairs, average

if TYPE_CHECKING:  # a config is checked without PyTorch
    from torch import Tensor

__all__ = ["bernstein", "classic", "quadratic"]

Objective = Callable[..., "Tensor"]

_DELTA = 0.04  # fixed, so that changing a certificate's δ never retrains anything


def classic(risk: Tensor, kl: Tensor, n: int, *, eta: float = 1.0) -> Tensor:
    """Return risk + √((η·KL + log(√n/δ)) / 2n).

    This is f_classic of PAC-Bayes with Backprop (Pérez-Ortiz et al., 2021), as both papers use it.
    """
    complexity = eta * kl + math.log(math.sqrt(n) / _DELTA)
    return risk + (complexity / (2 * n)).sqrt()


def quadratic(risk: Tensor, kl: Tensor, n: int, *, eta: float = 1.0) -> Tensor:
    """Return (√(risk + c) + √c)², where c = (η·KL + log(2√n/δ)) / 2n.

    This is f_quad of PAC-Bayes with Backprop (Pérez-Ortiz et al., 2021), which suits a small risk.
    """
    complexity = (eta * kl + math.log(2 * math.sqrt(n) / _DELTA)) / (2 * n)
    risk = risk.clamp(min=0)  # a loss that is not normalised may be negative
    return ((risk + complexity).sqrt() + complexity.sqrt()).square()


def bernstein(
    risk: Tensor,
    kl: Tensor,
    n: int,
    *,
    loss: Loss,
    pairs: Pairs,
    eta: float = 1.0,
    n_bound: int | None = None,
) -> Tensor:
    """Return the leading terms of the certified bound, in units of the loss's range.

    Each term of the loss is bounded by mean + √(2 · variance · (η·KL + log(2/δ)) / k). Here k is
    `n_bound`, or else n, for a term of single pairs, and half of that for a kernel. This reads the
    terms, and not `risk`.
    """
    complexity, n = eta * kl + math.log(2 / _DELTA), n_bound or n
    low, high = loss.range
    if (pivot_term := loss.pivot_term(pairs)) is not None:
        loss = loss.pivoted(average(pivot_term))
    upper_bounds = {}
    for name, term in loss.terms(pairs).items():
        values = term.double()  # at a low temperature, SimCLR's terms overflow float32
        mean = average(values)
        variance = average((values - mean).square()) + 1e-12
        upper_bounds[name] = mean + (2 * variance * complexity * values.ndim / n).sqrt()
    return loss.combine(upper_bounds) / (high - low)
