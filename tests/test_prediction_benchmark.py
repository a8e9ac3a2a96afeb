"""The benchmark of large tables runs the command, and reports a failure as one."""

from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import beta

from benchmarks import predictions


def test_it_reports_the_bound_of_its_table_or_why_there_is_none(tmp_path):
    file, checkout = tmp_path / "t.csv", Path(__file__).parents[1]
    predictions.write_table(predictions.TableCase(300, 4, files=True, probabilities=True), file)
    table = pd.read_csv(file)
    errors = (table.label != table.prediction).sum()
    bound = beta.ppf(1 - 0.8 * 0.04, errors + 1, 300 - errors)  # with a first attempt's share
    assert predictions.certify(file, checkout, 8)["bound"] == pytest.approx(bound)
    file.unlink()
    assert "does not exist" in predictions.certify(file, checkout, 8)["failed"]
