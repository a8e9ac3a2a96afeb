"""A backbone with its projection head."""

import torch
from torch import Tensor, nn

from pacssl.errors import InputError
from pacssl.models.backbones import Shape
from pacssl.models.compact import compact_head
from pacssl.models.coupling import refuse_coupling
from pacssl.models.resolver import Backbone, initialised, resolve
from pacssl.settings.encoder import EncoderSettings

_PIXELS_AT_ONCE = 2**20


class Encoder(nn.Module):
    """Always in evaluation mode: the weights are its only source of randomness."""

    def __init__(self, backbone: nn.Module, width: int, settings: EncoderSettings) -> None:
        super().__init__()
        self.settings, self.backbone = settings, backbone
        self.head: nn.Module = nn.Identity()
        if settings.head == "mlp" and settings.name == "compact":
            self.head = initialised(compact_head(width, settings.dim))
        elif settings.head == "mlp":
            layers = nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, settings.dim)
            self.head = initialised(nn.Sequential(*layers))
        elif settings.dim > width:
            raise InputError(f"encoder.dim: a truncating head can keep at most {width} features.")
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (n, width) and embeddings (n, dim), not yet of unit length."""
        features = self.backbone(images).flatten(1)
        return features, self.head(features)[:, : self.settings.dim]


class Resized(nn.Module):
    """Gives a module images of its own size, a few at a time."""

    def __init__(self, module: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.module, self.size = module, size

    def forward(self, images: Tensor) -> Tensor:
        parts = images.split(max(1, _PIXELS_AT_ONCE // (self.size[0] * self.size[1])))
        return torch.cat([self.module(self._resized(part)).flatten(1) for part in parts])

    def _resized(self, images: Tensor) -> Tensor:
        same = images.shape[2:] == self.size
        return images if same else nn.functional.interpolate(images, self.size, mode="bilinear")


def build_encoder(
    settings: EncoderSettings, shape: Shape, seed: int, backbone: nn.Module | None = None
) -> Encoder:
    """A freshly initialised encoder; `backbone` stands in for the one that `settings` names."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if backbone is None:
            backbone = resolve(settings.name, settings.arguments, shape).module
        backbone.eval()
        return Encoder(
            backbone, _tried(settings.name, backbone, shape, settings.built_in), settings
        )


def frozen_encoder(name: str, backbone: Backbone, shape: Shape) -> Encoder:
    """Its features are its embedding."""
    module = Resized(backbone.module.float(), (shape[0], shape[1])).requires_grad_(False).eval()
    weights = backbone.checksum()
    with torch.random.fork_rng(devices=[]):
        width = _tried(name, module, shape, trusted=False)
    if backbone.checksum() != weights:
        raise InputError(f"{name} changes as it sees images. It must be frozen.")
    return Encoder(
        module, width, EncoderSettings.model_construct(name=name, head="truncate", dim=width)
    )


@torch.no_grad()
def _tried(name: str, backbone: nn.Module, shape: Shape, trusted: bool) -> int:
    """The number of its features, from a few images."""
    images = torch.randn(4, shape[2], shape[0], shape[1])
    try:
        features = backbone(images.clone()).flatten(1)
        if len(features) != len(images) or not features.numel():
            raise ValueError(f"the output has shape {tuple(features.shape)}")
    except Exception as error:
        raise InputError(
            f"The encoder {name} must map images of shape {tuple(images.shape)} to one tensor with "
            f"a row of features for each, and failed with {error!r}. Change it, or the data set's "
            "`size` and `channels`."
        ) from error
    if not features.isfinite().all():
        raise InputError(f"{name} gave features that are not finite.")
    if not trusted:
        refuse_coupling(backbone, images)
    return features.shape[1]
