"""Recount every bound of `pacssl certify` from predictions.csv, as docs/outputs.md describes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import beta, binom

from pacssl.bounds.classifier import Decisions
from pacssl.bounds.scores import Scores
from pacssl.cli.main import main
from pacssl.report.predictions_file import write_predictions

DELTA, NAMES = 0.04, np.array(["NA", "b, c", "猫"])


def certified(grouped):
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=1606)
    clean = 2 * np.eye(3)[kinds] + rng.normal(size=(1606, 3))
    groups = {"groups": rng.integers(500, size=1606)} if grouped else {}
    np.savez("e.npz", a=clean, b=clean + 1, clean=clean, labels=NAMES[kinds], **groups)
    assert main(["certify", "e.npz", "--max-error", "0.1", "--coverage", "0.9"]) == 0
    rows = pd.read_csv("certificates/predictions.csv", dtype={"label": str}, na_filter=False)
    assert (NAMES[kinds[[int(file.split()[1]) for file in rows.file]]] == rows.label).all()
    rows = rows.assign(
        wrong=rows.label != rows.prediction,
        missed=[a not in json.loads(b) for a, b in zip(rows.label, rows["set"], strict=True)],
    )
    paths = Path("certificates").glob("holdout.*.json")
    return rows, {path.stem[8:]: json.loads(path.read_bytes()) for path in paths}


def test_single_images_are_recounted_with_the_binomial(folder, capsys):
    everything, records = certified(grouped=False)
    rows = everything[everything.counted == 1]
    assert len(rows) == records["top1_error"]["n"] < len(everything) == 803

    def upper(faults, delta):
        return pytest.approx(beta.ppf(1 - delta, faults.sum() + 1, (~faults).sum()))

    assert records["top1_error"]["bound"] == upper(rows.wrong, DELTA)
    for row in records["class_error"]["statistics"]["classes"]:
        assert row["bound"] == upper(rows.wrong[rows.label == row["name"]], DELTA / 3)
    answers, stated = rows[rows.abstain == 0], records["abstention"]["statistics"]
    assert (rows.abstain == (rows.confidence < stated["threshold"])).all()
    assert 0 < len(answers) < len(rows)
    assert binom.cdf(answers.wrong.sum(), len(answers), 0.1) <= DELTA
    share = DELTA / len(stated["thresholds"])
    assert records["abstention"]["bound"] == upper(rows.abstain == 1, share)
    misses = rows.missed.sum()
    assert binom.cdf(misses, len(rows), 0.1) <= DELTA < binom.cdf(misses + 2, len(rows), 0.1)

    printed = " ".join(capsys.readouterr().out.split())
    assert f"measured {rows.wrong.mean():.2%} Worst class" in printed
    assert f"Error among answers at most 10.00% measured {answers.wrong.mean():.2%}" in printed


def test_groups_are_recounted_by_their_means(folder, capsys):
    everything, records = certified(grouped=True)
    rows = everything[everything.counted == 1]
    errors = rows.groupby("unit").wrong.mean()
    assert len(errors) == records["top1_error"]["n"] < len(rows) / 2

    def upper(faults, tally, delta):
        means = faults.groupby(rows.unit).mean()
        return brentq(
            lambda m: np.log1p(tally["bet"] * (m - means) / (1 - m)).sum() + np.log(delta), 0, 0.999
        )

    top1 = records["top1_error"]
    assert top1["bound"] == pytest.approx(upper(rows.wrong, top1["statistics"]["tally"], DELTA))
    assert f"measured {errors.mean():.2%} Worst class" in " ".join(capsys.readouterr().out.split())
    for row in records["class_error"]["statistics"]["classes"]:
        faults = rows.wrong[rows.label == row["name"]]
        assert row["bound"] == pytest.approx(upper(faults, row["tally"], DELTA / 3))
    stated = {name: record["statistics"] for name, record in records.items()}
    share = DELTA / len(stated["abstention"]["thresholds"])
    silent = upper(rows.abstain, stated["abstention"]["tally"], share)
    assert records["abstention"]["bound"] == pytest.approx(silent)
    faults = rows.wrong.astype(float).where(rows.abstain == 0, 0.1)
    assert 0.08 < upper(faults, stated["answered_error"]["tally"], DELTA) <= 0.1
    assert 0.08 < upper(rows.missed, stated["set_miss"]["tally"], DELTA) <= 0.1


def test_users_text_stays_text_and_keeps_its_spaces(tmp_path):
    classes, files = ["=1+1", "a  b", "-1"], ["@x.png", " +y\r\n.png", 'a,"b".png']
    scores = Scores(3 * np.eye(3), np.array([1, 2, 0]), np.arange(3), np.ones(3, bool))
    write_predictions(tmp_path, scores, files, classes, Decisions(least_chance=0.5))
    rows = pd.read_csv(tmp_path / "predictions.csv", dtype={"label": str})
    assert list(rows.file) == ["'@x.png", "' +y\\r\\n.png", 'a,"b".png']
    assert list(rows.label) == ["a  b", "-1", "'=1+1"]
    assert [json.loads(text) for text in rows["set"]] == [[name] for name in rows.prediction]
    assert list(rows.confidence) == pytest.approx([softmax([3, 0, 0])[0]] * 3)
