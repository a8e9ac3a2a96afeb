import itertools
import math
from statistics import fmean

import pytest
import torch
from core_support import off_diagonal, on_sphere, seeded

from pacssl.losses.joint_embedding import BarlowTwins, SpectralContrastive, VICReg
from pacssl.losses.loss import Pairs, average
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.losses.simclr import SimCLR
from pacssl.runtime.tensors import unit_length

D, M = 4, 3


def simclr(tau, batch_size=M, original=False, pivot=None):
    variant = "original" if original else "simplified"
    return SimCLR(tau=tau, variant=variant, dim=D, batch_size=batch_size, pivot=pivot)


VICREG = VICReg(beta=0.7, lam=3, dim=D, batch_size=M)
BT = BarlowTwins(beta=0.3, dim=D, batch_size=M)
SCL = SpectralContrastive(lam=5, dim=D, batch_size=M)
SIMCLRS = [simclr(tau, M, original) for tau in (0.03, 0.5, 5) for original in (False, True)]
SIMCLRS += [simclr(0.5, pivot=pivot) for pivot in (0.05, 1.5, 40)]
LOSSES = [VICREG, BT, SCL, *SIMCLRS]


def batch(a, b):
    return Pairs(torch.cat([a, b]))


@pytest.mark.parametrize("size", [2, 7])
def test_joint_embedding_losses_are_proposition_4(size):
    a, b = on_sphere(2, size, D)
    kernels = {
        VICREG: lambda i, j: ((a[i] @ a[j]) ** 2 + 2 * (a[i] @ b[j]) ** 2 + (b[i] @ b[j]) ** 2) / 4,
        BT: lambda i, j: ((b[i] @ b[j]) * (a[j] @ a[i]) + (b[i] @ a[j]) * (b[j] @ a[i])) / 2,
        SCL: lambda i, j: (a[i] @ b[j]) ** 2,
    }
    constants = {VICREG: 2 * 0.7 - 3 / D, BT: 0.3**2 * D, SCL: 2 - 5 / D}
    invariance = -2 * fmean(a[i] @ b[i] for i in range(size))
    for loss, t in kernels.items():
        contrast = fmean(t(i, j) for i, j in itertools.permutations(range(size), 2))
        expected = loss.beta * invariance + loss.lam * contrast + constants[loss]
        assert float(loss.value(batch(a, b))) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("epsilon", [0, 2.5])
@pytest.mark.parametrize("original", [False, True])
@pytest.mark.parametrize("tau", [0.03, 0.2, 1])
def test_simclr_is_equation_1(tau, original, epsilon):
    views, losses = on_sphere(2, 5, D), []
    for view, i in itertools.product(range(2), range(5)):
        similarity = (views @ views[view, i] / tau).exp()
        sources = (0, 1) if original else (view,)
        negative = sum(similarity[v, j] for v in sources for j in range(5) if j != i)
        positive = similarity[1 - view, i]
        losses.append(-math.log(positive / (positive + negative + 2 * epsilon)))
    loss, pairs = simclr(tau, 5, original), batch(*views.float())
    found = loss.modified(pairs, [1, epsilon])[1] if epsilon else loss.value(pairs)
    assert float(found) == pytest.approx(fmean(losses), rel=1e-5)


def population(seed):
    """Equally likely pairs, whose views are exchangeable but dependent."""
    x, y = on_sphere(2, 2, D, seed=seed)
    return torch.cat([x, y]), torch.cat([y, x])


def every_batch(a, b):
    return [batch(a[[*rows]], b[[*rows]]) for rows in itertools.product(range(len(a)), repeat=M)]


