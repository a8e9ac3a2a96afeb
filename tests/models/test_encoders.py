import copy

import pytest
import torch
from core_support import CPU, ENCODER, SHAPE, seeded
from torch import nn
from torch.distributions import Normal, kl_divergence

from pacssl.models import backbones
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.models.pretrained import Backbone
from pacssl.utils.errors import InputError


def encoder_for(shape=SHAPE, seed=0, **settings):
    return build_encoder(EncoderSettings(**settings), shape, seed)


@pytest.mark.parametrize(
    ("name", "shape", "blocks", "padding", "flat", "width", "count"),
    [
        ("mnist", (28, 28, 1), [(1, 32, 64)], 0, 9216, 512, 5_131_904),
        ("cifar10", (32, 32, 3), [(3, 32, 64), (64, 128, 128), (128, 256, 256)], 1, 4096, 2048,
         14_237_632),
    ],
)  # fmt: skip
def test_the_papers_encoders(name, shape, blocks, padding, flat, width, count, monkeypatch):
    monkeypatch.setattr(backbones, "_CHUNK_PIXELS", 2048)
    encoder, layers = encoder_for(shape, name=name), []
    for before, inner, outer in blocks:
        layers += [nn.Conv2d(before, inner, 3, padding=padding), nn.ReLU()]
        layers += [nn.Conv2d(inner, outer, 3, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]
    trunk, linear = nn.Sequential(*layers), nn.Sequential(nn.Linear(flat, width), nn.ReLU())
    head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 256))
    plain = nn.ModuleList([trunk, linear, head])
    assert sum(p.numel() for p in encoder.parameters()) == count
    images = torch.randn(3, shape[2], *shape[:2])
    with torch.no_grad():
        for ours, theirs in zip(encoder.parameters(), plain.parameters(), strict=True):
            assert ours.shape == theirs.shape
            if ours.ndim == 1:
                assert not ours.any()
                ours.normal_(0, 0.01)
            else:
                assert ours.abs().max() <= 2.0001 * ours[0].numel() ** -0.5
            theirs.copy_(ours)
        features = linear(trunk(images).permute(0, 2, 3, 1).flatten(1))
        expected = features, nn.functional.normalize(head(features))
        torch.testing.assert_close(Network(encoder, "float32", CPU)(images), expected)


def test_a_truncating_head_keeps_the_first_features():
    features, embeddings = encoder_for(**ENCODER, head="truncate")(torch.randn(2, 3, 8, 8))
    assert torch.equal(embeddings, features[:, :6])
    with pytest.raises(InputError, match="at most 16 features"):
        encoder_for(**ENCODER | {"dim": 17}, head="truncate")


def test_resnet18_has_no_batch_statistics():
    network, images = backbones.resnet18((8, 8, 1)).train(), torch.randn(3, 1, 8, 8)
    assert not list(network.buffers())
    with torch.no_grad():
        torch.testing.assert_close(network(images)[:1], network(images[:1]), atol=1e-3, rtol=0)


def test_initialisation_depends_on_its_seed_alone():
    state = torch.get_rng_state()
    first = encoder_for(**ENCODER).head[0].weight
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert torch.equal(first, encoder_for(**ENCODER).head[0].weight)
    assert not torch.equal(first, encoder_for(**ENCODER, seed=1).head[0].weight)


def test_stored_weights_keep_their_names():
    names = [name for name, _ in encoder_for((32, 32, 3), name="cifar10").named_parameters()]
    assert names[:12:2] == [f"backbone.0.{layer}.weight" for layer in (0, 2, 5, 7, 10, 12)]


@pytest.mark.parametrize("name", ["core_encoders:Plain", "core_encoders.InPlace"])
def test_an_own_module_runs_on_flat_weights(name):
    encoder = encoder_for(name=name, arguments={"width": 7}, dim=4)
    plain, network = copy.deepcopy(encoder), Network(encoder, "float32", CPU)
    constants = "frozen.weight", "frozen.bias", "offset", "order"
    assert set(network.constants()) == {f"backbone.{name}" for name in constants}
    images = torch.randn(3, 3, 8, 8)
    features, embeddings = network(images.clone(memory_format=torch.channels_last))
    expected = plain(images)
    torch.testing.assert_close(features, expected[0])
    embeddings.sum().backward()
    nn.functional.normalize(expected[1]).sum().backward()
    slopes = {name: p.grad for name, p in plain.named_parameters() if p.requires_grad}
    torch.testing.assert_close(network.unflatten(network.gradient), slopes)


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


@pytest.mark.parametrize("distance", [1e-4, 1])
def test_kl_agrees_with_torch_distributions(distance):
    prior = Gaussian(torch.randn(10_000), 0.01 + torch.rand(10_000))
    shift, stretch = distance * torch.randn(2, 10_000)
    posterior = Gaussian(prior.mean + shift, prior.deviation * stretch.exp())
    q, p = (Normal(g.mean.double(), g.deviation.double()) for g in (posterior, prior))
    assert posterior.kl(prior) == pytest.approx(float(kl_divergence(q, p).sum()), rel=1e-8)
    assert prior.kl(prior) == 0


def test_the_log_ratio_is_that_of_the_draw():
    prior = Gaussian(torch.randn(1000), 0.01 + torch.rand(1000))
    posterior = Gaussian(prior.mean + torch.randn(1000) / 50, prior.deviation * 0.9)
    q, p = (Normal(g.mean.double(), g.deviation.double()) for g in (posterior, prior))
    draw, log_ratio = posterior.draw_once(prior, seeded())
    assert log_ratio == pytest.approx(float((q.log_prob(draw) - p.log_prob(draw)).sum()), rel=1e-9)
    assert float(((draw - q.loc) / q.scale).std()) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_draw_is_rounded_only_once(dtype):
    gaussian, out = Gaussian(torch.randn(1000), torch.rand(1000)), torch.empty(1000, dtype=dtype)
    gaussian.draw(seeded(1), out)
    exact = gaussian.mean + gaussian.deviation * torch.randn(1000, generator=seeded(1))
    torch.testing.assert_close(out.float(), exact, rtol=torch.finfo(dtype).eps / 2, atol=1e-6)


@pytest.mark.parametrize("stride", [2, 3])
def test_bfloat16_has_float32s_gradient_on_a_map_narrower_than_the_stride(stride):
    settings = {"name": "core_encoders:shrunk_to_a_pixel", "arguments": {"stride": stride}}
    exact, fast = (Network(encoder_for(**settings), p, CPU) for p in ("float32", "bfloat16"))
    images = torch.randn(32, 3, 8, 8, generator=seeded())
    for network in [exact, fast] * 5:
        for size in (48 * 48 * 9, 48 * 48 * 18):
            torch.full((size,), torch.nan)  # what unwritten memory will hold
        network.gradient.zero_()
        network(images)[0].sum().backward()
        if network is fast:
            torch.testing.assert_close(fast.gradient.float(), exact.gradient, rtol=0.05, atol=0.5)
