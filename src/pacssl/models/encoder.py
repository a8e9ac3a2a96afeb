"""A backbone with its projection head."""

import torch
from torch import Tensor, nn

from pacssl.errors import InputError
from pacssl.models.backbones import BACKBONES, Shape
from pacssl.models.custom import import_module, refuse_batch_norm, refuse_coupling
from pacssl.settings.encoder import EncoderSettings


class Encoder(nn.Module):
    """Always in evaluation mode: the weights are its only source of randomness."""

    def __init__(self, backbone: nn.Module, width: int, settings: EncoderSettings) -> None:
        super().__init__()
        self.settings, self.backbone = settings, backbone
        self.head: nn.Module = nn.Identity()
        if settings.head == "mlp":
            layers = nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, settings.dim)
            self.head = _initialised(nn.Sequential(*layers))
        elif settings.dim > width:
            raise InputError(f"encoder.dim: a truncating head can keep at most {width} features.")
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (n, width) and embeddings (n, dim), not yet of unit length."""
        features = self.backbone(images).flatten(1)
        return features, self.head(features)[:, : self.settings.dim]


def build_encoder(
    settings: EncoderSettings, shape: Shape, seed: int, backbone: nn.Module | None = None
) -> Encoder:
    """A freshly initialised encoder; `backbone` stands in for the one that `settings` names."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if backbone is None:
            backbone = _build_backbone(settings, shape)
        refuse_batch_norm(backbone.eval())
        images = torch.randn(4, shape[2], shape[0], shape[1])
        try:
            width = backbone(images).flatten(1).shape[1]
        except Exception as error:
            raise InputError(
                f"encoder.name: {settings.name} must map images of shape {tuple(images.shape)} to "
                f"one tensor of features, and failed with {error!r}. Change it, or the data set's "
                "`size` and `channels`."
            ) from error
        if not settings.built_in:
            refuse_coupling(backbone, images)
        return Encoder(backbone, width, settings)


def _build_backbone(settings: EncoderSettings, shape: Shape) -> nn.Module:
    if not settings.built_in:
        return import_module(settings.name, settings.arguments)
    try:
        return _initialised(BACKBONES[settings.name](shape, **settings.arguments))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"encoder.arguments: cannot build {settings.name}: {error}.") from error


def _initialised(module: nn.Module) -> nn.Module:
    """As in the papers: a normal of deviation 1/√fan-in, cut at two deviations; zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            deviation = layer.weight[0].numel() ** -0.5
            nn.init.trunc_normal_(layer.weight, 0, deviation, -2 * deviation, 2 * deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module
