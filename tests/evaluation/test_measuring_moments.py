"""From the terms of single batches to their moments."""

import itertools
import math
from statistics import fmean

import numpy as np
import pytest
import torch

from pacssl.evaluation.measuring import Accumulator
from pacssl.evaluation.moments import Centre
from pacssl.evaluation.terms import Term
from pacssl.evaluation.tuning import centre_from
from pacssl.utils.errors import InputError


def accumulate(batches, centre, size=5):
    terms = [{"x": Term.of(values, (-2.0, 3.0))} for values in batches]
    accumulator = Accumulator(terms[0], {"x": centre}, len(terms), size)
    for row, term in enumerate(terms):
        accumulator.record(row, term)
    return accumulator


@pytest.mark.parametrize(("shape", "independent"), [((), 1), ((5,), 5), ((5, 5), 2)])
def test_moments_agree_with_loops(shape, independent):
    batches = torch.rand(6, *shape) * 5 - 2
    places = list(itertools.permutations(range(5), len(shape)))
    scaled = [[(float(values[place]) + 2) / 5 for place in places] for values in batches]
    means = [fmean(xs) for xs in scaled]
    spreads = [fmean((x - 0.3) ** 2 for x in xs) for xs in scaled]
    accumulator = accumulate(batches, Centre(mean=0.3, variance=0.1))
    found = accumulator.moments(batches=3, monte_carlo=True)["x"]
    assert found.size == 3 * independent
    assert (found.mean, found.spread) == pytest.approx((fmean(means), fmean(spreads)))
    assert found.estimate == pytest.approx(5 * fmean(means) - 2)
    assert found.monte_carlo.model_dump() == pytest.approx(
        {
            "draws": 6,
            "mean_scatter": fmean((mean - 0.3) ** 2 for mean in means),
            "spread_scatter": fmean((spread - 0.1) ** 2 for spread in spreads),
        }
    )
    centre = centre_from(found)
    assert (centre.mean, centre.variance) == pytest.approx((np.mean(scaled), np.var(scaled)))


@pytest.mark.parametrize("broken", [math.nan, math.inf, -math.inf, 3.1, -2.1])
def test_values_beyond_their_range_are_refused(broken):
    with pytest.raises(InputError, match="not finite, or out of its range"):
        accumulate(torch.tensor([[0, broken]]), Centre()).moments(1, monte_carlo=False)


def test_rounding_errors_are_clamped():
    accumulator = accumulate(torch.tensor([[3.0001, 3.0001, 3, -2.0001]]), Centre())
    assert accumulator.moments(1, monte_carlo=False)["x"].mean == 0.75


def test_a_kernel_may_leave_its_range_on_the_diagonal():
    accumulator = accumulate(torch.tensor([[[99, 0.5], [0.5, math.nan]]]), Centre(), size=2)
    assert accumulator.moments(1, monte_carlo=False)["x"].estimate == 0.5
