"""The terms of stored probes: their values by loops, and their ranges at the worst embeddings."""

import itertools
import math

import pytest
import torch
from core_support import on_sphere
from torch.nn.functional import normalize

from pacssl.evaluation.terms import PROBE_TERMS, Probes

CLASSES = ["a", "b", "c"]
MAPS = [name for name in PROBE_TERMS if name.startswith("probe_")]


def term_of(name, probe, rows, labels):
    """Its values and its range. A value beyond the range would come back as NaN."""
    read = {PROBE_TERMS[name].reads: rows}
    term = Probes(CLASSES, {name: probe}).terms(read, torch.as_tensor(labels))[name]
    return term.scaled * term.range[1], term.range


@pytest.mark.parametrize("name", MAPS)
def test_the_loss_of_a_map_agrees_with_a_loop(name):
    weights, rows, labels = torch.randn(4, 3), on_sphere(5, 4).float(), [0, 2, 1, 1, 0]
    expected = [
        (z - torch.eye(3)[y]).square().sum() if "squared" in name else z.exp().sum().log() - z[y]
        for z, y in zip(rows @ weights, labels, strict=True)
    ]
    torch.testing.assert_close(
        term_of(name, weights, rows, labels)[0].float(), torch.stack(expected)
    )


def test_the_distance_to_a_centre_attains_its_range():
    centres = torch.tensor([[0.3, 0], [0, 0.8], [0.1, 0.1]])
    rows = torch.tensor([[0.0, -1], [1, 0], [0, 1]])
    values, limits = term_of("centre_distance", centres, rows, [1, 0, 0])
    assert values.tolist() == pytest.approx([1.8**2, 0.7**2, 1.09])
    assert limits == pytest.approx((0, 1.8**2))


def test_the_squared_loss_attains_its_range():
    weights, row = torch.diag(torch.tensor([1.0, 5, 2])), torch.tensor([[0.0, -1, 0]])
    values, limits = term_of("probe_squared_loss", weights, row, [1])
    assert (0, float(values)) == pytest.approx(limits) == (0, 36)


def test_the_cross_entropy_nearly_attains_its_range():
    weights, row = torch.tensor([[-10.0, 20, 20], [7, 7, 7]]), torch.tensor([[1.0, 0]])
    values, limits = term_of("probe_cross_entropy", weights, row, [0])
    assert float(values) == pytest.approx(30 + math.log(2))
    assert limits == pytest.approx((0, 30 + math.log(3)))


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 1e3])
@pytest.mark.parametrize("name", MAPS)
def test_ranges_hold_at_extreme_embeddings(name, scale):
    weights = torch.randn(4, 3)
    gaps = [first - second for first, second in itertools.permutations(weights.T, 2)]
    rows = normalize(torch.stack([*gaps, *weights.T, *torch.linalg.svd(weights).U.T]))
    rows = torch.cat([rows, -rows, on_sphere(500, 4).float()])
    for label in range(3):
        assert term_of(name, scale * weights, rows, [label] * len(rows))[0].isfinite().all()


@pytest.mark.parametrize("name", ["top1_error", "top1_error_projection"])
def test_features_that_are_not_finite_are_errors(name):
    probe = torch.tensor([[1.0, -1], [0, 1]])  # class 1 below one half
    features = torch.tensor([[1.0], [0.2], [0.7], [math.nan], [math.inf]])
    assert term_of(name, probe, features, [0, 1, 1, 0, 0])[0].tolist() == [0, 0, 1, 1, 1]
