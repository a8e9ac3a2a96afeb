import copy

import pytest
import torch
from core_support import (
    CPU,
    SHAPE,
    DyingCheckpoint,
    Killed,
    augmenter_for,
    network_for,
    tiny_dataset,
    tiny_recipe,
)
from torch import nn

from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.network import Network
from pacssl.models.pretrained import Backbone
from pacssl.models.weights import Weights, write_weights
from pacssl.training.batch_norm import freeze_statistics
from pacssl.training.fitting import fit_posterior, fit_prior
from pacssl.utils.errors import InputError

DATA = tiny_dataset()
COMPACT = {"name": "compact", "arguments": {"width": 2}, "dim": 6}
OWN = {"name": "core_encoders:with_batch_norm", "dim": 6}
FAST = {
    "epochs": 2,
    "optimizer": "muon",
    "schedule": "trapezoid",
    "learning_rate": 0.01,
    "views": {"min_crop_area": 0.7, "size": 6, "share": 0.6},
}


def trained(recipe, checkpoint, precision="float32", network=None):
    network = network or network_for(recipe, precision)
    return network, fit_prior(recipe, network, augmenter_for(recipe), DATA.prior, checkpoint)[0]


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("encoder", [COMPACT, OWN])
def test_only_the_prior_uses_batch_statistics(encoder, checkpoint):
    recipe = tiny_recipe(encoder=encoder, posterior={"optimizer": "muon"})
    network, modes = network_for(recipe), set()
    network.encoder.register_forward_pre_hook(
        lambda module, _: modes.update(type(m) for m in module.modules() if m.training)
    )
    initial, prior = (
        copy.deepcopy(network.constants()),
        trained(recipe, checkpoint, network=network)[1],
    )
    assert {nn.BatchNorm2d} <= modes <= {nn.BatchNorm1d, nn.BatchNorm2d}
    frozen = copy.deepcopy(network.constants())
    assert not any(torch.equal(frozen[n], initial[n]) for n in frozen if "running" in n)

    modes.clear()
    fit_posterior(recipe, network, augmenter_for(recipe), prior, DATA, checkpoint)
    images = torch.randn(5, 3, 8, 8)
    torch.testing.assert_close(network(images[:1])[1], network(images)[1][:1])
    assert not modes
    assert_same(network.constants(), frozen)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2**-8)])
def test_statistics_are_those_of_all_batches_together(precision, tolerance):
    norm, settings = nn.BatchNorm2d(3), EncoderSettings(name="own:Norm", head="truncate", dim=4)
    network = Network(build_encoder(settings, SHAPE, 0, Backbone(norm)), precision, CPU)
    batches = torch.randn(300, 2, 3, 8, 8) + torch.linspace(5, 9, 300).view(-1, 1, 1, 1, 1)
    freeze_statistics(network, batches)
    expected = torch.var_mean(batches.to(network.weights).double(), (0, 1, 3, 4), correction=0)
    found = norm.running_var.double(), norm.running_mean.double()
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize(("name", "learnt"), [("timm/any", True), ("own:Module", False)])
def test_pretrained_and_frozen_layers_keep_their_statistics(name, learnt, checkpoint):
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4).requires_grad_(learnt))
    backbone[1].register_forward_pre_hook(lambda m, _: pytest.fail() if m.training else None)
    settings = EncoderSettings.model_construct(name=name, dim=6)
    network = Network(build_encoder(settings, SHAPE, 0, Backbone(backbone)), "float32", CPU)
    before = copy.deepcopy(network.constants())
    trained(tiny_recipe(), checkpoint, network=network)
    assert_same(network.constants(), before)


@pytest.mark.parametrize(
    ("kind", "precision"), [("deterministic", "bfloat16"), ("probabilistic", "float32")]
)
def test_resuming_and_storing_keep_every_bit(kind, precision, checkpoint, tmp_path):
    recipe = tiny_recipe(encoder=COMPACT, prior=FAST | {"kind": kind})
    unbroken, expected = trained(recipe, checkpoint, precision)
    for last in (1, 4, 6, 8):
        with pytest.raises(Killed):
            trained(recipe, DyingCheckpoint(checkpoint.path, "key", last), precision)
    network, prior = trained(recipe, checkpoint, precision)
    assert_same(vars(prior), vars(expected))

    path = tmp_path / "prior.safetensors"
    stored = Weights.read(path, write_weights(path, network, prior, DATA.manifest))
    loaded = stored.network(build_encoder(recipe.encoder, SHAPE, 0), CPU)
    assert_same(loaded.constants(), unbroken.constants())


def test_training_views_shrink_at_first_and_leave_the_certified_ones_alone(checkpoint):
    views = FAST["views"] | {"min_crop_area": 1}
    plain = {"flip_probability": 0, "jitter_probability": 0, "grayscale_probability": 0}
    recipe = tiny_recipe(encoder=COMPACT, prior=FAST | {"views": views}, augment=plain)
    network, calls = network_for(recipe), []
    network.encoder.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0]))
    trained(recipe, checkpoint, network=network)
    steps, statistics = calls[1:9], calls[9:]
    assert [images.shape[2:] for images in steps] == [(6, 6)] * 5 + [(8, 8)] * 3
    assert all(torch.equal(*images.chunk(2)) for images in steps)
    assert [images.shape for images in statistics] == [(32, 3, 8, 8)] * 4
    assert not any(torch.allclose(*images.chunk(2), atol=0.1) for images in statistics)


def test_an_encoder_of_one_size_refuses_smaller_views(checkpoint):
    recipe = tiny_recipe(prior={"views": {"size": 4}})
    with pytest.raises(InputError, match=r"prior\.views\.size: .* 4 × 4 pixels.*`compact`"):
        trained(recipe, checkpoint)
