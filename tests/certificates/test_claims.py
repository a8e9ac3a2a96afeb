"""Issuing certificates: the ledger, the sharing of δ, and what the sentences say."""

import math

import pytest
from certificates.finite_population import experiment, issued, network, sample, with_complexity

from pacssl.certificates.claims import EvaluatedModel, explain_refuted_balance
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.request import CertificateSettings
from pacssl.certificates.wording import round_up
from pacssl.cli.main import main
from pacssl.evaluation.quantities import curve_labels
from pacssl.models.distribution import Gaussian


@pytest.fixture(scope="module", params=["vicreg", "simclr", "own"])
def predictors(request):
    run, weights, images = experiment(request.param, 0.01), network(0.01), sample(0, 500)
    return [
        run.measure("holdout", weights, images, 0),
        run.measure("drawn", weights, images, 0, cost=-0.5),
        run.measure("certified", Gaussian.around(weights, 1.0), images, 0, passes=5, cost=2.0),
    ]


@pytest.mark.parametrize(
    "settings",
    [{}, {"class_balance": "uniform", "candidates": 12}, {"joint": True, "candidates": 2}],
)
def test_ledgers_sum_to_delta_and_records_verify(predictors, settings, tmp_path, capsys):
    certificates = issued(predictors, delta=0.03, **settings)
    for quantity, certificate in certificates.items():
        assert math.fsum(entry["delta"] for entry in certificate.ledger) == pytest.approx(0.03)
        certificate.save(tmp_path / f"{quantity}.json")
    assert main(["verify", str(tmp_path)]) == 0
    verified = capsys.readouterr().out.count("verified. With probability at least 0.97")
    assert verified == len(certificates)


def test_candidates_joint_claims_and_the_curve_divide_delta(predictors):
    plain, shared = issued(predictors), issued(predictors, candidates=3, joint=True)
    each = 0.1 / 3 / len(plain)
    divided, of_curve = issued(predictors, delta=each), issued(predictors, delta=5 * each)
    for quantity, certificate in shared.items():
        point = curve_labels(quantity.partition(".")[2])
        assert certificate.bound == pytest.approx((of_curve if point else divided)[quantity].bound)
        assert plain[quantity].bound < certificate.bound
        assert certificate.delta_scope == f"joint over the {len(plain)} claims of this run"
        scope = "joint over the 5 points of the curve" if point else "per claim"
        assert plain[quantity].delta_scope == scope


def psi(g):
    return -math.log(1 - g) - g


def grid(b, v):
    """Each rate, with log(1/δ) for its share of 0.04."""
    u, shares = 4.5 * b**2 / (250 * v), [0.02, 0.03, 0.05, 0.1, 0.6, 0.1, 0.05, 0.03, 0.02]
    odds = [(math.sqrt(2 * u) + u / 2) * 2**j for j in range(-4, 5)]
    return [(o / (1 + o), -math.log(0.04 * s)) for o, s in zip(odds, shares, strict=True)]


def first_inequality(term, cost):
    b = 1 - term.centre.mean
    return min(
        term.mean + psi(g) * term.spread / (g * b) + b * (cost + nats) / (g * 250)
        for g, nats in grid(b, term.centre.variance)
    )


def second_inequality(term, kl):
    b, v, sampled, bounds = 1 - term.centre.mean, term.centre.variance, term.monte_carlo, []
    for g, nats in (rates := grid(b, v + 4.5 / 50)):
        kappa = psi(g) / (g * b)
        wide = b + kappa * (1 - v)
        t = min(g * 250 / b, rates[4][0] * 250 / b, 0.9 * 50 / wide)
        s = math.sqrt(sampled.mean_scatter) + kappa * math.sqrt(sampled.spread_scatter)
        scatter = 50 * psi(t * wide / 50) * (s / wide) ** 2
        bounds.append(term.mean + kappa * term.spread + b * kl / (g * 250) + (scatter + nats) / t)
    return min(bounds)


def test_bounds_by_hand(predictors):
    """The statements of docs/certificates.md, written out for the 0-1 risk."""
    fixed, drawn, term = (predictor.terms["zero_one"] for predictor in predictors)
    assert (term.size, term.monte_carlo.draws) == (250, 50)
    expected = {
        "holdout": first_inequality(fixed, 0),
        "drawn": first_inequality(drawn, -0.5),
        "certified": second_inequality(term, 2),
    }
    certificates = issued(predictors, delta=0.04)
    assert {f: certificates[f"{f}.zero_one"].bound for f in expected} == pytest.approx(expected)


def test_unsound_statistics_are_not_issued(predictors):
    fixed, drawn, _ = predictors
    for unsound, reason in (
        (fixed.model_copy(update={"family": "certified"}), "Monte Carlo"),
        (fixed.model_copy(update={"family": "drawn"}), "log ratio"),
        (with_complexity(drawn, None), "log ratio"),
        (with_complexity(fixed, 1.0), "KL of 0"),
        (fixed.model_copy(update={"n": 4000}), "4000 units"),
    ):
        with pytest.raises(ValueError, match=reason):
            issued([unsound])


def test_sentences_name_the_map_and_the_batches_that_the_bound_is_for(predictors):
    claims = {name: certificate.claim for name, certificate in issued(predictors).items()}
    loss = predictors[0].loss.name
    assert ("on batches of 50" in claims["holdout.loss"]) == (loss == "simclr")
    if loss == "vicreg":  # β = 1, C = 2 and λ = 3
        assert "times βC/λ = 0.666667," in claims["holdout.probe_supje"]


def test_copies_count_once_unless_they_lie_in_named_groups(predictors):
    def assumed(**population):
        context = ClaimContext(population=Population(copies=7, **population))
        return " ".join(issued(predictors[1:2], context)["drawn.top1_error"].assumptions)

    assert "together they count once" in assumed(unit="distinct")
    assert "together they count once" not in assumed(unit="group", grouped_by="patient")


def test_counts_that_refute_equal_shares_give_no_claim_that_assumes_them(predictors):
    def with_counts(counts):
        return [predictors[1].model_copy(update={"class_counts": counts})]

    asked = {"class_balance": "uniform", "joint": True}
    even, skewed = (issued(with_counts(counts), **asked) for counts in ([240, 260], [150, 350]))
    assert "drawn.squared_loss" in set(even) - set(skewed) <= {"drawn.squared_loss", "drawn.supje"}
    assert skewed["drawn.loss"] == even["drawn.loss"]
    model = EvaluatedModel(measurements=with_counts([150, 350]))
    assert "only 150" in explain_refuted_balance(model, CertificateSettings(**asked))[0]
    assert "drawn.squared_loss" in issued(with_counts([150, 350]))


def test_a_test_error_far_above_a_bound_comes_first(predictors):
    drawn = predictors[1]
    bound = issued([drawn])["drawn.top1_error"].bound
    for errors, refuted in ((2, False), (4, True)):
        mean = bound + errors * math.sqrt(bound * (1 - bound) / 500)
        term = drawn.terms["top1_error"].model_copy(update={"mean": mean})
        record = issued([drawn.model_copy(update={"test_terms": {"top1_error": term}})])
        assert record["drawn.top1_error"].claim.startswith("The test images refute") == refuted


def test_stated_bounds_are_rounded_up():
    assert [round_up(x) for x in (0.12341, -0.12349, 0.5)] == ["0.1235", "-0.1234", "0.5000"]
