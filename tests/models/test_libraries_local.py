"""A model in a local folder may have seen the images. One on the Hub is fetched before any job."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hub

from pacssl import InputError, verify
from pacssl.cli.main import main
from pacssl.jobs.planning import plan_study
from pacssl.study.study import Study

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
DATA = {"name": "colours", "path": "images.npz", "size": 12}


@pytest.fixture(autouse=True)
def data(folder, images):
    np.savez("images.npz", **images)


def save(folder, blind=False, **config):
    torch.manual_seed(0)
    model = hub.ViTModel(hub.ViTConfig(**TINY, image_size=12, patch_size=12, **config))
    model.embeddings.patch_embeddings.projection.weight.data *= not blind
    model.save_pretrained(folder)
    hub.ViTImageProcessor(size=12).save_pretrained(folder)


@pytest.mark.parametrize(
    "encoder",
    [
        {"name": "models/tuned"},
        {"name": "./models", "arguments": {"subfolder": "tuned"}},
        {"name": "models/tuned", "frozen": False},
        {"name": "timm/local-dir:models/tuned"},
        {"name": "timm/resnet18", "arguments": {"pretrained_cfg_overlay": {"file": "models/w.pt"}}},
    ],
)
def test_local_weights_certify_only_a_test_split_unless_stated_unseen(encoder, images):
    def plan(**data):
        return Study({"datasets": [DATA | data], "encoder": encoder, "batch_size": 10})

    Path("models/tuned").mkdir(parents=True)
    Path("models/w.pt").touch()
    with pytest.raises(InputError, match="unseen: true"):
        plan()
    assert plan(unseen=True).runs[0].data.survey.sizes["certificate"] > 30
    parts = {"train": slice(100), "test": slice(100, None)}
    np.savez(
        "split.npz",
        **{f"x_{name}": images["images"][rows] for name, rows in parts.items()},
        **{f"y_{name}": images["labels"][rows] for name, rows in parts.items()},
    )
    assert plan(path="split.npz").runs[0].data.survey.sizes["certificate"] == 20


@pytest.mark.parametrize(
    ("subfolder", "edit"), [("best", {"blind": True}), ("", {"layer_norm_eps": 1e30})]
)
def test_new_weights_or_a_new_config_give_new_features(subfolder, edit):
    def bound():
        options = ["--encoder", "./model", "--arguments", f'{{"subfolder": "{subfolder}"}}']
        assert main(["certify", "images.npz", "--unseen", *options]) == 0
        return verify("certificates/holdout.top1_error.json").bound

    save(Path("model", subfolder), initializer_range=0.5)
    assert bound() < 0.3
    save(Path("model", subfolder), initializer_range=0.5, **edit)
    assert bound() > 0.6


def test_planning_fetches_each_published_model_of_a_config_once(monkeypatch, capsys):
    def download(self, **options):
        fetched.append(self.url.rpartition("/")[2].partition("-")[0])
        raise OSError("no network")

    fetched = []
    monkeypatch.setattr("torchvision.models._api.WeightsEnum.get_state_dict", download)
    monkeypatch.setattr("os.environ", dict(os.environ))  # the plan is handed down in it
    encoders = [{"name": f"torchvision/squeezenet1_{n}"} for n in (0, 1)]
    encoders.append({"name": "torchvision/mobilenet_v3_small", "random_weights": True})
    config = {"study": "two", "datasets": [DATA], "encoder": encoders, "seed": [0, 1]}
    plan_study(config, Path("results/two"))
    assert sorted(fetched) == ["squeezenet1_0", "squeezenet1_1"]
    assert "no network" in capsys.readouterr().err
