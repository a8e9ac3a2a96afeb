"""The premises of the proofs, on the terms as they are measured."""

import itertools

import pytest
import torch
from bounds.population import LOSSES

from pacssl.losses.pairs import Pairs, average
from pacssl.measure.tally import Tally
from pacssl.measure.terms import batch_terms, pretext_terms
from pacssl.models.sphere import unit


def corners(size: int) -> list[Pairs]:
    """Every batch on a line, where the extremes lie, and some in the plane."""
    signs = torch.tensor([*itertools.product([-1.0, 1.0], repeat=2 * size)], dtype=torch.float64)
    lines = torch.stack([signs, 0 * signs], 2)
    planes = torch.randn(50, 2 * size, 2, generator=torch.Generator().manual_seed(0)).double()
    return [Pairs(unit(batch)) for batch in torch.cat([lines, planes])]


@pytest.mark.parametrize("name", LOSSES)
def test_terms_stay_in_their_ranges(name):
    loss = LOSSES[name].build(2, 3)
    for pairs in corners(3):
        for term in (pretext_terms(loss, pairs) | batch_terms(loss, pairs, [1.0])).values():
            assert term.range[0] - 1e-9 <= term.values.min()
            assert term.values.max() <= term.range[1] + 1e-9


@pytest.mark.parametrize("name", LOSSES)
def test_a_kernel_entry_depends_on_its_own_two_images_alone(name):
    loss, generator = LOSSES[name].build(4, 5), torch.Generator().manual_seed(0)
    first, other = (unit(torch.randn(10, 4, generator=generator)) for _ in range(2))
    kept = torch.tensor([True, True, False, False, False]).repeat(2)[:, None]
    before, after = (pretext_terms(loss, Pairs(e)) for e in (first, first.where(kept, other)))
    for key, term in before.items():
        entry = (0, 1)[: term.values.ndim]
        assert torch.allclose(after[key].values[entry], term.values[entry])
        assert not torch.allclose(after[key].values, term.values)


@pytest.mark.parametrize("name", LOSSES)
def test_no_swap_of_one_pair_exceeds_the_sensitivity(name):
    loss = LOSSES[name].build(2, 3)
    values = torch.stack([loss.value(pairs) for pairs in corners(3)[:64]]).view(2, 4, 2, 4)
    largest = 3 * float((values.amax((0, 2)) - values.amin((0, 2))).max())
    assert 0 < largest <= loss.sensitivity + 1e-9
    if name == "bt":
        assert largest == pytest.approx(4 * loss.beta + 4)  # paper A prints 4β + 2


def test_an_odd_batch_counts_only_its_disjoint_pairs():
    terms = pretext_terms(LOSSES["simclr"].build(2, 5), Pairs(unit(torch.ones(10, 2))))
    sizes = {name: term.size for name, term in Tally(terms, {}, 6).moments(3, True).items()}
    assert sizes == {"misalignment": 15, "partition": 6, "zero_one": 6}


@pytest.mark.parametrize("dim", [128, 384, 768, 2048])
def test_a_collapsed_encoder_has_full_risk(dim):
    """Rounding must not break the tie, and it errs most where many entries are equal."""
    generator = torch.Generator().manual_seed(0)
    for share in torch.linspace(0.3, 1, 60):
        point = (torch.rand(1, dim, generator=generator) < share).float()
        assert average(Pairs(unit(point.repeat(100, 1))).zero_one) == 1
