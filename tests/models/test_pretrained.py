"""Published models, against their own libraries, and as frozen or adapted runs of the workflow."""

import json

import numpy as np
import pytest
import torch
from miniature import numbers, run_in_process
from PIL import Image

import pacssl
from pacssl.data.decode import as_pixels
from pacssl.errors import InputError
from pacssl.models.pretrained import Prepared, from_torchvision
from pacssl.models.resolver import resolve, seeded_backbone
from pacssl.settings.architecture import EncoderSettings

TINY = {"name": "timm/test_resnet.r160_in1k", "random_weights": True, "preprocessing": {"size": 16}}


def photo(side):
    coarse = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.NEAREST)


def our_input(steps, image, side):
    pixels = torch.from_numpy(as_pixels(image, (side, side, 3), None, steps.interpolation))
    return Prepared(torch.nn.Identity(), steps, (side, side, 3))(
        pixels.permute(2, 0, 1)[None] / 255
    )


@pytest.mark.parametrize("side", [40, 400], ids=["enlarged", "stored at the model's side"])
def test_preprocessing_is_timms(side):
    timm = pytest.importorskip("timm")
    backbone = seeded_backbone(EncoderSettings(**TINY | {"preprocessing": {}}), 0)
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.module))
    steps = backbone.preprocessing
    ours = our_input(steps, photo(side), min(side, steps.resized_side))
    assert steps.crop < 1 and (ours - theirs(photo(side)).flatten()).abs().mean() < 0.01


def test_a_hugging_face_model_has_its_processor_and_is_rebuilt_from_its_config(tmp_path):
    hub = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
    (model := hub.Dinov2Model(hub.Dinov2Config(**sizes)).eval()).save_pretrained(tmp_path)
    processor = hub.BitImageProcessor(size={"shortest_edge": 32}, crop_size=28)
    processor.save_pretrained(tmp_path)
    backbone = seeded_backbone(settings := EncoderSettings(name=str(tmp_path)), 0)
    ours = our_input(backbone.preprocessing, photo(90), 32).view(1, 3, 28, 28)
    theirs = processor(photo(90), return_tensors="pt")["pixel_values"]
    assert (ours - theirs).abs().mean() < 0.01
    torch.testing.assert_close(backbone.module(theirs), model(theirs).pooler_output)

    again = resolve(
        settings.model_copy(update={"name": "gone/gone"}), None, {"config": backbone.config}
    )
    again.module.load_state_dict(backbone.module.state_dict())
    torch.testing.assert_close(again.module.eval()(theirs), backbone.module(theirs))


def test_a_file_of_weights_builds_the_network_that_a_download_does(folder, monkeypatch):
    from torchvision import models

    state = models.googlenet(init_weights=False).state_dict()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: state)
    torch.save(state, "w.pt")
    with torch.no_grad():
        downloaded = from_torchvision("googlenet", {}, download=True).module.eval()
        read = seeded_backbone(EncoderSettings(name="torchvision/googlenet", weights="w.pt"), 0)
        images = torch.randn(1, 3, 64, 64)
        assert downloaded.transform_input and torch.equal(
            read.module.eval()(images), downloaded(images)
        )


def test_candidates_share_delta_and_the_best_is_loaded(folder, images):
    pytest.importorskip("timm")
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
    study = run_in_process(folder, config, "tables")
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
