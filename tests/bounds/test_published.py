"""The papers' formulas, against their tables (CIFAR-10) and against independent arithmetic."""

import json
import math

import numpy as np
import pytest

from pacssl.bounds.published import joint_embedding_transfer, simclr_transfer
from pacssl.cli.main import main
from pacssl.losses.registry import LossSettings, build_loss

SAMPLE = "--n 10000 --batch-size 250"


def built(name, **parameters):
    return build_loss(LossSettings(name=name, **parameters), dim=256, batch_size=250)


@pytest.fixture
def bound(capsys):
    def run(arguments: str) -> dict[str, float]:
        assert main(["bound", "--json", *f"{SAMPLE} {arguments}".split()]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("loss", "empirical", "kl", "printed"),
    [
        ("vicreg --beta 0.1 --lambda 1", 0.0750, 0.206, (0.137, 0.456, 0.288)),
        ("vicreg --beta 0.5 --lambda 5", 0.3634, 1.333, (0.686, 2.441, 1.687)),
        ("vicreg --beta 1 --lambda 10", 0.7261, 3.498, (1.418, 5.475, 4.361)),
        ("scl --lambda 1", 0.4235, 1.009, (0.583, 1.876, 1.370)),
        ("vicreg --beta 1 --lambda 1", 0.4295, 1.539, (0.592, 1.938, 1.465)),
    ],
)
def test_table_2_of_paper_a(bound, loss, empirical, kl, printed):
    expected = dict(zip(("mcdiarmid", "classic", "catoni"), printed, strict=True))
    found = bound(f"--loss {loss} --empirical {empirical} --kl {kl}")
    assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("tau", "empirical", "kl", "printed", "risk", "printed_risk"),
    [
        (1, 4.821, 13, (5.203, 7.164, 8.475, 27.03, 7.095), 0.0586, (0.129, 0.367)),
        (0.7, 4.524, 14, (5.328, 7.674, 8.698, 30.138, 7.556), 0.0422, (0.117, 0.353)),
        (0.2, 2.640, 13, (43.779, 9.954, 10.166, 48.472, 9.446), 0.0194, (0.093, 0.329)),
    ],
)
def test_table_2_of_paper_b(bound, tau, empirical, kl, printed, risk, printed_risk):
    """The table gives KL to two digits, hence the tolerances."""
    found = bound(f"--loss simclr --tau {tau} --empirical {empirical} --kl {kl}")
    names = ("mcdiarmid", "kl", "classic", "f_divergence", "catoni")
    assert [found[name] for name in names] == pytest.approx(printed, rel=0.005)
    found = bound(f"--loss zero-one --empirical {risk} --kl {kl}")
    assert (found["mcdiarmid"], found["extended_kl"]) == pytest.approx(printed_risk, abs=0.003)


def test_catoni_in_paper_b_is_the_infimum_over_rates(bound):
    rates = np.linspace(0.01, 30, 100_000)
    least = (np.expm1(-rates * 0.0586 - (13 + math.log(25)) / 40) / np.expm1(-rates)).min()
    assert bound("--loss zero-one --empirical 0.0586 --kl 13")["catoni"] == pytest.approx(least)


def test_barlow_twins_keeps_the_printed_constant(bound):
    found = bound("--loss bt --empirical 254.394 --kl 1.321")
    assert found["mcdiarmid"] - 254.394 == pytest.approx(261.081 - 260.917, abs=0.004)
    assert found["catoni"] <= 259  # the loss's largest value; the table has 275.273


