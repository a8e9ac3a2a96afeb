"""Tiny models of transformers in local folders, against what transformers itself computes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hub
from core_support import CPU
from miniature import ROOT
from PIL import Image
from safetensors.torch import load_file, save_file

import pacssl
from pacssl.data.decoding import Decoding
from pacssl.models.backbone import Preprocessed
from pacssl.models.distribution import Gaussian
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.inference import FeatureExtractor
from pacssl.models.preprocessing import preprocessing_of
from pacssl.store.weights_file import Weights, write_weights
from pacssl.utils.errors import InputError

LAYER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
TINY = LAYER | {"image_size": 16, "patch_size": 8, "initializer_range": 0.5}
SHAPE, IMAGES = (16, 16, 3), torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
MANIFEST = SimpleNamespace(shape=SHAPE, decoding=Decoding(shape=SHAPE))
MODELS = {
    "vit": lambda: hub.ViTForImageClassification(hub.ViTConfig(**TINY)),
    "beit": lambda: hub.BeitForImageClassification(
        hub.BeitConfig(**TINY, use_relative_position_bias=True)
    ),
    "ijepa": lambda: hub.IJepaForImageClassification(hub.IJepaConfig(**TINY)),
    "resnet": lambda: hub.ResNetForImageClassification(
        hub.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    ),
    "dinov2": lambda: hub.Dinov2Model(hub.Dinov2Config(**TINY, use_swiglu_ffn=True)),
    "clip": lambda: hub.CLIPModel(
        hub.CLIPConfig(vision_config=TINY, text_config=LAYER | {"vocab_size": 9})
    ),
}

pytestmark = pytest.mark.usefixtures("folder")


def saved(model, name="org/model"):
    model.eval().save_pretrained(name)
    hub.ViTImageProcessor(size=16, do_normalize=False).save_pretrained(name)
    return model


def fresh(**settings):
    return build_encoder(EncoderSettings(**{"name": "org/model"} | settings), SHAPE, 0).place(CPU)


def architecture_of(weights):
    settings = EncoderSettings(**weights.header["encoder"])
    return build_encoder(settings, SHAPE, 1, stored=weights.header)


def restored(weights):
    return weights.load_mean(architecture_of(weights), CPU, deployed=True)


def stored(model):
    path = Path("stored.safetensors")
    return Weights.read(path, write_weights(path, model, MANIFEST))


@torch.no_grad()
def their_features(model):
    """What its classifier reads, or else its pooled output."""
    if not hasattr(model, "classifier"):
        return getattr(model, "vision_model", model)(IMAGES).pooler_output
    model.classifier = torch.nn.Flatten()
    return model(IMAGES).logits


@pytest.mark.parametrize("kind", MODELS)
def test_features_are_the_models_own_from_a_folder_a_file_and_a_stored_run(kind):
    expected = their_features(saved(MODELS[kind]()))
    built = fresh()
    assert built.precision == "float32"
    torch.testing.assert_close(built.features(IMAGES), expected)
    from_file = fresh(weights="org/model/model.safetensors")
    torch.testing.assert_close(from_file.features(IMAGES), expected)

    weights, published = stored(built), load_file("org/model/model.safetensors")
    names = {k.partition("module.model.")[2] for k in weights.tensors} - {""}
    assert all(any(key.endswith(name) for key in published) for name in names)
    assert weights.header["provenance"]["versions"]["transformers"] == hub.__version__
    shutil.rmtree("org")
    torch.testing.assert_close((loaded := restored(weights)).features(IMAGES), expected)
    torch.testing.assert_close(FeatureExtractor(loaded)(IMAGES), expected)


def test_an_adapted_models_gaussian_is_stored_under_the_published_names():
    saved(MODELS["dinov2"]())
    model = fresh(frozen=False, dim=4, precision="float32").into_gaussian(1, CPU)
    gaussian = Gaussian(model.mean.detach() + 0.1, torch.rand_like(model.mean))
    model.set_distribution(gaussian, None)
    weights = stored(model)
    assert any(k.startswith("deviation/") and "mlp.weights_in" in k for k in weights.tensors)
    loaded = weights.load_gaussian(architecture_of(weights), CPU)
    torch.testing.assert_close(vars(loaded.distribution()), vars(gaussian))


def test_a_run_that_was_stored_under_transformers_4_loads():
    run = ROOT / "tests/fixtures/transformers-4.57"
    model, known = pacssl.load(run), np.load(run / "outputs.npz")
    np.testing.assert_allclose(model.embed(known["images"], head=False), known["features"], 1e-4)
    assert "holdout.top1_error" in model.certificates


def test_a_library_that_computes_other_features_is_noticed(monkeypatch):
    saved(MODELS["vit"]())
    built = fresh()
    weights = stored(built)
    monkeypatch.setitem(hub.activations.ACT2FN, "gelu", torch.nn.Tanh)
    with pytest.raises(InputError, match=f"other features.*transformers=={hub.__version__}"):
        restored(weights)


@pytest.mark.parametrize("given", [{}, {"weights": "org/model/model.safetensors"}])
def test_missing_weights_are_refused(given):
    saved(MODELS["vit"]())
    tensors = load_file(file := "org/model/model.safetensors")
    save_file({k: t.clone() for k, t in tensors.items() if "layernorm_after" not in k}, file)
    with pytest.raises(InputError, match="layernorm_after"):
        fresh(**given)


def test_weights_of_another_shape_are_refused_even_if_transformers_is_told_to_ignore_them():
    saved(MODELS["vit"]())
    with pytest.raises(InputError, match="would be random"):
        fresh(arguments={"intermediate_size": 4, "ignore_mismatched_sizes": True})


def test_vit_mae_is_refused_until_it_masks_nothing():
    saved(hub.ViTMAEModel(hub.ViTMAEConfig(**TINY | {"patch_size": 4})))
    with pytest.raises(InputError, match=r"is random.*mask_ratio"):
        fresh()
    unmasked = fresh(arguments={"mask_ratio": 0.0})
    assert torch.equal(unmasked.features(IMAGES), unmasked.features(IMAGES))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": 32}),
        ("ViT", {"size": 32}),
        ("ViT", {"size": 32, "do_normalize": False, "do_rescale": False, "resample": 1}),
        ("DeiT", {"size": 40, "crop_size": 32}),
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": 32}),
        ("ConvNext", {"size": {"shortest_edge": 28}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("PoolFormer", {"size": {"shortest_edge": 36}, "crop_size": 36}),
        ("Levit", {"size": {"shortest_edge": 28}, "crop_size": 28}),
        ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_preprocessing_is_the_processors(kind, options):
    processor = getattr(hub, f"{kind}ImageProcessorPil")(**options)
    processor.save_pretrained("org/model")
    steps = preprocessing_of(EncoderSettings(name="org/model", random_weights=True))
    noise = np.random.default_rng(0).integers(256, size=(90, 135, 3), dtype=np.uint8)
    shape = steps.resized_side, steps.resized_side, 3
    pixels = Decoding(shape=shape, **steps.storage(None) | {"fit": steps.fit}).pixels(noise)
    ours = Preprocessed(torch.nn.Identity(), steps, shape)(
        torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    )
    theirs = processor(Image.fromarray(noise), return_tensors="pt")["pixel_values"].flatten(1)
    assert (ours - theirs).abs().max() * min(steps.std) < 1.5 / 255


def test_a_processor_that_does_more_is_refused():
    saved(MODELS["resnet"]())
    hub.DonutImageProcessor(size={"height": 16, "width": 16}).save_pretrained("org/model")
    with pytest.raises(InputError, match=r"DonutImageProcessor does more.*`mean`"):
        fresh()
    assert fresh(preprocessing={"mean": [0.5], "std": [0.5]}).features(IMAGES).shape == (2, 8)


def test_a_revision_gives_its_own_weights_and_processor_and_is_recorded_as_a_commit():
    repository, expected = Path("cache/models--org--model"), {}
    (repository / "refs").mkdir(parents=True)
    for revision, commit, size in (("main", "a" * 40, 24), ("older", "b" * 40, 16)):
        (repository / "refs" / revision).write_text(commit)
        files = repository / "snapshots" / commit
        expected[revision] = their_features(saved(MODELS["vit"](), files))
        hub.ViTImageProcessor(size=size, do_normalize=False).save_pretrained(files)
    where = {"revision": "older", "cache_dir": "cache", "local_files_only": True}
    built = fresh(arguments=where)
    torch.testing.assert_close(built.features(IMAGES), expected["older"])
    assert stored(built).header["provenance"]["commit"] == "b" * 40

    program = f"""if True:
        import sys
        from pacssl.models.encoder_settings import EncoderSettings
        from pacssl.models.preprocessing import preprocessing_of
        settings = EncoderSettings(name="org/model", arguments={where})
        print(preprocessing_of(settings).model_dump_json())
        assert not {{"torch", "transformers"}} & set(sys.modules)
    """
    steps = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert steps == built.preprocessing.model_dump(mode="json") and steps["size"] == 16
