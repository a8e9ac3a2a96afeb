import pytest
import torch
from core_support import CPU
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d, conv2d
from torch.utils.flop_counter import FlopCounterMode

from pacssl.models import architectures
from pacssl.models.architectures import Convolution, GridPooling, MeanOverGrid
from pacssl.models.encoder import build_encoder, check_independent_rows
from pacssl.models.encoder_settings import EncoderSettings


def encoder_for(shape, **settings):
    return build_encoder(EncoderSettings(**settings), shape, 0)


@pytest.mark.parametrize(
    ("name", "shape", "blocks", "padding", "flat", "width", "count"),
    [
        ("mnist", (28, 28, 1), [(1, 32, 64)], 0, 9216, 512, 5_131_904),
        ("cifar10", (32, 32, 3), [(3, 32, 64), (64, 128, 128), (128, 256, 256)], 1, 4096, 2048,
         14_237_632),
    ],
)  # fmt: skip
def test_the_papers_encoders(name, shape, blocks, padding, flat, width, count, monkeypatch):
    monkeypatch.setattr(architectures, "_CHUNK_PIXELS", 2048)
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
        torch.testing.assert_close(encoder.place(CPU, "float32").encode(images), expected)


def test_resnet18_has_no_batch_statistics():
    network, images = architectures.resnet18((8, 8, 1)).train(), torch.randn(3, 1, 8, 8)
    assert not list(network.buffers())
    with torch.no_grad():
        torch.testing.assert_close(network(images)[:1], network(images[:1]), atol=1e-3, rtol=0)


def test_stored_weights_keep_their_names():
    names = [name for name, _ in encoder_for((32, 32, 3), name="cifar10").named_parameters()]
    assert names[:12:2] == [f"backbone.0.{layer}.weight" for layer in (0, 2, 5, 7, 10, 12)]


def compact_for(shape, **arguments):
    return build_encoder(EncoderSettings(name="compact", arguments=arguments, dim=6), shape, 0)


@pytest.mark.parametrize(
    "shape", [(8, 8, 1), (9, 40, 3), (1, 90, 1), (28, 28, 1), (47, 47, 3), (224, 224, 3)]
)
def test_compact_takes_any_size_and_treats_each_image_alone(shape):
    encoder, images = compact_for(shape, width=4), torch.randn(3, shape[2], *shape[:2])
    check_independent_rows(encoder.backbone, images)
    encode = encoder.place(CPU, "float32").encode
    features, embeddings = encode(images)
    assert (features.shape, embeddings.shape) == ((3, 288), (3, 6))
    torch.testing.assert_close(encode(images[1:2]), (features[1:2], embeddings[1:2]))
    assert encode(images[..., :4, :4])[0].shape == (3, 288)


def test_large_images_cost_compact_little_more_than_small_ones():
    def operations(side):
        encoder = compact_for((side, side, 3))
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            encoder(torch.zeros(1, 3, side, side))
        return counter.get_total_flops()

    assert max(map(operations, (64, 90, 128, 224))) < 3 * operations(32)


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (5, 2)])
def test_grid_pooling_is_adaptive_pooling(size):
    maps = torch.randn(2, 3, *size)
    expected, features = adaptive_avg_pool2d(maps, 3), GridPooling()(maps)
    torch.testing.assert_close(features, expected.permute(0, 2, 3, 1).flatten(1))
    torch.testing.assert_close(MeanOverGrid()(features), expected.mean((2, 3)))


def value_and_gradients(function, maps, parameters):
    out = function(maps)
    slope = torch.arange(out.numel()).sin().bfloat16().view(out.shape).to(out.dtype)
    return out, *torch.autograd.grad(out, (maps, *parameters), slope)


@pytest.mark.parametrize("images", [1, 67, 100])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [((3, 3), 3, 1, 1), ((1, 1), 3, 1, 1), ((5, 8), 3, 1, 0), ((7, 2), 5, 2, 2), ((1, 4), 5, 2, 2)],
)
def test_side_by_side_convolution_has_the_values_and_gradients_of_float64(
    images, shape, kernel, stride, padding
):
    torch.manual_seed(0)
    layer = Convolution(40, 24, kernel, stride, padding).bfloat16()
    maps = torch.randn(images, 40, *shape).bfloat16().requires_grad_()
    exact = [tensor.detach().double().requires_grad_() for tensor in (maps, *layer.parameters())]
    expected = value_and_gradients(
        lambda maps: conv2d(maps, *exact[1:], stride, padding), exact[0], exact[1:]
    )
    torch.full((layer.weight.numel(),), torch.nan)  # what unwritten memory will hold
    found = value_and_gradients(layer.side_by_side, maps, layer.parameters())
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= 0.01 * theirs.norm()
