"""The premises of the proofs, on the terms as they are measured."""

import itertools

import pytest
import torch
from certificates.finite_population import LOSSES

from pacssl.evaluation.measuring import Accumulator
from pacssl.evaluation.terms import PROBE_TERMS, Probes, pretext_terms
from pacssl.losses.loss import Pairs, average
from pacssl.losses.registry import build_loss
from pacssl.runtime.tensors import unit_length


def corners(size: int) -> list[Pairs]:
    """Every batch on a line, where the extremes lie, and some in the plane."""
    signs = torch.tensor([*itertools.product([-1.0, 1.0], repeat=2 * size)], dtype=torch.float64)
    lines = torch.stack([signs, 0 * signs], 2)
    planes = torch.randn(50, 2 * size, 2, generator=torch.Generator().manual_seed(0)).double()
    return [Pairs(unit_length(batch)) for batch in torch.cat([lines, planes])]


def entries(values: torch.Tensor) -> torch.Tensor:
    return values[~torch.eye(len(values), dtype=torch.bool)] if values.ndim == 2 else values


@pytest.mark.parametrize("name", LOSSES)
def test_terms_stay_in_their_ranges(name):
    loss = build_loss(LOSSES[name], 2, 3)
    for pairs in corners(3):
        for key, values in (loss.terms(pairs) | {"batch": loss.value(pairs)}).items():
            low, high = loss.ranges().get(key, loss.range)
            assert low - 1e-9 <= entries(values).min() <= entries(values).max() <= high + 1e-9
        assert all(entries(t.scaled).isfinite().all() for t in pretext_terms(loss, pairs).values())


@pytest.mark.parametrize("pivot", [0.01, 0.7, 3, 1000])
@pytest.mark.parametrize("name", ["simclr", "simclr-original"])
def test_simclrs_kernel_stays_in_its_range_at_any_pivot(name, pivot):
    loss = build_loss(LOSSES[name], 2, 3, pivot)
    values = torch.cat([entries(loss.terms(pairs)["loss_kernel"]) for pairs in corners(3)])
    low, high = loss.ranges()["loss_kernel"]
    assert low - 1e-9 <= values.min() <= values.max() <= high + 1e-9


@pytest.mark.parametrize("scale", [0.1, 1, 30])
@pytest.mark.parametrize("name", [name for name, term in PROBE_TERMS.items() if term.norm])
def test_the_range_of_a_probes_term_holds_on_the_whole_circle_and_is_not_far_wider(name, scale):
    angles = torch.linspace(0, 2 * torch.pi, 500).repeat_interleave(3)
    circle, labels = torch.stack([angles.cos(), angles.sin()], 1), torch.arange(3).repeat(500)
    probe = scale * torch.randn(2, 3, generator=torch.Generator().manual_seed(0))
    probes = Probes(list("abc"), {name: probe.T if name == "centre_distance" else probe})
    scaled = probes.terms({"views": circle, "embeddings": circle}, labels)[name].scaled
    assert scaled.isfinite().all()  # an excess would be NaN
    assert scaled.max() > 0.75


@pytest.mark.parametrize("name", LOSSES)
def test_a_kernel_entry_depends_on_its_own_two_images_alone(name):
    loss, generator = build_loss(LOSSES[name], 4, 5), torch.Generator().manual_seed(0)
    first, other = (unit_length(torch.randn(10, 4, generator=generator)) for _ in range(2))
    kept = torch.tensor([True, True, False, False, False]).repeat(2)[:, None]
    before, after = (pretext_terms(loss, Pairs(e)) for e in (first, first.where(kept, other)))
    for key in set(before) - {"batch_loss"}:
        old, new = before[key].scaled, after[key].scaled
        assert torch.allclose(new[(0, 1)[: old.ndim]], old[(0, 1)[: old.ndim]])
        assert not torch.allclose(entries(new), entries(old))


@pytest.mark.parametrize("name", LOSSES)
def test_no_swap_of_one_pair_exceeds_the_sensitivity(name):
    loss = build_loss(LOSSES[name], 2, 3)
    values = torch.stack([loss.value(pairs) for pairs in corners(3)[:64]]).view(2, 4, 2, 4)
    largest = 3 * float((values.amax((0, 2)) - values.amin((0, 2))).max())
    assert 0 < largest <= loss.sensitivity + 1e-9
    if name == "bt":
        assert largest == pytest.approx(4 * loss.beta + 4)  # paper A prints 4β + 2


def test_an_odd_batch_counts_only_its_disjoint_pairs():
    terms = pretext_terms(build_loss(LOSSES["own"], 2, 5), Pairs(unit_length(torch.ones(10, 2))))
    sizes = {
        name: term.size for name, term in Accumulator(terms, {}, 6, 5).moments(3, True).items()
    }
    kernels = dict.fromkeys(("crowded", "sum_of_terms", "zero_one", "squared_cosine"), 6)
    assert sizes == {"apart": 15, "batch_loss": 3} | kernels


@pytest.mark.parametrize("dim", [128, 384, 768, 2048])
def test_a_collapsed_encoder_has_full_risk(dim):
    """Rounding must not break the tie, and it errs most where many entries are equal."""
    generator = torch.Generator().manual_seed(0)
    for share in torch.linspace(0.3, 1, 60):
        point = (torch.rand(1, dim, generator=generator) < share).float()
        assert average(Pairs(unit_length(point.repeat(100, 1))).zero_one) == 1
