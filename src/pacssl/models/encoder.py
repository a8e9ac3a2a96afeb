"""A backbone with its projection head."""

from copy import deepcopy
from importlib.metadata import version
from typing import TypeVar

import torch
from torch import Tensor, nn

from pacssl.models.backbones import Shape
from pacssl.models.compact import compact_head
from pacssl.models.coupling import refuse_coupling
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.pretrained import Backbone, Prepared
from pacssl.models.resolver import initialised, resolve
from pacssl.runtime.float32 import strict_forward
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import seed_globally
from pacssl.utils.storage import Record

Module = TypeVar("Module", bound=nn.Module)


class Encoder(nn.Module):
    """Always in evaluation mode: the weights are its only source of randomness."""

    def __init__(
        self, backbone: nn.Module, width: int, settings: EncoderSettings, origin: Backbone
    ) -> None:
        super().__init__()
        self.settings, self.backbone = settings, backbone
        self.head: nn.Module = nn.Identity()
        self.dim = width if settings.frozen else settings.dim
        self.preprocessing = origin.preprocessing if settings.prepared else None
        self.origin = origin
        if settings.frozen:
            pass  # its features are its embedding
        elif settings.head == "mlp" and settings.name == "compact":
            self.head = initialised(compact_head(width, settings.dim))
        elif settings.head == "mlp":
            layers = nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, settings.dim)
            self.head = initialised(nn.Sequential(*layers))
        elif settings.dim > width:
            raise InputError(f"encoder.dim: a truncating head can keep at most {width} features.")
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (n, width) and embeddings (n, dim), not yet of unit length."""
        features = strict_forward(self.backbone, images, not self.settings.own_module).flatten(1)
        return features, self.head(features)[:, : self.dim]

    def described(self, precision: str, shape: Shape) -> str | None:
        """A frozen encoder in words, for its certificates."""
        if not (self.settings.frozen and self.preprocessing):
            return None
        height, width = (self.preprocessing.size or side for side in shape[:2])
        return (
            f"The fixed encoder {self.settings.title}, in evaluation mode and {precision}, on "
            f"images of {height} × {width} pixels."
        )

    def provenance(self) -> Record:
        """Which model this is, and what computes it."""
        libraries = filter(None, ("torch", self.origin.library))
        return {
            "name": self.settings.title,
            "arguments": self.settings.arguments,
            "commit": self.origin.commit,
            "versions": {library: version(library) for library in libraries},
        } | (self.preprocessing.model_dump(mode="json") if self.preprocessing else {})


def build_encoder(
    settings: EncoderSettings,
    shape: Shape,
    seed: int,
    backbone: Backbone | None = None,
    stored: Record | None = None,
) -> Encoder:
    """A fresh encoder, or with the header of `stored` weights, one to load them into.

    `backbone` stands in for the one that `settings` names.
    """
    with seed_globally(seed):
        backbone = backbone or resolve(settings, shape, stored)
        module = backbone.module.float().eval()
        if settings.prepared:
            module = Prepared(module, backbone.preprocessing, tuple(shape)).eval()
        before = backbone.checksum() if settings.frozen and settings.own_module else None
        if settings.frozen:
            module.requires_grad_(False)
        width = _tried(settings, module, shape)
        if before and before != backbone.checksum():
            raise InputError(f"{settings.name} changes as it sees images. It must be frozen.")
        return Encoder(module, width, settings, backbone)


def copied(module: Module) -> Module:
    """A deep copy. `deepcopy` alone refuses the computed weights of weight norm or pruning."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = (value for value in held if isinstance(value, Tensor) and not value.is_leaf)
    return deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})


@torch.no_grad()
def _tried(settings: EncoderSettings, backbone: nn.Module, shape: Shape) -> int:
    """The number of its features, from a few images."""
    name, count = settings.name, 2 if settings.published else 4  # published models are large
    images = torch.randn(count, shape[2], shape[0], shape[1])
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
    if not settings.built_in:
        refuse_coupling(backbone, images, settings.published)
    return features.shape[1]
