"""A user's loss with the logarithm of a mean: the docs' example, against naive formulas."""

import itertools
import math
import sys
from importlib import import_module
from statistics import fmean

import pandas as pd
import pytest
import torch
from core_support import blocks, on_sphere

import pacssl
from pacssl.cli.main import main
from pacssl.evaluation.terms import check_custom_loss
from pacssl.losses.loss import average
from pacssl.losses.registry import LossSettings, build_loss

EXAMPLE = blocks("extending.md", "python")[1]
PER_ANCHOR = "\n\nclass ByRow(Uniformity):\n    per_anchor = True\n"


@pytest.fixture(params=["Uniformity", "ByRow"])
def kind(request, folder):
    (folder / "logged.py").write_text(EXAMPLE + PER_ANCHOR)
    return getattr(import_module("logged"), request.param)


def pairs_of(views):
    return pacssl.Pairs(views.flatten(0, 1))


def test_the_value_is_its_formula_and_lies_below_every_tangent(kind):
    views = on_sphere(2, 5, 3)

    def potential(i, j):
        return fmean(
            math.exp(-1.5 * (x - y).square().sum()) for x in views[:, i] for y in views[:, j]
        )

    rows = [fmean(potential(i, j) for j in range(5) if j != i) for i in range(5)]
    logarithm = fmean(map(math.log, rows)) if kind.per_anchor else math.log(fmean(rows))
    expected = logarithm + fmean((views[0] - views[1]).square().sum(1))
    tangents = []
    for pivot in (fmean(rows), 0.01, 1):
        loss, pairs = kind(t=1.5, dim=3, batch_size=5, pivot=pivot), pairs_of(views)
        assert float(loss.value(pairs)) == pytest.approx(expected)
        tangents.append(float(loss.combine({k: average(t) for k, t in loss.terms(pairs).items()})))
    assert tangents[0] == pytest.approx(expected - logarithm + math.log(fmean(rows)))
    assert expected - 1e-12 <= tangents[0] < min(tangents[1:])


def test_no_batch_of_signs_leaves_the_range_or_moves_more_than_the_sensitivity(kind):
    loss, corners = kind(t=0.5, dim=1, batch_size=3), list(itertools.product((-1.0, 1.0), repeat=2))
    values = {
        batch: float(loss.value(pairs_of(torch.tensor(batch).T[..., None])))
        for batch in itertools.product(corners, repeat=3)
    }
    assert loss.range[0] <= min(values.values()) and max(values.values()) <= loss.range[1]
    largest = max(
        values[batch] - values[other, *batch[1:]] for batch in values for other in corners
    )
    assert loss.sensitivity / 4 < 3 * largest <= loss.sensitivity


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("math.exp(-4 * self.t), 1", "0, 1", "must lie above 0"),
        ("math.exp(-4 * self.t), 1", "math.exp(-2 * self.t), 1", "out of its range"),
        (".exp().mean((0, 2))", ".mean((0, 2)).softmax(1).clamp(min=0.001)", "rest of its batch"),
        ("def kernel_range", "def limits", "must define kernel_range"),
    ],
)
def test_mistakes_are_explained(old, new, message, folder):
    (folder / "logged.py").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(pacssl.InputError, match=message):
        check_custom_loss(build_loss(LossSettings(name="logged:Uniformity"), dim=8, batch_size=10))


def test_it_is_trained_certified_and_set_beside_the_published_bounds(folder, train, images):
    (folder / "logged.py").write_text(EXAMPLE)
    study = train(folder, images, "table", loss={"name": "logged:Uniformity"})
    (folder / "logged.py").unlink()
    del sys.modules["logged"]
    assert main(["verify", str(study)]) == 0
    values = pd.read_csv(study / "results.csv").set_index("quantity").value
    record = pacssl.verify(next(study.glob("runs/*/certificates/holdout.loss.json")))
    assert values["empirical.holdout.loss"] < record.bound < 4
    assert any("The loss is at most" in sentence for sentence in record.assumptions)
    n, kl, empirical = values["n"], values["kl"], values["empirical_loss"]
    sensitivity = 10 * math.log(1 + 2 * (math.exp(8) - 1) / 10) + 4
    slack = sensitivity * math.sqrt((kl + math.log(2 * n / 0.04)) / (2 * (n - 1)))
    assert values["published.mcdiarmid"] == pytest.approx(empirical + slack)
    assert empirical < values["published.kl"] < values["published.classic"]
