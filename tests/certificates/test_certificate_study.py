"""All certificates of a study in one file."""

import json
from dataclasses import replace

import pytest
from certificates.stored_records import FIRST, SECOND, THIRD

from pacssl.certificates.certificate import STUDY_FILE, save_study, verify, verify_study
from pacssl.cli.main import main
from pacssl.utils.errors import InputError

FOLDERS = {"first": FIRST / "certify", "second": SECOND / "decisions", "third": THIRD}
RUNS = {
    run: {path.stem: verify(path) for path in sorted(folder.glob("holdout.*.json"))}
    for run, folder in FOLDERS.items()
}


@pytest.fixture
def study(tmp_path):
    save_study(tmp_path / STUDY_FILE, {run: records.values() for run, records in RUNS.items()})
    return tmp_path / STUDY_FILE


def replace_last_line(path, change):
    *lines, last = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([*lines, json.dumps(change(json.loads(last))).encode()]))


def test_records_of_every_version_come_back_whole_from_the_file_or_its_folder(study, capsys):
    assert verify_study(study) == RUNS
    for path in (study, study.parent):
        assert main(["verify", str(path)]) == 0
        assert capsys.readouterr().out.count(": verified.") == 3 + 4 + 7


def test_the_record_that_fails_is_named_and_the_others_still_verify(study, capsys):
    replace_last_line(
        study, lambda line: line | {"certificate": line["certificate"] | {"bound": 0.0}}
    )
    assert main(["verify", str(study)]) == 1
    output = capsys.readouterr()
    assert "line 14 (holdout.top1_error of third) does not verify: it states 0.0" in output.err
    assert output.out.count(": verified.") == 13


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda line: line["certificate"], "line 14 is not a run's name with a certificate"),
        (lambda line: [line], "line 14 is not a run's name with a certificate"),
        (lambda line: line | {"run": "second"}, "mixes different runs as second"),
        (lambda line: line | {"run": "first"}, "line 14 repeats holdout.top1_error of first"),
    ],
)
def test_a_malformed_or_misplaced_line_is_refused(study, change, message):
    replace_last_line(study, change)
    with pytest.raises(InputError, match=message):
        verify_study(study)


def test_a_record_must_be_listed_under_the_run_that_issued_it(study):
    record = replace(RUNS["third"]["holdout.top1_error"], provenance={"run": "third"})
    save_study(study, {"third": [record], "other": [record]})
    with pytest.raises(InputError, match=r"^[^\n]*line 2 .* names another run\.$"):
        verify_study(study)


def test_an_empty_file_does_not_verify(study):
    study.write_text("")
    with pytest.raises(InputError, match="holds no certificate"):
        verify_study(study)
