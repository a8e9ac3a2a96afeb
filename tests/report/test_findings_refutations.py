"""The evidence against a study's claims."""

import pytest
from report.classifiers import card, scores
from report.synthetic import run, write_study
from scipy.stats import binom

from pacssl.certificates import reading
from pacssl.report.findings import guarantee_failed, study_warnings
from pacssl.report.results import read_results


@pytest.mark.parametrize("is_custom", [False, True])
@pytest.mark.parametrize("errors", [12, 13, 14, 15])
def test_the_page_refutes_by_the_exact_binomial_tail(tmp_path, errors, is_custom):
    values = {"holdout.top1_error": 0.01, "test.holdout.top1_error": errors / 500}
    data = {"sizes": {"prior": 3000, "certificate": 1000, "test": 500}, "own": is_custom}
    results = read_results(write_study(tmp_path, [run(values=values)], data=data))
    refuted = binom.sf(errors - 1, 500, 0.01) <= 0.00135
    assert bool(study_warnings(results)) == refuted == (errors > 13)
    assert guarantee_failed(results) == (refuted and is_custom)


@pytest.mark.parametrize("margin", [2.2, 1.0])
def test_the_page_takes_a_record_s_own_verdict(tmp_path, margin):
    record, one = card(scores(2, 400, margin)).top1, run(values={"test.holdout.top1_error": 0.5})
    record.save(tmp_path / "runs" / one["name"] / "certificates/holdout.top1_error.json")
    results = read_results(write_study(tmp_path, [one]))
    assert bool(study_warnings(results)) == bool(reading.refutations([record])) == (margin < 2)
