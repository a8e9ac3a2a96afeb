"""The tutorial's commands, on made-up photos and with a tiny model under the real one's name."""

import re
import shlex

import numpy as np
import pytest
from core_support import blocks
from PIL import Image

from pacssl.cli.main import main

LABELS = ["Hat", "Shoes", "Dress"]


def write_clothing(folder):
    rng, rows = np.random.default_rng(0), ["image,sender_id,label"]
    (folder / "images").mkdir(parents=True)
    for number, label in enumerate(["Not sure", "Skip", "Other", *LABELS * 50]):
        pixels = rng.integers(80, size=(16, 16, 3)) + 170 * np.eye(3)[number % 3]
        Image.fromarray(pixels.astype("u1")).save(folder / "images" / f"{number}.png")
        rows.append(f"{number},{number // 2},{label}")
    (folder / "images.csv").write_text("\n".join(rows))


def test_the_tutorial_goes_from_photos_to_a_file_that_classifies(folder, capfd, monkeypatch):
    hub = pytest.importorskip("transformers")
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl beside other tests
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56}
    model = hub.Dinov2Model(hub.Dinov2Config(image_size=112, initializer_range=0.5, **sizes))
    model.save_pretrained("facebook/dinov2-small")
    hub.BitImageProcessor(size={"shortest_edge": 128}, crop_size=112).save_pretrained(
        "facebook/dinov2-small"
    )
    write_clothing(folder / "clothing")
    Image.open("clothing/images/4.png").save("new.jpg", quality=95)

    printed = []
    for line in "".join(blocks("tutorial.md", "console")).splitlines():
        assert main(shlex.split(line)[2:]) == 0, capfd.readouterr()
        printed.append("".join(capfd.readouterr()))
    inspected, ran, verified, predicted, _ = printed
    assert "--group sender_id" in inspected
    assert re.search(r"Error among answers +at most +25", ran) and "new group" in ran
    assert "holdout.set_miss.json: verified" in verified
    assert "new.jpg,Shoes," in predicted
    assert (folder / "model.onnx").stat().st_size
