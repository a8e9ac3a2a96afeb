"""The examples of the docs, taken from their pages."""

import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import yaml
from core_support import blocks
from PIL import Image

from pacssl import InputError, load
from pacssl.cli.main import main


def test_the_examples_of_load_and_certify_embeddings_run(folder, train, images):
    train(folder / "out", images)
    for name, pixels in zip(("new.png", "other.png"), images["images"], strict=False):
        Image.fromarray(pixels).save(name)
    exec(
        "".join(
            blocks("certify.md#`certify_embeddings`", "python")
            + blocks("deployment.md", "python")[1:]
        ),
        scope := {},
    )
    assert len(scope["embeddings"]) == 2


def test_the_examples_of_a_custom_encoder_run(folder, train, images):
    module, *examples = blocks("encoders.md", "python")
    Path("my_encoder.py").write_text(module)
    train(folder / "out", images, **yaml.safe_load(blocks("encoders.md", "yaml")[0]))
    del sys.modules["my_encoder"]
    assert main(["verify", "out"]) == 0
    with pytest.raises(InputError, match="backbone="):
        load("out")
    assert "my_encoder" not in sys.modules

    exec("".join(examples), scope := {})
    assert scope["model"].certificates and scope["model"].classify(images["images"])
    backbone = scope["Tiny"](width=8)
    before = backbone[0].weight.clone()
    load("out", backbone=backbone).embed(images["images"])
    assert torch.equal(backbone[0].weight, before)
    with pytest.raises(InputError, match="another architecture"):
        load("out", backbone=scope["Tiny"]())


def test_the_examples_of_certify_run(folder, images):
    Path("my_encoder.py").write_text(blocks("encoders.md", "python")[0])
    torch.save(import_module("my_encoder").Tiny().state_dict(), "tiny.pt")
    exec("".join(blocks("certify.md", "python")), {})
    for number, (pixels, label) in enumerate(zip(*images.values(), strict=True)):
        (folder / "images" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"images/{label}/{number}.png")
    for line in "".join(blocks("certify.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
