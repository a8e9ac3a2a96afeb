"""Images laid abreast must give what PyTorch's own convolution gives in float64."""

import pytest
import torch
from torch.nn.functional import conv2d

from pacssl.models.convolution import Convolution


def value_and_gradients(function, maps, parameters):
    out = function(maps)
    slope = torch.arange(out.numel()).sin().bfloat16().view(out.shape).to(out.dtype)
    return out, *torch.autograd.grad(out, (maps, *parameters), slope)


@pytest.mark.parametrize("images", [1, 67, 100])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [((3, 3), 3, 1, 1), ((1, 1), 3, 1, 1), ((5, 8), 3, 1, 0), ((7, 2), 5, 2, 2), ((1, 4), 5, 2, 2)],
)
def test_images_abreast_keep_values_and_gradients(images, shape, kernel, stride, padding):
    torch.manual_seed(0)
    layer = Convolution(40, 24, kernel, stride, padding).bfloat16()
    maps = torch.randn(images, 40, *shape).bfloat16().requires_grad_()
    exact = [tensor.detach().double().requires_grad_() for tensor in (maps, *layer.parameters())]
    expected = value_and_gradients(
        lambda maps: conv2d(maps, *exact[1:], stride, padding), exact[0], exact[1:]
    )
    torch.full((layer.weight.numel(),), torch.nan)  # what unwritten memory will hold
    found = value_and_gradients(layer.abreast, maps, layer.parameters())
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= 0.01 * theirs.norm()
