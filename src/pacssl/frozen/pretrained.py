"""Frozen encoders by name: `timm/NAME`, `torchvision/NAME` or `module:Class`."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pacssl.data.source import some
from pacssl.errors import InputError
from pacssl.models.custom import import_module
from pacssl.plugins import split_import_path
from pacssl.runtime.tensors import checksum
from pacssl.storage import Record


@dataclass(frozen=True)
class Pretrained:
    """A module from normalised images to features, and what is known of its input."""

    name: str
    module: nn.Module
    size: int | None = None
    channels: int | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    removed: tuple[str, ...] = ()
    """The classifier's layers, which a weights file may still hold."""

    def checksum(self) -> str:
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        return checksum({name: tensor.contiguous() for name, tensor in tensors.items()})


def open_encoder(
    name: str, arguments: Record, weights: Path | None, random: bool, seed: int
) -> Pretrained:
    """In evaluation mode. Weights that are not trained must be asked for, by `random`."""
    library, _, model = name.partition("/")
    published = {"timm": _timm, "torchvision": _torchvision}.get(library) if model else None
    if not published and (model or not all(split_import_path(name))):
        raise InputError(f"--encoder is {name!r}; use timm/NAME, torchvision/NAME or module:Class.")

    def build(seed: int) -> Pretrained:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if not published:
                encoder = Pretrained(name, import_module(name, arguments))
            else:
                try:
                    encoder = published(model, arguments, not (weights or random))
                except Exception as error:  # each hub and HTTP client has its own
                    raise InputError(
                        f"Cannot load {name}: {str(error).rstrip('.')}. If its weights cannot be "
                        "downloaded, give a file of them with --weights."
                    ) from error
        if weights:
            _load_weights(encoder, weights)
        encoder.module.requires_grad_(False).eval()
        return replace(encoder, name=name)

    # A user's module may load its own weights. If it does not, they change with the seed.
    other = None if published or random else build(seed + 1).checksum()
    encoder = build(seed)
    if other and other != encoder.checksum():
        raise InputError(
            f"{name} has random weights: they differ each time that it is built. Give trained "
            "ones with --weights FILE, or ask for this with --random-weights."
        )
    return encoder


def _timm(name: str, arguments: Record, download: bool) -> Pretrained:
    try:
        import timm
    except ImportError as error:
        raise InputError("timm is not installed; install the extra, pacssl[timm]") from error
    module = timm.create_model(name, pretrained=download, **{"num_classes": 0, **arguments})
    config = timm.data.resolve_model_data_config(module)
    channels, size, _ = config["input_size"]
    heads = getattr(module, "pretrained_cfg", {}).get("classifier") or ()
    removed = (heads,) if isinstance(heads, str) else tuple(heads)
    return Pretrained(name, module, size, channels, config["mean"], config["std"], removed)


def _torchvision(name: str, arguments: Record, download: bool) -> Pretrained:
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
    return Pretrained(name, module, inputs.crop_size[0], 3, inputs.mean, inputs.std, (head,))


def _load_weights(encoder: Pretrained, path: Path) -> None:
    removed = tuple(f"{layer}." for layer in encoder.removed)
    state = {name: t for name, t in _read_state(path).items() if not name.startswith(removed)}
    try:
        missing, extra = encoder.module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(f"{path} holds the weights of another architecture. {error}") from error
    if missing or extra:
        raise InputError(
            f"{path} holds the weights of another architecture. Missing: {some(missing) or 'none'}."
            f" Not in the encoder: {some(extra) or 'none'}."
        )


def _read_state(path: Path) -> dict[str, Tensor]:
    """Neither reader runs code from the file."""
    remedy = "Save the module's state_dict() alone, with safetensors or torch.save."
    if not path.is_file():
        raise InputError(f"--weights: {path} is not a file.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.PickleError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise InputError(f"{path} is damaged, or holds more than tensors. {remedy}") from error
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise InputError(f"{path} is not a dictionary of tensors. {remedy}")
    return state
