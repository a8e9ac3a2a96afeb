"""The model card and the summary of real, tiny runs of both commands."""

import base64
import html
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniature import run_in_process
from PIL import Image
from report.synthetic import AWKWARD, run, write_study

from pacssl.cli.main import main
from pacssl.report import dots
from pacssl.report.charts import Chart
from pacssl.report.results import read_results
from pacssl.report.summary import summary

POOL = {"name": "torch.nn:AdaptiveAvgPool2d", "arguments": {"output_size": 2}, "frozen": True}
POOLED = ["--encoder", POOL["name"], "--arguments", json.dumps(POOL["arguments"])]


@pytest.fixture
def mislabelled(folder, images):
    """Every tenth label is wrong, and one class has an awkward name."""
    labels = np.where(np.arange(120) % 10, images["labels"], np.roll(images["labels"], 1))
    labels = np.where(labels == "red", AWKWARD.replace("\n", " "), labels)
    np.savez("images.npz", images=images["images"], labels=labels)
    return images["images"]


def prose(path):
    body = Path(path).read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def check_mistakes(page, table, pixels):
    """The pictures are those of the files that predictions.csv has as confidently wrong."""
    rows = pd.read_csv(table).query("label != prediction")
    files = list(rows.sort_values("confidence", ascending=False, kind="stable").file)
    shown = re.findall(r'base64,([^"]*)"><figcaption>is .*<small>(.*)</small>', page.read_text())
    assert files and [html.unescape(file) for _, file in shown] == files
    for picture, file in shown:
        image = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture))))
        assert (image == pixels[int(re.findall(r"\d+", file)[-1])]).all()


def test_texts_that_would_overlap_give_way_to_the_later_one():
    assert Chart.roomy([(0, "30"), (0.9, "1,000"), (1, "1,594")]) == [(1, "1,594"), (0, "30")]


def test_certify_writes_a_card_that_says_what_it_could_not_certify(mislabelled, capsys):
    assert main(["certify", "images.npz", *POOLED, "--max-error", "0.01", "--coverage", "0.7"]) == 0
    page, printed = Path("certificates/report.html"), capsys.readouterr().out
    for text in (prose(page), " ".join(printed.split())):
        assert "No threshold certifies an error of at most 1%" in text
        assert "Prediction set misses at most 30.00%" in text and "Error among answers" not in text
    record = json.loads(Path("certificates/holdout.class_error.json").read_bytes())
    for part in (record["claim"], *record["assumptions"], "pacssl export . --out"):
        assert part in prose(page)
    rows = sorted(record["statistics"]["classes"], key=lambda row: -row["bound"])
    named = re.findall('"row"><bdi>(.*)</bdi></th><td>(.*?)<', page.read_text())
    assert [(html.unescape(a), int(b)) for a, b in named] == [(r["name"], r["units"]) for r in rows]
    assert f"(“{rows[0]['name']}”, on {rows[0]['units']} " in printed
    assert "<b>Café" not in page.read_text()
    check_mistakes(page, "certificates/predictions.csv", mislabelled)


def test_guarantees_without_labels_are_refused_before_the_encoder_is_built(folder, images, capsys):
    np.savez("bare.npz", images=images["images"])
    np.savez("stored.npz", a=np.eye(9), b=np.eye(9))
    for command in ("bare.npz --encoder missing:Encoder --coverage", "stored.npz --max-error"):
        assert main(["certify", *command.split(), "0.5"]) == 1
        assert f"{command.split()[-1]} needs labels" in capsys.readouterr().err


def test_frozen_candidates_get_a_card_and_no_word_of_training(folder, mislabelled):
    config = {
        "datasets": [{"name": "colours", "path": "images.npz", "prior_fraction": 0.5}],
        "batch_size": 10,
        "encoder": [POOL, {"name": "torch.nn:Flatten", "frozen": True}],
        "measure": {"fixed_passes": 1, "test_passes": 1},
        "certificate": {"max_error": 0.01, "coverage": 0.6},
    }
    study = run_in_process(folder, config, "report", skip=["figures"])
    results = read_results(study)
    (best,) = (entry for entry in results.study.runs if entry.selected)
    page, said = study / "report.html", " ".join(summary(study).split())
    shown = prose(page).partition("All settings")[0]
    assert shown.startswith("Model card") and f"pacssl predict runs/{best.name}" in shown
    for text in (said, shown):
        assert f"The frozen encoder {best.encoder} and" in text and "best of 2 candidates" in text
        assert "No threshold certifies" in text and "Prediction set misses at most 40.00%" in text
    legend = " ".join(text.get_text() for text in dots.bounds(results).legends[0].texts)
    for text in (said, shown, legend, (study / "tables/certificates.md").read_text()):
        assert "Frozen encoder" in text and not re.search("(?i)prior's|posterior|dinov2", text)
    assert not list(study.glob("tables/a*"))

    table = study / "runs" / best.name / "predictions.csv"
    check_mistakes(page, table, mislabelled)
    before = table.read_bytes()
    table.unlink()
    run_in_process(folder, config, "certificate")
    assert table.read_bytes() == before


@pytest.mark.parametrize(
    ("data", "changes", "pointed"),
    [
        ({}, {}, True),
        ({"own": False}, {}, False),
        ({"shape": [32, 32, 1]}, {}, False),
        ({"sizes": {"prior": 15_000, "certificate": 5000, "test": 1000}}, {}, False),
        ({}, {"pretrained": True}, False),
    ],
)
def test_few_own_photos_are_pointed_to_a_pretrained_encoder(tmp_path, data, changes, pointed):
    write_study(tmp_path, [run(**changes)], data={"own": True, "shape": [32, 32, 3]} | data)
    assert summary(tmp_path).endswith("\n--encoder facebook/dinov2-small") == pointed


@pytest.mark.parametrize(
    ("highest", "top", "place"), [(1.0, 1, 0), (0.3, 0.3, 0), (0.21, 0.25, 16)]
)
def test_a_charts_scale_just_holds_its_points(highest, top, place):
    chart = Chart("", "", [], [(0.0, 0.0)], [(0.5, highest)])
    assert chart.levels[-1] == pytest.approx(top)
    assert chart.placed(chart.measured + chart.certified) == [(0, 100), (50, place)]
