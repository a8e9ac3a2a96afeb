"""The verdicts on the papers' claims, checked on the numbers that the papers print."""

import math

import pytest

from pacssl.report.papers import printed_values
from pacssl.report.results import Cell, read_results
from tools.claims import CLAIMS, verdict, with_printed_kl
from tools.publish import REFERENCE

# The papers print no untrained loss, and no probe with plain logits.
UNPRINTED = ("untrained", "plain logits", "above the probe's cross-entropy")
PRINTED = [c for paper in CLAIMS.values() for c in paper if not any(w in c.text for w in UNPRINTED)]


@pytest.fixture(scope="module")
def printed_runs():
    runs = read_results(REFERENCE / "cifar10-method").study.runs
    for run in runs:
        run.values.clear()
        for entry in printed_values(Cell((run,))):
            scale = 100 if "%" in entry["label"] else 1
            run.values[entry["quantity"]] = float(entry["printed"]) / scale
    return runs


@pytest.mark.parametrize("claim", PRINTED, ids=lambda claim: claim.text)
def test_the_printed_tables_bear_out_every_claim_but_one(claim, printed_runs):
    # Paper B's own Table 2 has 0.367 for Theorem 7, and 0.129 for Theorem 6.
    swapped = claim.text == "Theorem 7 beats Theorem 6"
    assert set(claim.outcomes(printed_runs)) == {not swapped}


def test_the_papers_kl_gives_the_papers_bound_from_its_empirical_loss():
    runs = read_results(REFERENCE / "mnist-method").study.runs
    (run,) = (run for run in runs if run.crop and run.lam == 10)
    # Corollary 5 has the constant 4β + 2λ, and paper A's Table 4 has KL/n = 1.958e-4.
    n, kl = 12_000, 1.958e-4 * 12_000
    slack = 24 * math.sqrt((kl + math.log(2 * n / 0.04)) / (2 * (n - 1)))
    bound = with_printed_kl(run).values["published.mcdiarmid"]
    assert bound == pytest.approx(run.values["empirical_loss"] + slack, rel=1e-4)
    assert bound > run.values["published.mcdiarmid"]


def test_a_verdict_needs_every_case_and_at_least_one():
    verdicts = [verdict(held) for held in ([True, True], [True, False], [False, False])]
    assert verdicts == ["Confirmed", "**Mixed**", "**Contradicted**"]
    with pytest.raises(ValueError, match="No run"):
        verdict([])
