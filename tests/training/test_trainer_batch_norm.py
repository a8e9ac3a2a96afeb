import copy

import pytest
import torch
from core_support import (
    CPU,
    SHAPE,
    DyingCheckpoint,
    Killed,
    assert_same,
    augmenter_for,
    gaussian_for,
    tiny_recipe,
)
from torch import nn
from training.support import DATA, trained_prior

from pacssl.models.backbone import Backbone
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.stages.training import fit_posterior
from pacssl.store.weights_file import Weights, write_weights
from pacssl.training.loop import estimate_statistics
from pacssl.utils.errors import InputError

COMPACT = {"name": "compact", "arguments": {"width": 2}, "dim": 6}
CUSTOM = {"name": "core_encoders:with_batch_norm", "dim": 6}
FAST = {
    "epochs": 2,
    "optimizer": "muon",
    "schedule": "trapezoid",
    "learning_rate": 0.01,
    "views": {"min_crop_area": 0.7, "size": 6, "share": 0.6},
}


def buffers(model):
    return copy.deepcopy(dict(model.network.named_buffers()))


@pytest.mark.parametrize("encoder", [COMPACT, CUSTOM])
def test_only_the_prior_uses_batch_statistics(encoder):
    recipe = tiny_recipe(encoder=encoder, posterior={"optimizer": "muon"})
    prior, modes = gaussian_for(recipe), set()
    prior.network.register_forward_pre_hook(
        lambda module, _: modes.update(type(m) for m in module.modules() if m.training)
    )
    initial = buffers(prior)
    trained_prior(recipe, model=prior)
    assert {nn.BatchNorm2d} <= modes <= {nn.BatchNorm1d, nn.BatchNorm2d}
    estimated = buffers(prior)
    assert not any(torch.equal(estimated[n], initial[n]) for n in estimated if "running" in n)

    modes.clear()
    fit_posterior(recipe, posterior := prior.posterior(), augmenter_for(recipe), DATA)
    images, network = torch.randn(5, 3, 8, 8), posterior.network
    torch.testing.assert_close(network.encode(images[:1])[1], network.encode(images)[1][:1])
    assert not modes
    assert_same(buffers(posterior), estimated)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2**-8)])
def test_statistics_are_those_of_all_batches_together(precision, tolerance):
    norm, settings = nn.BatchNorm2d(3), EncoderSettings(name="own:Norm", head="truncate", dim=4)
    encoder = build_encoder(settings, SHAPE, 0, Backbone(norm)).place(CPU, precision)
    batches = torch.randn(300, 2, 3, 8, 8) + torch.linspace(5, 9, 300).view(-1, 1, 1, 1, 1)
    estimate_statistics(encoder, batches)
    expected = torch.var_mean(batches.to(norm.weight).double(), (0, 1, 3, 4), correction=0)
    estimated = norm.running_var.double(), norm.running_mean.double()
    torch.testing.assert_close(estimated, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize(("name", "learnt"), [("timm/any", True), ("own:Module", False)])
def test_pretrained_and_frozen_layers_keep_their_statistics(name, learnt):
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4).requires_grad_(learnt))
    backbone[1].register_forward_pre_hook(lambda m, _: pytest.fail() if m.training else None)
    settings = EncoderSettings.model_construct(name=name, dim=6)
    model = build_encoder(settings, SHAPE, 0, Backbone(backbone)).into_gaussian(
        0.01, CPU, "float32"
    )
    before = buffers(model)
    trained_prior(tiny_recipe(), model=model)
    assert_same(buffers(model), before)


@pytest.mark.parametrize(
    ("kind", "precision"), [("deterministic", "bfloat16"), ("probabilistic", "float32")]
)
def test_resuming_and_storing_keep_every_bit(kind, precision, checkpoint, tmp_path):
    recipe = tiny_recipe(encoder=COMPACT, prior=FAST | {"kind": kind})
    uninterrupted, _ = trained_prior(recipe, None, precision)
    for last in (1, 4, 6, 8):
        with pytest.raises(Killed):
            trained_prior(recipe, DyingCheckpoint(checkpoint.path, "key", last), precision)
    prior, _ = trained_prior(recipe, checkpoint, precision)

    path = tmp_path / "prior.safetensors"
    stored = Weights.read(path, write_weights(path, prior, DATA.manifest))
    loaded = stored.load_gaussian(build_encoder(recipe.encoder, SHAPE, 0), CPU)
    assert_same(vars(loaded.distribution()), vars(uninterrupted.distribution()))
    assert_same(buffers(loaded), buffers(uninterrupted))


def test_training_views_shrink_at_first_and_leave_the_certified_ones_alone():
    views = FAST["views"] | {"min_crop_area": 1}
    plain = {"flip_probability": 0, "jitter_probability": 0, "grayscale_probability": 0}
    recipe = tiny_recipe(encoder=COMPACT, prior=FAST | {"views": views}, augment=plain)
    model, calls = gaussian_for(recipe), []
    model.network.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0]))
    trained_prior(recipe, model=model)
    steps, statistics = calls[1:9], calls[9:]
    assert [images.shape[2:] for images in steps] == [(6, 6)] * 5 + [(8, 8)] * 3
    assert all(torch.equal(*images.chunk(2)) for images in steps)
    assert [images.shape for images in statistics] == [(32, 3, 8, 8)] * 4
    assert not any(torch.allclose(*images.chunk(2), atol=0.1) for images in statistics)


def test_an_encoder_of_one_size_refuses_smaller_views():
    with pytest.raises(InputError, match=r"prior\.views\.size: .* 4 × 4 pixels.*`compact`"):
        trained_prior(tiny_recipe(prior={"views": {"size": 4}}))
