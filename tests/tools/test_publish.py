"""A published study keeps every certificate, unaltered, in one file."""

import json
import shutil
from pathlib import Path

import pytest

from pacssl.certificates.certificate import STUDY_FILE
from pacssl.report.results import certificate_rows, read_results
from pacssl.utils.errors import InputError
from tools import publish

FINISHED = Path(__file__).parents[1] / "fixtures" / "release-1" / "results" / "finished"


@pytest.fixture
def published(tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "REFERENCE", tmp_path / "reference")
    publish.publish(FINISHED)
    return tmp_path / "reference" / "finished"


def test_the_one_file_holds_each_record_as_it_was(published):
    lines = map(json.loads, (published / STUDY_FILE).read_bytes().splitlines())
    files = sorted(FINISHED.glob("runs/*/certificates/*.json"))
    assert files and [(line["run"], line["certificate"]) for line in lines] == [
        (file.parents[1].name, json.loads(file.read_bytes())) for file in files
    ]
    results = read_results(published)
    assert len([*map(results.verify_certificate, certificate_rows(results.study.runs))]) == len(
        files
    )


def test_a_study_with_a_false_record_leaves_the_published_copy_alone(published, tmp_path):
    before = (published / STUDY_FILE).read_bytes()
    study = shutil.copytree(FINISHED, tmp_path / "study")
    (record,) = study.glob("runs/*/certificates/holdout.top1_error.json")
    record.write_text(record.read_text().replace('"n": 48', '"n": 480'))
    with pytest.raises(InputError, match="does not verify"):
        publish.publish(study)
    assert (published / STUDY_FILE).read_bytes() == before
