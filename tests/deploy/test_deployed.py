"""`pacssl predict`."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from pacssl import load
from pacssl.certificates.reading import refutations
from pacssl.cli.main import main
from pacssl.data.store import open_dataset, read_names
from pacssl.store.evaluation_files import read_scores
from pacssl.store.finished_runs import open_run

CUSTOM_MODULE = """
from torch import nn

class Colours(nn.AdaptiveAvgPool2d):
    def __init__(self, side):
        print("building")
        super().__init__(side)
"""


def test_gives_the_predictions_that_were_certified(project, predict):
    data = open_dataset(folder := next(project.glob("results/*/data/*")))
    names = read_names(folder, data.manifest)[len(data.prior) : len(data.train)]
    rows = predict(project, *(project / "photos" / name for name in names))
    scores = read_scores(*open_run(project).files["scores"]).held_out
    assert [a["label"] for a in rows] == [data.classes[k] for k in scores.logits.argmax(1)]
    assert [a["confidence"] for a in rows] == pytest.approx(scores.probabilities.max(1), abs=1e-5)

    model = load(project, "prior-mean")
    least, in_set = (
        model.certificates[f"holdout.{name}"].statistics["threshold"]
        for name in ("answered_error", "set_miss")
    )
    assert [a["abstain"] for a in rows] == list(scores.probabilities.max(1) < least)
    assert 0 < sum(a["abstain"] for a in rows) < len(rows)
    sets = [set(np.array(data.classes)[row >= in_set]) for row in scores.probabilities]
    assert [set(a["set"]) for a in rows] == sets and max(map(len, sets)) > 1
    least = model.certificates["holdout.miss_rate"].statistics["threshold"]
    others = 1 - scores.probabilities[:, data.classes.index("green")]
    assert [a["positive"] for a in rows] == list(others >= least)
    assert 0 < sum(others >= least) < len(rows)
    assert predict(project, rows[5]["file"]) == [rows[5]]

    assert {tensor.dtype for tensor in model.module().parameters()} == {torch.float32}


def test_says_when_a_batch_is_unlike_the_certified_images(project, folder, new_photos, capsys):
    for shade, unlike in ((128, False), (20, True)):
        assert main(["predict", str(project), str(new_photos(str(shade), 20, 1, shade=shade))]) == 0
        assert ("unlike the certified" in capsys.readouterr().err) is unlike


def test_a_frame_that_recurred_when_certified_may_recur_in_a_batch(folder, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(260, 8, 8, 3), dtype=np.uint8)
    pixels[np.arange(260) % 4 > 0] = pixels[1]
    np.savez("images.npz", images=pixels[:200], labels=np.arange(200) // 100)
    encoder = ["--encoder", "torch.nn:Flatten"]
    assert main(["certify", "images.npz", *encoder, "--copies", "keep"]) == 0
    for number, image in enumerate(pixels[200:]):
        Image.fromarray(image).save(f"{number}.png")
    for files, unlike in ((range(60), False), (range(0, 60, 4), True)):
        assert main(["predict", "certificates", *(f"{n}.png" for n in files), *encoder]) == 0
        assert ("unlike the certified" in capsys.readouterr().err) is unlike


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
    rows = json.loads(out)
    assert [row["file"] for row in rows] == ["=b/deep/a.jpg", "=b/z.JPG", "a.jpg"]
    for line, name in zip(errors.splitlines(), ("broken.png", "lost.jpg", "empty"), strict=True):
        assert name in line

    assert main(command) == 1
    row = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (row.pop("file"), row.pop("label")) == ("'=b/deep/a.jpg", "'=red")
    assert {key: json.loads(text) for key, text in row.items()}.items() < rows[0].items()


def test_an_image_without_finite_features_costs_only_its_own_row(folder, photos, capsys):
    Path("logs.py").write_text(
        "from torch import nn\n"
        "class Logs(nn.Module):\n"
        "    def forward(self, images): return images.abs().mean((2, 3)).log()\n"
    )
    assert main(["certify", str(photos), "--limit", "40", "--encoder", "logs:Logs"]) == 0
    Image.new("RGB", (9, 9)).save("black.png")
    files = [str(photos / "green/1.jpg"), "black.png", str(photos / "blue/2.jpg")]
    capsys.readouterr()
    assert main(["predict", "certificates", *files, "--json", "--encoder", "logs:Logs"]) == 1
    out, errors = capsys.readouterr()
    assert [row["file"] for row in json.loads(out)] == files[::2]
    assert "black.png: The encoder gave values that are not finite" in errors


def test_a_run_of_format_version_1_predicts_as_it_did(release, predict):
    images = np.load(release / "stripes.npz")["images"][:8]
    for number, pixels in enumerate(images):
        Image.fromarray(pixels.squeeze()).save(release / f"{number}.png")
    rows = predict(release / "results/finished", release)
    expected = np.load(release / "outputs.npz")["prior-mean.classes"]
    assert [(a["label"], a["abstain"], a["set"]) for a in rows] == [
        (label, False, None) for label in expected
    ]


def test_a_custom_module_must_be_named_and_an_unmet_target_abstains_on_everything(
    folder, photos, capsys
):
    Path("mine.py").write_text(CUSTOM_MODULE)
    options = ["--encoder", "mine:Colours", "--arguments", '{"side": 2}', "--max-error", "0.001"]
    assert main(["certify", str(photos), "--limit", "40", *options]) == 3
    del sys.modules["mine"]
    photo = str(photos / "green/1.jpg")
    for command in (["predict", "certificates", photo], ["export", "certificates"]):
        assert main(command) == 1
        assert "--encoder" in capsys.readouterr().err and "mine" not in sys.modules
    assert main(["predict", "certificates", photo, "--json", "--encoder", "mine:Colours"]) == 0
    out, errors = capsys.readouterr()
    assert json.loads(out)[0]["abstain"] is True and "could not be certified" in errors


@pytest.mark.parametrize("command", ["predict", "export"])
def test_a_built_in_encoder_takes_no_other(project, folder, capsys, command):
    images = ["a.jpg"] * (command == "predict")
    assert main([command, str(project), *images, "--encoder", "torch.nn:Flatten"]) == 1
    assert "Leave --encoder out" in capsys.readouterr().err


def test_evidence_against_a_claim_comes_first(folder, new_photos, train, capsys):
    new_photos("photos/train", 120, 1), new_photos("photos/test", 45, 2, renamed=1)
    encoder = {"name": "torch.nn:AdaptiveAvgPool2d", "arguments": {"output_size": 1}}
    data = {"name": "photos", "path": "photos", "fit": "whole", "size": 8, "independent": True}
    train(folder, {}, datasets=[data], encoder=encoder | {"frozen": True})
    model = load(".", backbone=torch.nn.AdaptiveAvgPool2d(1))
    first = refutations(model.certificates)[0]
    assert repr(model).splitlines()[1] == first and model.decoding["fit"] == "whole"
    capsys.readouterr()
    assert main(["predict", ".", "photos/test/green", "--encoder", encoder["name"]]) == 0
    assert capsys.readouterr().err.startswith(f"Warning: {first}")
    assert main(["export", ".", "--encoder", encoder["name"]]) == 3
    assert capsys.readouterr().out.startswith(f"Warning: {first}")
    about = {entry.key: json.loads(entry.value) for entry in onnx.load("model.onnx").metadata_props}
    assert about["evidence_against"][0] == first and about["fit"] == "whole"
