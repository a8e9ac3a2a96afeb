"""`FeatureExtractor`, against the encoder's own forward pass."""

import pytest
import torch
from core_support import CPU
from torch import nn

from pacssl.models import inference
from pacssl.models.backbone import Backbone
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.inference import FeatureExtractor
from pacssl.runtime import onednn
from pacssl.runtime.tracing import trace

pytestmark = pytest.mark.skipif(not onednn.is_supported(), reason="the graphs need oneDNN on x86")

IMAGES = torch.rand(11, 3, 32, 32, generator=torch.Generator().manual_seed(1))


@pytest.fixture(autouse=True)
def batches_of_four(monkeypatch):
    monkeypatch.setattr(inference, "_LARGEST_BATCH", 4)


class Network(nn.Module):
    """Two convolutions and a BatchNorm, wired by a function."""

    def __init__(self, wiring):
        super().__init__()
        self.wiring, self.norm = wiring, nn.BatchNorm2d(4)
        self.first, self.second = nn.Conv2d(3, 4, 3, 2, bias=False), nn.Conv2d(3, 4, 3, 2)

    def forward(self, images):
        return self.wiring(self, images)


def published(module=None, name="any/model", **arguments):
    """An encoder whose every tensor matters, and the list of its forward passes."""
    settings = EncoderSettings(
        name=name, arguments=arguments, random_weights=True, preprocessing={"size": 32, "crop": 1}
    )
    encoder = build_encoder(settings, (32, 32, 3), 0, module and Backbone(module)).place(CPU)
    for tensor in encoder.origin.module.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    passes = []
    encoder.backbone.register_forward_hook(lambda *_: passes.append(1))
    return encoder, passes


def check(encoder, passes):
    """Compare the features with the encoder's own, and return whether a graph computed them."""
    expected, features = encoder.features(IMAGES), FeatureExtractor(encoder)
    together = features(IMAGES, exact=True)
    torch.testing.assert_close(together, expected, rtol=0, atol=1e-5 * expected.abs().max())
    passes.clear()
    assert torch.equal(together, torch.cat([features(image) for image in IMAGES.split(1)]))
    return not passes


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("test_resnet", {}), ("test_efficientnet", {}), ("test_vit", {"img_size": 32, "depth": 2})],
)
def test_published_models_run_as_graphs(name, arguments):
    assert check(*published(name=f"timm/{name}", **arguments))


def maps_read_twice(net, images):
    maps = net.first(images)
    return net.norm(maps).relu() * maps


def sum_into_the_other_summand(net, images):
    other = net.first(images).sin()
    view = other[:, :2]
    other += net.second(images)
    return view + other[:, 2:]


def sum_into_a_constant(net, images):
    return torch.ones(len(images), 4, 15, 15).add_(net.first(images))


def input_changed_before_the_sum(net, images):
    return net.first(images) + net.second(images.mul_(2))


@pytest.mark.parametrize(
    "wiring",
    [
        lambda net, x: (net.norm(net.first(x)) + net.second(x)).relu(),
        lambda net, x: net.norm(net.first(x)) + net.second(x),
        lambda net, x: net.first(x).add_(net.second(x), alpha=2),
        lambda net, x: net.first(x) + net.second(x).mean((2, 3), keepdim=True),
        lambda net, x: (net.first(x) + 1).view(len(x), -1),
        lambda net, x: torch.cat(net.first(x).chunk(2, 1)[::-1], 1),
        maps_read_twice,
        sum_into_the_other_summand,
    ],
)
def test_layers_are_fused_only_where_that_changes_nothing(wiring):
    assert check(*published(Network(wiring)))


@pytest.mark.parametrize(
    "wiring",
    [
        lambda net, x: torch.stack(
            [net.first(i) if i[0, 0, 0] > 0.5 else net.second(i) for i in x]
        ),
        lambda net, x: net.first(x) * torch.tensor(x[:, :1, :1, :1].tolist()),
        sum_into_a_constant,
        input_changed_before_the_sum,
    ],
)
def test_what_no_graph_repeats_runs_as_it_is(wiring):
    assert not check(*published(Network(wiring)))


@pytest.mark.parametrize("position", [0, 3])
def test_exact_features_avoid_batches_that_round_otherwise(position):
    def wiring(net, images):
        scale = torch.ones(len(images), 1, 1, 1)
        if len(images) == 4:
            scale[position] += 1e-6
        return net.first(images) * scale

    encoder, passes = published(Network(wiring))
    assert check(encoder, passes)
    features = FeatureExtractor(encoder)
    assert not torch.equal(features(IMAGES), features(IMAGES, exact=True))


@pytest.mark.parametrize(
    ("wiring", "uniform"),
    [
        (lambda net, x: nn.functional.silu(net.first(x)).mean(3), True),
        (lambda net, x: nn.functional.gelu(net.first(x), approximate="tanh"), True),
        (lambda net, x: net.first(x).mean(3).sigmoid(), False),
    ],
)
def test_one_image_is_no_test_of_functions_that_round_a_tensors_end_otherwise(wiring, uniform):
    encoder, passes = published(Network(wiring))
    assert check(encoder, passes)
    graph = trace(encoder.features, IMAGES)
    onednn.rewrite(graph)
    assert onednn.rounds_uniformly(graph) is uniform
