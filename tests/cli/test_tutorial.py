"""The tutorial's commands, on made-up photos and with a tiny model under the real one's name."""

import shlex

import numpy as np
import pytest
from core_support import blocks
from PIL import Image

from pacssl.cli.main import main

LABELS = ["Hat", "Shoes", "Dress"]


def write_clothing(folder):
    """Each sender has two photos of one kind."""
    rng, rows = np.random.default_rng(0), ["image,sender_id,label"]
    (folder / "images").mkdir(parents=True)
    for number, label in enumerate(
        ["Not sure", "Skip", "Other", "Other", *np.tile(LABELS, 34).repeat(2)]
    ):
        pixels = rng.integers(80, size=(16, 16, 3)) + 170 * np.eye(3)[(number // 2 + 1) % 3]
        Image.fromarray(pixels.astype("u1")).save(folder / "images" / f"{number}.png")
        rows.append(f"{number},{number // 2},{label}")
    (folder / "images.csv").write_text("\n".join(rows))


def cached_offline(name, cache, monkeypatch):
    """Where the Hub's client will find the model's files, here and in the jobs."""
    for key, value in (("HF_HUB_CACHE", str(cache)), ("HF_HUB_OFFLINE", "1")):
        monkeypatch.setenv(key, value)
        monkeypatch.setattr(f"huggingface_hub.constants.{key}", value)
    repository, commit = cache / f"models--{name.replace('/', '--')}", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    return repository / "snapshots" / commit


def test_the_tutorial_goes_from_photos_to_a_file_that_classifies(folder, capfd, monkeypatch):
    hub = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56}
    model = hub.Dinov2Model(hub.Dinov2Config(image_size=112, initializer_range=0.5, **sizes))
    snapshot = cached_offline("facebook/dinov2-small", folder / "hub", monkeypatch)
    model.save_pretrained(snapshot)
    hub.BitImageProcessor(size={"shortest_edge": 128}, crop_size=112).save_pretrained(snapshot)
    write_clothing(folder / "clothing")
    Image.open("clothing/images/6.png").save("new.jpg", quality=95)

    # An older answer in the folder must give way to the run's.
    np.savez("rows.npz", clean=np.random.default_rng(0).random((40, 3)), labels=np.arange(40) % 2)
    assert main(["certify", "rows.npz", "--out", "certified"]) == 0
    capfd.readouterr()

    printed = []
    for line in "".join(blocks("tutorial.md", "console")).splitlines():
        assert main(shlex.split(line)[2:]) == 0, capfd.readouterr()
        printed.append("".join(capfd.readouterr()))
    inspected, ran, verified, predicted, _ = printed
    assert "--group sender_id" in inspected
    assert "at most 25.00% of its answers are wrong" in ran and "sender_id" in ran
    assert "holdout.loss" not in verified and (folder / "certified/earlier/1/certify.json").exists()
    assert "holdout.set_miss.json: verified" in verified
    assert "new.jpg,Shoes," in predicted
    assert (folder / "model.onnx").stat().st_size
