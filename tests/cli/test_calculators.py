"""`pacssl plan --classes` asks for just enough units."""

import json

import numpy as np
import pytest
from scipy.stats import beta, binom

from pacssl.cli.main import main


@pytest.mark.parametrize("classes", [1, 10, 100])
def test_a_plan_for_classes_passes_nine_times_in_ten(classes, capsys):
    def passing(units):
        errors = np.arange(units // 2)
        bounds = beta.isf(0.8 * 0.04 / classes, errors + 1, units - errors)
        return binom.pmf(errors[bounds <= 0.1], units, 0.05).sum()

    assert main(f"plan --error 0.05 --target 0.1 --classes {classes} --json".split()) == 0
    plan = json.loads(capsys.readouterr().out)
    assert passing(plan["units"]) >= 0.9 > passing(plan["units"] - 1)
    units = plan["units_for_all_classes"]
    assert passing(units) ** classes >= 0.9 > passing(units - 1) ** classes
    assert main(["plan", "--error", "0.05", "--target", "0.1", "--classes", "0"]) == 1
