"""Measurement records are read and written in the layout that earlier releases stored."""

import json

import pytest
from miniature import ROOT

from pacssl.store.contents import MeasurementRecord

STUDY = ROOT / "tests" / "fixtures" / "release-3" / "results" / "finished"


@pytest.mark.parametrize("stage", ["holdout", "drawn", "measure"])
def test_a_stored_measurement_is_written_back_unchanged(stage):
    (path,) = STUDY.glob(f"*/*/{stage}.json")
    stored = json.loads(path.read_bytes())
    content = {key: stored[key] for key in ("measured", "weights", "quantities")}
    record = MeasurementRecord.model_validate(content)
    assert record.measurement.terms.keys() == stored["measured"]["observed"]["terms"].keys()
    assert record.measurement.test_terms.keys() == stored["measured"]["tested"].keys()
    assert record.model_dump(mode="json")["measured"] == stored["measured"]
