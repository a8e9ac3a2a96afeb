"""The papers' probabilistic encoders, written the plain way: every layer draws its own weights."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cases import DIM, PRIOR_SD


class Gaussian(nn.Module):
    """A Gaussian over one weight tensor, with its starting point as its prior."""

    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        rho = torch.full_like(mean, PRIOR_SD).expm1().log()
        self.mean, self.rho = nn.Parameter(mean.clone()), nn.Parameter(rho.clone())
        self.prior_mean, self.prior_rho = nn.Buffer(mean), nn.Buffer(rho)

    def draw(self) -> Tensor:
        return self.mean + functional.softplus(self.rho) * torch.randn_like(self.mean)

    def kl(self) -> Tensor:
        variance = functional.softplus(self.rho) ** 2
        prior_variance = functional.softplus(self.prior_rho) ** 2
        ratio = variance / prior_variance
        return (
            (self.mean - self.prior_mean) ** 2 / prior_variance + ratio - ratio.log() - 1
        ).sum() / 2


class Layer(nn.Module):
    """A convolution or linear map that draws fresh weights, and in training computes their KL."""

    def __init__(self, operation: Callable[..., Tensor], *shape: int) -> None:
        super().__init__()
        self.operation = operation
        weight = torch.randn(shape)
        self.weight = Gaussian(weight / weight[0].numel() ** 0.5)
        self.bias = Gaussian(torch.zeros(shape[0]))
        self.kl = torch.zeros(())

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training:
            self.kl = self.weight.kl() + self.bias.kl()
        return self.operation(inputs, self.weight.draw(), self.bias.draw())


class FixedLayer(nn.Module):
    """The same layer with ordinary weights."""

    def __init__(self, operation: Callable[..., Tensor], *shape: int) -> None:
        super().__init__()
        layer, self.operation = Layer(operation, *shape), operation
        self.weight, self.bias = layer.weight.mean, layer.bias.mean

    def forward(self, inputs: Tensor) -> Tensor:
        return self.operation(inputs, self.weight, self.bias)


def total_kl(network: nn.Module) -> Tensor:
    """Return the KL divergence that the layers computed in their last training pass."""
    return torch.stack([layer.kl for layer in network.modules() if isinstance(layer, Layer)]).sum()


def encoder(dataset: str, make: Callable[..., nn.Module] = Layer) -> nn.Sequential:
    """Build the encoder for `mnist` or `cifar10` and its projection head, of `make`'s layers."""
    if dataset == "mnist":
        convolutions, features, width = _block(make, 1, 32, 64, padding=0), 9216, 512
    else:
        widths = (3, 32, 64), (64, 128, 128), (128, 256, 256)
        convolutions = [layer for block in widths for layer in _block(make, *block, padding=1)]
        features, width = 4096, 2048
    return nn.Sequential(
        *convolutions,
        nn.Flatten(),
        make(functional.linear, width, features),
        nn.ReLU(),
        make(functional.linear, width, width),
        nn.ReLU(),
        make(functional.linear, DIM, width),
    )


def _block(
    make: Callable[..., nn.Module], inputs: int, middle: int, outputs: int, padding: int
) -> list[nn.Module]:
    convolve = partial(functional.conv2d, padding=padding)
    return [
        make(convolve, middle, inputs, 3, 3),
        nn.ReLU(),
        make(convolve, outputs, middle, 3, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
