"""Recount the bounds from predictions.csv, as docs/outputs.md describes."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import beta, binom

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import Attempt, ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.reading import certified_decisions
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.decisions import Decisions
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.report.predictions_file import write_predictions

DELTA, NAMES = 0.8 * 0.04, ["NA", "b, c", "猫"]  # a first attempt's share


def certified(folder, population):
    """With a few forced errors, and a few labels outside the classes."""
    rng, count = np.random.default_rng(0), 800
    labels = rng.integers(3, size=count)
    logits = 2.5 * np.eye(3)[labels] + rng.normal(size=(count, 3))
    labels[:4], rows = [-1, -1, 3, 3], np.arange(count)
    groups = rng.integers(300, size=count) if population.unit == "group" else rows
    scores = Scores(logits, labels, groups, np.ones(count, bool), rows > 795)
    asked = CertificateSettings(max_error=0.1, coverage=0.9, negative="NA", sensitivity=0.9)
    context = ClaimContext(population=population, frozen="An encoder.")
    model = EvaluatedModel(context=context, predictions=Predictions(scores, scores), classes=NAMES)
    issued = certify(model, asked, Attempt())
    write_predictions(folder, scores, list(map(str, rows)), NAMES, certified_decisions(issued))
    table = pd.read_csv(folder / "predictions.csv", dtype={"label": str}, na_filter=False)
    table["wrong"] = (table.label != table.prediction) | (table.fault == 1)
    return table, {name.removeprefix("holdout."): record for name, record in issued.items()}


def test_single_images_are_recounted_with_the_binomial(tmp_path):
    rows, records = certified(tmp_path, Population())
    forced = rows.fault == 1

    def upper(errors, delta):
        return pytest.approx(beta.ppf(1 - delta, errors.sum() + 1, (~errors).sum()))

    def passes(errors):
        return binom.cdf(errors.sum(), len(errors), 0.1) <= DELTA

    assert list(rows.label[:4]) == ["(another class)"] * 4
    assert records["top1_error"].bound == upper(rows.wrong, DELTA)
    classes = records["class_error"].statistics["classes"]
    for row in classes[:3]:
        assert row["bound"] == upper(rows.wrong[rows.label == row["name"]], DELTA / len(classes))
    assert passes(rows.wrong[(rows.abstain == 0) | forced])
    lacking = [a not in json.loads(b) for a, b in zip(rows.label, rows["set"], strict=True)]
    assert passes(forced | np.array(lacking))
    assert passes(((rows.positive == 0) | forced)[rows.label != "NA"])
    alarms = ((rows.positive == 1) | forced)[rows.label == "NA"]
    assert records["false_alarm"].bound == upper(alarms, DELTA)


def test_groups_are_recounted_by_their_means(tmp_path):
    rows, records = certified(tmp_path, Population(unit="group", grouped_by="patient"))
    shares = np.append(rows.groupby("unit").wrong.mean(), 1)
    weights = np.random.default_rng(0).dirichlet(np.ones(len(shares)), 20_000)
    bound = np.quantile(weights @ shares, 1 - DELTA)
    assert records["top1_error"].bound == pytest.approx(bound, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("-x.png", "'-x.png"), (" -x", "' -x"), ("a\nb", "a\\nb"), ("a,b", "a,b"), ("é (1)", "é (1)")],
)
def test_one_odd_name_among_plain_ones_stays_text(name, cell, tmp_path):
    scores = Scores(np.eye(2), np.arange(2), np.arange(2), np.ones(2, bool))
    write_predictions(tmp_path, scores, ["a.png", name], ["a", "b"], Decisions())
    assert list(pd.read_csv(tmp_path / "predictions.csv").file) == ["a.png", cell]


def test_users_text_stays_text_and_keeps_its_spaces(tmp_path):
    classes, files = ["=1+1", "a  b", "-1"], ["@x.png", " +y\r\n.png", 'a,"b".png']
    scores = Scores(3 * np.eye(3), np.array([1, 2, 0]), np.arange(3), np.ones(3, bool))
    write_predictions(tmp_path, scores, files, classes, Decisions(least_chance=0.5))
    rows = pd.read_csv(tmp_path / "predictions.csv", dtype={"label": str})
    assert list(rows.file) == ["'@x.png", "' +y\\r\\n.png", 'a,"b".png']
    assert list(rows.label) == ["a  b", "-1", "'=1+1"]
    assert [json.loads(text) for text in rows["set"]] == [[name] for name in rows.prediction]
    assert list(rows.confidence) == pytest.approx([softmax([3, 0, 0])[0]] * 3)
