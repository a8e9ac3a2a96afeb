"""`pacssl predict`."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pacssl import load
from pacssl.bounds.scores import Predictions
from pacssl.cli.main import main
from pacssl.data.store import open_dataset, read_names
from pacssl.stored_run import open_run

OWN = """
from torch import nn

class Colours(nn.AdaptiveAvgPool2d):
    def __init__(self, side):
        print("building")
        super().__init__(side)
"""


def test_gives_the_answers_that_were_certified(project, predict):
    data = open_dataset(folder := next(project.glob("results/*/data/*")))
    names = read_names(folder, data.manifest)[len(data.prior) : len(data.train)]
    answers = predict(project, *(project / "photos" / name for name in names))
    scores = Predictions.read(*open_run(project).files["scores"]).held_out
    assert [a["label"] for a in answers] == [data.classes[k] for k in scores.logits.argmax(1)]
    assert [a["confidence"] for a in answers] == pytest.approx(scores.chances.max(1), abs=1e-5)

    model = load(project, "prior-mean")
    least, chance = (
        model.certificates[f"holdout.{name}"].statistics["threshold"]
        for name in ("answered_error", "set_miss")
    )
    assert [a["abstain"] for a in answers] == list(scores.chances.max(1) < least)
    assert 0 < sum(a["abstain"] for a in answers) < len(answers)
    sets = [set(np.array(data.classes)[row >= chance]) for row in scores.chances]
    assert [set(a["set"]) for a in answers] == sets and max(map(len, sets)) > 1
    assert predict(project, answers[5]["file"]) == [answers[5]]

    size = model.certificates["holdout.top1_error"].statistics["measured_batch"]
    logits, _ = model.module()(torch.tensor(data.certificate.images[:size]))
    assert np.array_equal(logits, scores.logits[:size])


def test_walks_folders_and_survives_unreadable_images(project, folder, capsys):
    for name in ("=b/z.JPG", "=b/deep/a.jpg", "=b/.hidden.jpg", "=b/__MACOSX/a.jpg", "a.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project / "photos/=red/0.jpg", name)
    for name in ("=b/broken.png", "=b/notes.txt"):
        Path(name).write_text("no image")
    Path("empty").mkdir()
    command = ["predict", str(project), "=b", "lost.jpg", "empty", "a.jpg"]
    assert main([*command, "--json"]) == 1
    out, errors = capsys.readouterr()
    answers = json.loads(out)
    assert [answer["file"] for answer in answers] == ["=b/deep/a.jpg", "=b/z.JPG", "a.jpg"]
    for line, name in zip(errors.splitlines(), ("broken.png", "lost.jpg", "empty"), strict=True):
        assert name in line

    assert main(command) == 1
    row = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (row.pop("file"), row.pop("label")) == ("'=b/deep/a.jpg", "'=red")
    assert {key: json.loads(text) for key, text in row.items()}.items() < answers[0].items()


def test_a_run_of_the_release(release, predict):
    images = np.load(release / "stripes.npz")["images"][:8]
    for number, pixels in enumerate(images):
        Image.fromarray(pixels.squeeze()).save(release / f"{number}.png")
    answers = predict(release / "results/finished", release)
    expected = np.load(release / "outputs.npz")["prior-mean.classes"]
    assert [(a["label"], a["abstain"], a["set"]) for a in answers] == [
        (label, False, None) for label in expected
    ]


def test_an_own_module_must_be_named_and_a_failed_abstention_is_told(folder, photos, capsys):
    Path("mine.py").write_text(OWN)
    options = ["--encoder", "mine:Colours", "--arguments", '{"side": 2}', "--max-error", "0.001"]
    assert main(["certify", str(photos), "--limit", "40", *options]) == 0
    del sys.modules["mine"]
    photo = str(photos / "green/1.jpg")
    for command in (["predict", "certificates", photo], ["export", "certificates"]):
        assert main(command) == 1
        assert "--encoder" in capsys.readouterr().err and "mine" not in sys.modules
    assert main(["predict", "certificates", photo, "--json", "--encoder", "mine:Colours"]) == 0
    out, errors = capsys.readouterr()
    assert json.loads(out)[0]["abstain"] is False and "could not be certified" in errors


@pytest.mark.parametrize("command", ["predict", "export"])
def test_a_built_in_encoder_takes_no_other(project, folder, capsys, command):
    images = ["a.jpg"] * (command == "predict")
    assert main([command, str(project), *images, "--encoder", "torch.nn:Flatten"]) == 1
    assert "Leave --encoder out" in capsys.readouterr().err