def test_batches_are_unbiased_for_appendix_a():
    a, b = population(1)
    eye, second, cross = torch.eye(D).double(), a.T @ a / len(a), a.T @ b / len(a)
    distance = (a - b).square().sum(1).mean()
    definitions = {
        VICREG: 3 * (second - eye / D).square().sum() + 0.7 * distance,
        BT: (cross - 0.3 * eye).square().sum(),
        SCL: -2 * cross.trace() + 5 * (a @ a.T).square().mean() + 2 - 5 / D,
    }
    for loss, expected in definitions.items():
        assert fmean(map(loss.value, every_batch(a, b))) == pytest.approx(float(expected))


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_combined_means_bound_the_expected_loss(loss):
    a, b = population(2)
    batches = every_batch(a, b)
    exact = fmean(map(loss.value, batches))

    def means_of(loss):
        terms = [loss.terms(pairs) for pairs in batches]
        return {name: fmean(average(t[name]) for t in terms) for name in loss.ranges()}

    assert loss.combine(means_of(loss)) >= exact - 1e-12
    if isinstance(loss, SimCLR):  # at the best pivot, the bound is Jensen's
        positive, count = (a * b).sum(1) / loss.tau, (M - 1) * (1 + loss.original)
        denominator = float(positive.exp().mean() + count * (a @ a.T / loss.tau).exp().mean())
        assert fmean(average(loss.pivot_term(p)) for p in batches) == pytest.approx(denominator)
        jensen = math.log(denominator) - float(positive.mean())
        assert exact <= jensen <= loss.combine(means_of(loss))
        loss, exact = loss.model_copy(update={"pivot": denominator}), jensen
    means = means_of(loss)
    bound = loss.combine(means)
    assert bound == pytest.approx(exact)
    tensors = {name: torch.tensor(mean) for name, mean in means.items()}
    assert float(loss.combine(tensors)) == pytest.approx(bound, rel=1e-5)


def extreme_pairs():
    e, f = torch.eye(D)[:2]
    return [(e, e), (e, -e), (-e, -e), (-e, e), (f, f), (f, -f), (e, f), (f, -e)]


def batch_of(pairs):
    return batch(*(torch.stack(view) for view in zip(*pairs, strict=True)))


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_ranges_and_sensitivity_hold_on_extreme_batches(loss):
    corners = extreme_pairs()
    random = [tuple(pair) for pair in on_sphere(3, 2, D).float()]
    rests = [(pair, pair) for pair in corners[:2]] + list(itertools.pairwise(corners + random))
    for rest in rests:
        batches = [batch_of([first, *rest]) for first in corners + random]
        values = [float(loss.value(pairs)) for pairs in batches]
        assert M * (max(values) - min(values)) <= loss.sensitivity * (1 + 1e-5)
        assert loss.range[0] - 1e-5 <= min(values) <= max(values) <= loss.range[1] + 1e-5
        for pairs in batches:
            for name, kernel in loss.terms(pairs).items():
                low, high = loss.ranges()[name]
                assert off_diagonal(kernel).min() >= low - 1e-5 * abs(low), name
                assert off_diagonal(kernel).max() <= high + 1e-5 * abs(high), name
            if isinstance(loss, SimCLR):
                assert 0 <= loss.modified(pairs, [1e4])[0] <= loss.range[1] + math.log1p(2e4)


def test_barlow_twins_moves_by_more_than_the_published_constant():
    aligned, opposed = extreme_pairs()[:2]
    before, after = (BT.value(batch_of([x, opposed, opposed])) for x in (aligned, opposed))
    assert M * float(after - before) == pytest.approx(4 * BT.beta + 4) == BT.sensitivity


def test_zero_one_risk_counts_negatives_that_are_as_close():
    views = on_sphere(2, 6, D)
    errors = [
        float(views[u, i] @ views[v, j] >= views[0, i] @ views[1, i])
        for i, j in itertools.permutations(range(6), 2)
        for u, v in itertools.product(range(2), repeat=2)
    ]
    assert float(average(batch(*views).zero_one)) == pytest.approx(fmean(errors))


def test_ties_and_nan_are_errors():
    axes = torch.eye(D)
    assert average(batch(axes, axes).zero_one) == 0
    assert average(batch(axes[:2], axes[2:]).zero_one) == 1
    broken = axes.clone()
    broken[0] = math.nan
    assert (batch(broken, broken).zero_one[0] == 1).all()


@pytest.mark.parametrize("dim", [2, 256, 2048, 8192])
def test_a_collapsed_encoder_has_full_risk(dim):
    directions = torch.randn(20, dim, generator=seeded())
    for direction in (*directions, *directions.sign(), *directions.relu().add(1)):
        assert (off_diagonal(Pairs(unit_length(direction.repeat(16, 1))).zero_one) == 1).all()


def test_settings_build_the_loss_that_they_name():
    spellings = {
        VICREG: {"name": "vicreg", "beta": 0.7, "lambda": 3},
        BT: {"name": "bt", "beta": 0.3},
        SCL: {"name": "scl", "lambda": 5},
        simclr(0.2, M, True): {"name": "simclr", "tau": 0.2, "variant": "original"},
        simclr(0.5): {"name": "simclr"},
    }
    for loss, settings in spellings.items():
        assert build_loss(LossSettings(**settings), D, M) == loss
    with pytest.raises(ValueError, match="leave lambda out"):
        LossSettings(name="bt", lam=2)
