"""From a name to a backbone: a built-in one, `timm/NAME`, `torchvision/NAME` or `module:Class`."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from pacssl.errors import InputError
from pacssl.models.backbones import BACKBONES, Shape
from pacssl.models.state_files import load_state
from pacssl.plugins import imported, split_import_path
from pacssl.runtime.tensors import checksum
from pacssl.storage import Record


@dataclass(frozen=True)
class Backbone:
    """A module from normalised images to features, and what is known of its input."""

    module: nn.Module
    size: int | None = None
    channels: int | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    heads: tuple[str, ...] = ()
    """The classifier's layers, which were removed."""

    def checksum(self) -> str:
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        return checksum({name: tensor.contiguous() for name, tensor in tensors.items()})


def resolve(
    name: str,
    arguments: Record,
    shape: Shape | None = None,
    weights: Path | None = None,
    download: bool = True,
) -> Backbone:
    """A built-in backbone needs the images' `shape`. `weights` replace a download."""
    library, _, model = name.partition("/")
    published = _LIBRARIES.get(library) if model else None
    if not (
        published or (name in BACKBONES and shape) or (all(split_import_path(name)) and not model)
    ):
        raise InputError(
            f"The encoder is {name!r}; use timm/NAME, torchvision/NAME or module:Class."
        )
    try:
        if published:
            backbone = published(model, arguments, download and not weights)
        elif name in BACKBONES:
            backbone = Backbone(initialised(BACKBONES[name](shape, **arguments)))
        else:
            backbone = Backbone(imported(name)(**arguments))
    except Exception as error:  # each hub, HTTP client and user's module has its own
        hint = " If its weights cannot be downloaded, give a file of them with --weights."
        cause = str(error).rstrip(".")
        raise InputError(
            f"Cannot build the encoder {name}: {cause}.{hint * bool(published)}"
        ) from error
    if not isinstance(backbone.module, nn.Module):
        raise InputError(f"{name} gives a {type(backbone.module).__name__}, not a torch.nn.Module.")
    if weights:
        load_state(backbone.module, weights, backbone.heads)
    return backbone


def resolve_trained(
    name: str, arguments: Record, weights: Path | None, random: bool, seed: int
) -> Backbone:
    """Weights that are not trained must be asked for, by `random`."""

    def build(seed: int) -> Backbone:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return resolve(name, arguments, None, weights, download=not random)

    # A user's module may load its own weights. If it does not, they change with the seed.
    other = None if "/" in name or random else build(seed + 1).checksum()
    backbone = build(seed)
    if other and other != backbone.checksum():
        raise InputError(
            f"{name} has random weights: they differ each time that it is built. Give trained "
            "ones with --weights FILE, or ask for this with --random-weights."
        )
    return backbone


def initialised(module: nn.Module) -> nn.Module:
    """As in the papers: a normal of deviation 1/√fan-in, cut at two deviations; zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            deviation = layer.weight[0].numel() ** -0.5
            nn.init.trunc_normal_(layer.weight, 0, deviation, -2 * deviation, 2 * deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module


def _timm(name: str, arguments: Record, download: bool) -> Backbone:
    try:
        import timm
    except ImportError as error:
        raise InputError("timm is not installed; install the extra, pacssl[timm]") from error
    module = timm.create_model(name, pretrained=download, **{"num_classes": 0, **arguments})
    config = timm.data.resolve_model_data_config(module)
    channels, size, _ = config["input_size"]
    heads = getattr(module, "pretrained_cfg", {}).get("classifier") or ()
    removed = (heads,) if isinstance(heads, str) else tuple(heads)
    return Backbone(module, size, channels, config["mean"], config["std"], removed)


def _torchvision(name: str, arguments: Record, download: bool) -> Backbone:
    from torchvision import models  # slow to import

    architecture, _, tag = name.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no image classifier {architecture!r}")
    known = models.get_model_weights(architecture).__members__
    if (published := known.get(tag or "DEFAULT")) is None:
        raise InputError(f"its weights are {', '.join(known)}")
    module = models.get_model(architecture, weights=published if download else None, **arguments)
    linear = [path for path, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    # SqueezeNet alone classifies by a convolution.
    head, bypass = (
        (linear[-1], nn.Identity()) if linear else ("classifier", nn.AdaptiveAvgPool2d(1))
    )
    module.set_submodule(head, bypass)
    inputs = published.transforms()
    return Backbone(module, inputs.crop_size[0], 3, inputs.mean, inputs.std, (head,))


_LIBRARIES = {"timm": _timm, "torchvision": _torchvision}
