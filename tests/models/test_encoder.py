import copy

import pytest
import torch
from core_support import CPU, ENCODER, SHAPE
from torch import nn

from pacssl.models.backbone import Backbone
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.errors import InputError


def encoder_for(shape=SHAPE, seed=0, **settings):
    return build_encoder(EncoderSettings(**settings), shape, seed)


def test_a_truncating_head_keeps_the_first_features():
    encoder, images = encoder_for(**ENCODER, head="truncate"), torch.randn(2, 3, 8, 8)
    assert torch.equal(encoder(images), encoder.features(images)[:, :6])
    with pytest.raises(InputError, match="at most 16 features"):
        encoder_for(**ENCODER | {"dim": 17}, head="truncate")


def test_initialisation_depends_on_its_seed_alone():
    state = torch.get_rng_state()
    first = encoder_for(**ENCODER).head[0].weight
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert torch.equal(first, encoder_for(**ENCODER).head[0].weight)
    assert not torch.equal(first, encoder_for(**ENCODER, seed=1).head[0].weight)


@pytest.mark.parametrize("name", ["core_encoders:Plain", "core_encoders.InPlace"])
def test_a_custom_module_computes_the_same_on_flat_weights(name):
    encoder = encoder_for(name=name, arguments={"width": 7}, dim=4)
    plain, model = copy.deepcopy(encoder), encoder.into_gaussian(0.01, CPU)
    assert not any("frozen" in name for name in model.shapes)
    images = torch.randn(3, 3, 8, 8)
    channels_last = images.clone(memory_format=torch.channels_last)
    torch.testing.assert_close(
        model.module_with(model.mean).encode(channels_last), plain.encode(images)
    )


def test_checking_a_module_leaves_its_weights_alone():
    backbone = nn.Conv2d(3, 2, 3)
    before = copy.deepcopy(backbone.state_dict())
    build_encoder(EncoderSettings(name="own:Module"), SHAPE, 0, Backbone(backbone))
    torch.testing.assert_close(backbone.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("with_batch_statistics", "couples the images"),
        ("Centred", "couples the images"),
        ("CentredInTwos", "couples the images"),
        ("Gated", "couples the images"),
        ("Noisy", "is random"),
        ("Remembering", "keeps statistics"),
    ],
)
def test_modules_that_void_a_certificate_are_refused(name, reason):
    with pytest.raises(InputError, match=f"{reason}.*GroupNorm"):
        encoder_for(name=f"core_encoders:{name}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "core_encoders:Missing"}, "Cannot build the encoder"),
        ({"name": "collections:OrderedDict"}, "not a torch.nn.Module"),
        ({"name": "core_encoders:Plain", "shape": (9, 9, 3)}, "must map images of shape"),
        (
            {"name": "resnet18", "arguments": {"groups": 3}},
            "resnet18.*divisible",
        ),
    ],
)
def test_mistaken_encoders_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        encoder_for(**settings)
