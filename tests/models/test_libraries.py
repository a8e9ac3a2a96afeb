"""Published models, against their own libraries, and as frozen or adapted runs of the workflow."""

import json

import numpy as np
import pytest
import timm
import torch
from miniature import numbers, run_in_process
from PIL import Image
from safetensors.torch import save_file

import pacssl
from pacssl.data.decoding import Decoding
from pacssl.models.backbone import Preprocessed
from pacssl.models.encoder import build_backbone
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.errors import InputError

TINY = {"name": "timm/test_resnet.r160_in1k", "random_weights": True, "preprocessing": {"size": 16}}


def photo(side):
    coarse = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.NEAREST)


def our_input(steps, image, side):
    pixels = torch.from_numpy(
        Decoding(shape=(side, side, 3), interpolation=steps.interpolation).pixels(image)
    )
    return Preprocessed(torch.nn.Identity(), steps, (side, side, 3))(
        pixels.permute(2, 0, 1)[None] / 255
    )


@pytest.mark.parametrize("side", [40, 400], ids=["enlarged", "stored at the model's side"])
def test_preprocessing_is_timms(side):
    backbone = build_backbone(EncoderSettings(**TINY | {"preprocessing": {}}))
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.module))
    steps = backbone.preprocessing
    ours = our_input(steps, photo(side), min(side, steps.resized_side))
    assert steps.crop < 1 and (ours - theirs(photo(side)).flatten()).abs().mean() < 0.01


def test_timms_missing_weights_are_refused(folder):
    state = timm.create_model("test_resnet").state_dict()
    save_file({k: t for k, t in state.items() if k != "conv1.0.weight"}, "w.safetensors")
    file = {"pretrained_cfg_overlay": {"file": "w.safetensors"}}
    with pytest.raises(InputError, match=r"lack 1 of.*conv1\.0\.weight"):
        build_backbone(EncoderSettings(name=TINY["name"], arguments=file))


def test_names_that_timm_has_since_changed_are_converted(folder):
    sizes = {"depths": [1, 1, 1, 1], "dims": [4, 4, 4, 4]}
    state = timm.create_model("convnext_atto", num_classes=0, **sizes).state_dict()
    former = {k.replace("head.norm", "norm").replace(".blocks.", "."): t for k, t in state.items()}
    save_file(former, "w.safetensors")
    settings = EncoderSettings(name="timm/convnext_atto", arguments=sizes, weights="w.safetensors")
    torch.testing.assert_close(build_backbone(settings).module.state_dict(), state)


def test_a_file_of_weights_builds_the_network_that_a_download_does(folder, monkeypatch):
    from torchvision import models

    state = models.googlenet(init_weights=False).state_dict()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: state)
    torch.save(state, "w.pt")
    with torch.no_grad():
        downloaded = build_backbone(EncoderSettings(name="torchvision/googlenet")).module.eval()
        read = build_backbone(EncoderSettings(name="torchvision/googlenet", weights="w.pt"))
        images = torch.randn(1, 3, 64, 64)
        assert downloaded.transform_input and torch.equal(
            read.module.eval()(images), downloaded(images)
        )


def test_a_frozen_and_an_adapted_encoder_share_delta_and_the_best_is_loaded(folder, images):
    np.savez("images.npz", **images)
    config = {
        "datasets": [{"name": "colours", "path": "images.npz", "prior_fraction": 0.5}],
        "batch_size": 10,
        "encoder": [TINY, TINY | {"frozen": False, "dim": 8}],
        "prior": {"kind": "deterministic", "epochs": 1},
        "posterior": {"epochs": 0},
        "measure": {"passes": 0, "fixed_passes": 1},
        "probe": {"epochs": 1},
        "sigma": {"mean_views": 1, "views": 1},
    }
    study = run_in_process(folder, config)
    entries = json.loads((study / "study.json").read_bytes())["runs"]
    frozen, adapted = (pacssl.load(study / "runs" / e["name"], "prior-mean") for e in entries)
    assert not (frozen.run / "posterior.json").exists() and "holdout.loss" in numbers(study)
    assert "with random weights" in frozen.predictor and "prior's mean" in adapted.predictor
    assert frozen.embed(images["images"][:2]).shape == (2, 96)
    features = (model.embed(images["images"][:2], head=False) for model in (frozen, adapted))
    assert not np.allclose(*features)
    records = [model.certificates["holdout.top1_error"] for model in (frozen, adapted)]
    assert [record.statistics["candidates"] for record in records] == [2, 2]
    chosen = pacssl.load(study, "prior-mean").certificates["holdout.top1_error"]
    assert chosen.bound == min(record.bound for record in records)


def test_photos_are_not_silently_stored_too_small_for_a_published_model(folder):
    np.savez(
        "large.npz", images=np.random.default_rng(0).integers(256, size=(60, 80, 80, 3), dtype="u1")
    )
    config = {
        "datasets": [{"name": "large", "path": "large.npz"}],
        "batch_size": 2,
        "encoder": TINY,
    }
    with pytest.raises(InputError, match="Set `size`"):
        run_in_process(folder, config)