@pytest.mark.parametrize(("variant", "views"), [("simplified", 1), ("original", 2)])
def test_theorem_4_of_paper_b(bound, variant, views):
    epsilon = views * (math.exp(2) - math.exp(-2)) * math.sqrt(249 / 0.8 * math.log(50))
    scale = 2 + math.log((249 * views + 1) * math.exp(2) + epsilon)
    q = 5 / scale + 0.02**1.5
    p = np.linspace(q, 0.9, 400_000)
    within = q * np.log(q / p) + (1 - q) * np.log((1 - q) / (1 - p)) <= (14 + math.log(2500)) / 1e4
    found = bound(f"--loss simclr --tau 0.5 --variant {variant} --empirical 4 --modified 5 --kl 14")
    assert found["extended_kl"] == pytest.approx(scale * (p[within][-1] + 0.02**2.5), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--delta 1", "--delta"),
        ("--alpha 0", "--alpha"),
        ("--kl -1", "--kl"),
        ("--kl nan", "--kl"),
        ("--n 100", "--batch-size"),
        ("--dim 0", "--dim"),
        ("--empirical 99", "--empirical"),
        ("--empirical nan", "--empirical"),
        ("--beta 0", "beta"),
        ("--tau 1", "tau"),
        ("--loss bt --lambda 2", "lambda"),
        ("--loss simclr", "--tau"),
        ("--loss simclr --tau 1 --modified 0.1", "--modified"),
        ("--loss zero-one --empirical 2", "--empirical"),
    ],
)
def test_bad_input_is_named(arguments, named, capsys):
    assert main(f"bound --loss vicreg --empirical 0.5 --kl 1 {SAMPLE} {arguments}".split()) == 1
    output = capsys.readouterr()
    assert named in output.err
    assert not output.out


CLUSTERING = {"sigma_prime": 0.5307, "sigma_prime_signed": 0.4, "zeta": 0.01}


def test_theorem_7_gives_table_5_of_paper_a():
    bounds = joint_embedding_transfer(built("vicreg"), 0.790, CLUSTERING, [7] * 10)
    assert bounds["transfer"] == pytest.approx(1.8516, abs=0.001)
    assert bounds["transfer_signed"] == pytest.approx(1.59)


@pytest.mark.parametrize(
    ("loss", "printed_gap"),
    [
        (built("vicreg", beta=0.5, lam=5), 5 * (1 / 256 - 1 / 10)),
        (built("scl", lam=10), -1 + 10 / 256),
        (built("bt", beta=0.1), (1 - 256 / 10) / 10 + 0.01),
    ],
)
def test_corollary_8(loss, printed_gap):
    expected = (3 + 2 * loss.beta * 0.5307 + printed_gap) / loss.beta
    bounds = joint_embedding_transfer(loss, 3, CLUSTERING, [7] * 10)
    assert bounds["squared_loss"] == bounds["balanced_squared_loss"] == pytest.approx(expected)


def test_squared_losses_are_reported_only_where_their_premises_hold():
    def reported(lam, counts):
        bounds = joint_embedding_transfer(built("vicreg", lam=lam), 1, CLUSTERING, counts)
        return [name for name in bounds if "squared" in name]

    assert reported(1, [5, 5]) == []
    assert reported(2, [1, 9]) == ["squared_loss"]
    assert reported(10, [1, 9]) == ["balanced_squared_loss"]


@pytest.mark.parametrize(
    ("tau", "test_loss", "bao", "refined"),
    [(1, 4.945, 3.2720, 3.2720), (0.5, 4.257, 5.3015, 4.9533), (0.2, 2.7076, 12.588, 4.6079)],
)
def test_theorem_5_gives_table_3_of_paper_b(tau, test_loss, bao, refined):
    """The table omits σ, so it is taken from the row of Bao et al."""
    sigma = tau * (bao - test_loss - math.log(10 / 249) - 2 * math.log(math.cosh(1 / tau)))
    bounds = simclr_transfer(built("simclr", tau=tau), test_loss, sigma, 10)
    assert bounds == pytest.approx({"bao": bao, "transfer": refined}, abs=0.001)
    original = simclr_transfer(built("simclr", tau=tau, variant="original"), test_loss, sigma, 10)
    assert original["bao"] == pytest.approx(bao - math.log(2))
