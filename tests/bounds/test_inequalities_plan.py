"""The number of units that `pacssl plan` says a bound needs."""

import json

import numpy as np
import pytest
from scipy.stats import beta, binom

from pacssl.cli.main import main


@pytest.mark.parametrize(("error", "target"), [(0, 0.05), (0.02, 0.05), (0.3, 0.4), (0.8, 0.9)])
def test_a_plan_is_the_least_number_that_passes_nine_times_in_ten(error, target, capsys):
    assert main(["plan", "--error", str(error), "--target", str(target), "--json"]) == 0
    units = json.loads(capsys.readouterr().out)["units"]

    def passes(n):
        errors = np.arange(n)
        return binom.pmf(errors, n, error) @ (beta.isf(0.032, errors + 1, n - errors) <= target)

    assert passes(units) >= 0.9 > max(map(passes, range(units * 4 // 5, units)))


@pytest.mark.parametrize(
    ("error", "target", "reason"),
    [
        ("0.1", "0.1", "exceed"),
        ("5", "10", "between 0 and 1"),
        ("nan", ".1", "between 0 and 1"),
        (".3", ".3000001", "billion"),
    ],
)
def test_an_impossible_plan_says_why(error, target, reason, capsys):
    assert main(["plan", "--error", error, "--target", target]) == 1
    assert reason in capsys.readouterr().err
