"""The ledger, the sharing of δ, and `pacssl verify`."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest
from bounds.population import LOSSES, Experiment
from pacssl.bounds.assessment import certify_run

from pacssl.bounds.wording import rounded_up
from pacssl.cli.main import main
from pacssl.settings.stages import CertificateSettings


@pytest.fixture(scope="module", params=["vicreg", "simclr"])
def posterior(request):
    return Experiment(LOSSES[request.param], 0.05).measure(0, n=2000, passes=5, kl=2.0)


@pytest.fixture(scope="module")
def certify(posterior):
    fixed = Experiment(posterior.loss, 0.05).measure(0, n=2000)
    keys = ("dim", "batch_size", "n", "kl", "class_counts")
    measurement = {key: getattr(posterior, key) for key in keys}
    measurement["loss"] = posterior.loss.model_dump()
    for part, measured in (("posterior", posterior), ("prior_mean", fixed)):
        measurement[part] = {name: term.model_dump() for name, term in measured.terms.items()}

    def issue(candidates=1, **settings):
        issued = certify_run(measurement, CertificateSettings(**settings), candidates, {})
        return {certificate.quantity: certificate for certificate in issued}

    return issue


@pytest.mark.parametrize("settings", [{}, {"class_balance": "uniform"}, {"joint": True}])
@pytest.mark.parametrize("candidates", [1, 12])
def test_ledgers_sum_to_delta_and_records_verify(certify, candidates, settings, tmp_path, capsys):
    issued = certify(candidates, delta=0.03, **settings)
    for quantity, certificate in issued.items():
        assert math.fsum(entry["delta"] for entry in certificate.ledger) == pytest.approx(0.03)
        certificate.save(tmp_path / f"{quantity}.json")
    assert main(["verify", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("verified. With probability at least 0.97") == len(issued)


def test_candidates_and_joint_claims_divide_delta(certify):
    plain, shared = certify(), certify(3, joint=True)
    divided = certify(delta=0.04 / 3 / len(plain))
    for quantity, certificate in shared.items():
        assert plain[quantity].bound < certificate.bound == pytest.approx(divided[quantity].bound)
        assert certificate.delta_scope == f"joint over the {len(plain)} claims of this run"


def test_a_bound_by_hand(posterior):
    """The three statements of docs/certificates.md, written out for the 0-1 risk."""
    term = posterior.terms["zero_one"]
    c, v, sampled = term.centre.mean, term.centre.variance, term.monte_carlo
    assert (term.size, sampled.draws) == (1000, 200)

    def upper(mean, square, b, k, cost, g):
        return mean + (-math.log(1 - g) - g) * square / (g * b) + b * cost / (g * k)

    mean = upper(term.mean, sampled.mean_scatter, 1 - c, 200, math.log(1 / 0.012), 0.9)
    spread = upper(term.spread, sampled.spread_scatter, 1 - v, 200, math.log(1 / 0.004), 0.9)
    ratio = 4.5 * (1 - c) ** 2 / (1000 * v)
    odds = [(math.sqrt(2 * ratio) + ratio / 2) * 2**j for j in range(-4, 5)]
    expected = min(
        upper(mean, spread, 1 - c, 1000, 2 + math.log(1 / (0.024 * share)), o / (1 + o))
        for o, share in zip(odds, [0.02, 0.03, 0.05, 0.1, 0.6, 0.1, 0.05, 0.03, 0.02], strict=True)
    )
    assert posterior.certify(posterior.claims()[1], 0.04, {}).bound == pytest.approx(expected)


TERM = "statistics/terms/zero_one"


@pytest.mark.parametrize(
    ("place", "change", "reason"),
    [
        ("bound", lambda x: x - 1e-6, "its statistics give"),
        ("kl", lambda x: x / 2, "its statistics give"),
        ("delta", lambda x: x / 2, "its statistics give"),
        ("statistics/candidates", lambda _: 1, "its statistics give"),
        (f"{TERM}/mean", lambda x: x / 2, "its statistics give"),
        (f"{TERM}/size", lambda x: 2 * x, "more independent terms"),
        (f"{TERM}/high", lambda x: x / 2, "not scaled to its range"),
        (f"{TERM}/monte_carlo", lambda _: None, "leaves out the Monte Carlo error"),
        ("quantity", lambda _: "certified.top1_error", "not those of"),
        ("quantity", lambda _: "holdout.zero_one", "fixed encoder"),
        ("claim", lambda x: x.replace("contrastive 0-1 risk", "top-1 error"), "its claim"),
        ("claim", lambda x: x.replace("0.96", "0.99"), "its claim"),
        ("delta_scope", lambda _: "joint over the 11 claims of this run", "scope"),
        ("assumptions", lambda x: x[1:], "leaves out an assumption"),
        ("ledger", lambda x: x[1:], "its ledger"),
        ("ledger/0/purpose", lambda _: "nothing", "its ledger"),
        ("kl", lambda _: math.nan, "malformed"),
        ("statistics", lambda _: None, "malformed"),
        ("format_version", lambda x: x + 1, "format version"),
    ],
)
def test_verify_rejects_an_edited_record(certify, place, change, reason, tmp_path, capsys):
    path = tmp_path / "record.json"
    certify(2)["certified.zero_one"].save(path)
    node = record = json.loads(path.read_bytes())
    *parents, key = (int(part) if part.isdigit() else part for part in place.split("/"))
    for parent in parents:
        node = node[parent]
    node[key] = change(node[key])
    path.write_text(json.dumps(record))
    assert main(["verify", str(path)]) == 1
    output = capsys.readouterr()
    assert reason in output.err
    assert not output.out


def test_unsound_statistics_are_not_issued(posterior):
    exact = {
        n: term.model_copy(update={"monte_carlo": None}) for n, term in posterior.terms.items()
    }
    with pytest.raises(ValueError, match="Monte Carlo"):
        replace(posterior, terms=exact).certify(posterior.claims()[0], 0.04, {})
    miscounted = replace(posterior, kl=None, n=4000)
    with pytest.raises(ValueError, match="counts 2000 images"):
        miscounted.certify(miscounted.claims()[2], 0.04, {})


def test_verify_imports_no_torch(certify, tmp_path):
    for quantity, certificate in certify().items():
        certificate.save(tmp_path / f"{quantity}.json")
    script = "import sys, pacssl.cli.main as m; sys.exit(m.main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "verify", tmp_path], check=True)


def test_verify_names_what_it_cannot_read(tmp_path, capsys):
    (tmp_path / "cut.json").write_text('{"format": ')
    for path, reason in (("cut.json", "damaged"), ("none.json", "not exist"), ("", "holds no")):
        assert main(["verify", str(tmp_path / path)]) == 1
        assert reason in capsys.readouterr().err


def test_stated_bounds_are_rounded_up():
    assert [rounded_up(x) for x in (0.12341, -0.12349, 0.5)] == ["0.1235", "-0.1234", "0.5000"]
