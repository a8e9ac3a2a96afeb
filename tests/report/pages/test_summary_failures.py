"""A refuted claim or an unmet target is printed first, and sets the exit status."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from report.classifiers import prose, scores

from pacssl import verify
from pacssl.certificates import reading
from pacssl.certificates.claims import EvaluatedModel, certify, certify_export
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.reading import split_results
from pacssl.certificates.request import CertificateSettings
from pacssl.cli.main import main
from pacssl.deploy.exporting import claims_without_comparison
from pacssl.evaluation.scores import Predictions


def words(capsys):
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("hard", "refuted"), [(None, False), (0, False), (1, True), (2, True)])
def test_the_certifying_images_of_a_pooled_split_test_each_claim(hard, refuted, grouped, tmp_path):
    splits, held_out = np.repeat([0, 1, 2], [700, 100, 100]), scores(0, 900, margin=3)
    held_out.logits[splits == hard] *= -1
    if grouped:
        held_out = replace(held_out, groups=np.arange(900) // 2)
    population = Population(unit="group", grouped_by="patient") if grouped else Population()
    asked = CertificateSettings(coverage=0.7, negative="a", sensitivity=0.7)
    predictions = Predictions(held_out, held_out)
    context = ClaimContext(population=population)
    model = EvaluatedModel(context=context, predictions=predictions, classes=list("abc"))
    records, pooled = certify(replace(model, splits=splits), asked), certify(model, asked)
    for name, record in records.items():
        record.save(tmp_path / name)
        assert verify(tmp_path / name).bound == pooled[name].bound
    tests = split_results(records["holdout.top1_error"].statistics)
    assert [test.value for test in tests] == pytest.approx(
        [held_out.wrong[splits == split].mean() for split in range(3)]
    )
    sentences = reading.refutations(records)
    assert len(sentences) >= 3 if refuted else not sentences
    assert all(f"from the {['train', 'val', 'test'][hard]} split" in text for text in sentences)
    assert records["holdout.top1_error"].claim.startswith("The certifying images") == refuted
    assert (
        reading.refutations(certify_export(records, predictions, list("abc"), "Other.", {}))
        == sentences
    )


def write_scans(folder, shade):
    """A third of the test folder's images are copies, so that it is dissolved."""
    rng = np.random.default_rng(0)
    for number in range(300):
        name, splits = ["red", "green"][number % 2], ["train"] + ["test"] * (number < 40)
        colour = number % 2
        if number >= 220:
            splits, colour = ["test"], colour ^ shade
        pixels = rng.integers(150, size=(8, 8, 3)) + 100 * np.eye(3)[colour]
        for split in splits:
            (home := Path(folder, split, name)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype("u1")).save(home / f"{rng.integers(2**40):x}.png")


@pytest.mark.parametrize("other_source", [0, 1])
def test_a_dissolved_test_folder_that_refutes_fails_certify(other_source, folder, capsys):
    write_scans("scans", other_source)
    command = ["certify", "scans", "--encoder", "torch.nn:Flatten", "--copies", "group"]
    assert main(command) == 3 * other_source
    for text in (words(capsys), prose(Path("certificates/report.html").read_text("utf-8"))):
        first = text.partition("at most")[0]
        assert ("images from the test split refute" in first) == other_source
        train, test = map(float, re.findall(r"([\d.]+)% of \d+ distinct images from t", text))
        assert (test > train + 30) == other_source
        assert "The 2 classes are green, red." in text and "from the class folders" in text
    if other_source:  # deleting its mistakes does not hide that
        with Path("certificates/predictions.csv").open(encoding="utf-8-sig") as file:
            for row in (row for row in csv.DictReader(file) if row["label"] != row["prediction"]):
                Path("scans", row["file"]).unlink()
        assert main(command) == 3 and "test split refute" in words(capsys)


def test_an_unmet_target_comes_first_and_fails_run_and_export(folder, capsys, monkeypatch):
    write_scans("scans", 0)
    options = ["--data", "scans/train", "--encoder", "torch.nn:Flatten", "--coverage", "0.999"]
    assert main(["run", *options, "--", "--cores", "1"]) == 3
    assert words(capsys).startswith("NOT AS ASKED: No prediction sets")
    pytest.importorskip("onnxscript")
    Path("model.onnx").touch()  # converting the network is slow, and is tested elsewhere
    monkeypatch.setattr(
        "pacssl.deploy.exporting.export", lambda run, *_: claims_without_comparison(run, "")
    )
    assert main(["export", ".", "--encoder", "torch.nn:Flatten"]) == 3
    assert words(capsys).startswith("Warning: The coverage")


@pytest.mark.parametrize(("options", "status"), [("", 0), ("--max-error 0.01", 3)])
def test_a_tables_summary_names_its_columns_and_its_status(options, status, folder, capsys):
    made_up = scores(0, 200)
    rows = [
        ",".join(map(str, [k, *p]))
        for k, p in zip(made_up.labels, made_up.probabilities, strict=True)
    ]
    Path("table.csv").write_text("\n".join(["y_true,0,1,2", *rows]))
    assert main(["certify", "table.csv", *options.split()]) == status
    sentences = words(capsys)
    assert sentences.startswith("NOT AS ASKED") == bool(status)
    assert "y_true" in sentences and "The 3 classes are 0, 1, 2." in sentences
