"""The committed results still verify, and the docs say what they say."""

import json
import math

import pandas as pd
import pytest

from pacssl import verify
from tools.publish import REFERENCE
from tools.results_page import PAGES, filled

STUDIES = sorted(path.parent for path in REFERENCE.glob("*/results.csv"))


def numbers(study):
    return pd.read_csv(study / "results.csv").set_index(["run", "quantity"]).value


def certificates(study):
    return {path: verify(path) for path in study.glob("runs/*/certificates/*.json")}


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.name)
def test_every_certified_number_has_a_record_that_verifies(study):
    stated = {k: v for k, v in numbers(study).items() if k[1].startswith(("certified", "holdout"))}
    found = {(p.parents[1].name, c.quantity): c.bound for p, c in certificates(study).items()}
    assert found == pytest.approx(stated)


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.name)
def test_no_certificate_lies_below_its_test_value_beyond_noise(study):
    values = numbers(study)
    (dataset,) = json.loads((study / "study.json").read_text())["datasets"].values()
    for path, certificate in certificates(study).items():
        family, name = certificate.quantity.split(".")
        if family == "certified":
            tested = values[path.parents[1].name, "test_" + name.replace("mcdiarmid", "loss")]
            variance = tested * (1 - tested) if name.startswith("top1") else 0
            assert certificate.bound >= tested - 3 * math.sqrt(variance / dataset["sizes"]["test"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_tables_come_from_the_records(page):
    text = page.read_text()
    assert "<!-- end -->" in text and filled(text) == text
