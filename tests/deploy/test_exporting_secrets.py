"""No secret reaches a file or the terminal."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers as hub
from miniature import ROOT

import pacssl
from pacssl.cli.main import main
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.schema import validate_as
from pacssl.utils.text import without_secrets

TOKEN = "an-invented-token"
GIVEN = ["--encoder", "org/model", "--arguments", json.dumps({"token": TOKEN}), "--unseen"]


@pytest.fixture(autouse=True)
def no_token_yet(folder, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")


def files_with_token(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [file for file in files if TOKEN.encode() in os.fsencode(file) + file.read_bytes()]


def test_a_token_on_the_command_line_reaches_only_the_environment(images, capfd):
    np.savez("images.npz", **images)
    config = hub.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    hub.ResNetModel(config).save_pretrained("org/model")
    hub.ViTImageProcessor(size=16).save_pretrained("org/model")
    assert main(["run", "--data", "images.npz", *GIVEN, "--out", "out"]) == 0
    assert main(["certify", "images.npz", *GIVEN]) == 0
    assert os.environ["HF_TOKEN"] == TOKEN and any(Path("out").rglob("prior.safetensors"))
    assert files_with_token(".") == [] and TOKEN not in "".join(capfd.readouterr())


def test_the_error_of_a_library_is_masked(images, monkeypatch, capfd):
    def refuse(*_, **__):
        raise OSError(f"Invalid header value 'Bearer {os.environ['HF_TOKEN']}'")

    np.savez("images.npz", **images)
    Path("org/model").mkdir(parents=True)
    monkeypatch.setattr(hub.AutoModel, "from_pretrained", refuse)
    assert main(["certify", "images.npz", *GIVEN]) == 1
    assert "Bearer ***" in capfd.readouterr().err and files_with_token(".") == []


def test_the_token_of_an_old_run_goes_no_further(folder, capfd):
    old = shutil.copytree(ROOT / "tests/fixtures/transformers-4.57", folder / "old")
    assert {old / "encoder.safetensors", old / "holdout.top1_error.json"} < set(
        files_with_token(old)
    )
    for name, record in pacssl.load(old).certificates.items():
        record.save(folder / f"new/{name}.json")
    assert main(["verify", "old"]) == 0
    assert main(["export", "old", "--out", "new/model.onnx", "--data", "old/images.npz"]) == 0
    printed = "".join(capfd.readouterr())
    assert files_with_token("new") == [] and TOKEN not in printed and "claims stand" in printed


@pytest.mark.parametrize(
    "arguments",
    [
        {"token": TOKEN},
        {"client": {"API_KEY": TOKEN}},
        {"headers": [{"Authorization": TOKEN}]},
        {"mirror": f"https://me:{TOKEN}@example.invalid"},
        {"note": "hf_" + "invented" * 4},
    ],
)
def test_settings_refuse_a_secret_without_repeating_it(arguments):
    with pytest.raises(pacssl.InputError, match="HF_TOKEN") as error:
        validate_as(EncoderSettings, {"name": "mine:Model", "arguments": arguments})
    assert "invented" not in str(error.value) + str(without_secrets(arguments))


def test_the_special_tokens_of_a_transformer_are_not_secrets():
    plain = {"class_token": True, "global_pool": "token", "pad_token": "<pad>", "token": True}
    assert EncoderSettings(name="timm/vit", arguments=plain).arguments == plain
