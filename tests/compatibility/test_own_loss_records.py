"""Commit eb86c69 wrote these records, for runs with the loss `Quartic` of its docs."""

import json
from dataclasses import replace

import pytest
from miniature import ROOT

from pacssl import InputError, verify

FOLDER = ROOT / "tests" / "fixtures" / "version-2-own-loss"
RECORDS = [
    *(f"images/holdout.{name}" for name in ("abstention", "answered_error", "set_miss")),
    *(f"{units}/holdout.class_error" for units in ("images", "groups")),
]


@pytest.mark.parametrize("units", ["images", "groups"])
def test_the_top_1_error_never_quoted_the_loss(units):
    record = verify(FOLDER / units / "holdout.top1_error.json")
    assert not any(text.startswith("The loss") for text in record.assumptions)


@pytest.mark.parametrize("name", RECORDS)
def test_a_classifier_s_other_records_verify_with_the_loss_that_they_quote(name, tmp_path):
    record = verify(path := FOLDER / f"{name}.json")
    assert record.format_version == 2 and record.bound == json.loads(path.read_bytes())["bound"]
    rest = [text for text in record.assumptions if not text.startswith("The loss is -1.0 plus")]
    replace(record, assumptions=rest).save(tmp_path / "edited.json")
    with pytest.raises(InputError, match="its assumptions"):
        verify(tmp_path / "edited.json")
