"""`Backbone`, a feature extractor with its metadata, and the backbones of timm and torchvision."""

import hashlib
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from pacssl.models.encoder_settings import Preprocessing
from pacssl.runtime.tensors import Tensors, named_tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_PIXELS_AT_ONCE = 2**20
_AUXILIARY_HEADS = ("AuxLogits", "aux1", "aux2")  # of torchvision's Inception and GoogLeNet


class TensorNames:
    """Translates between the names in a library's weight files and those in its modules.

    A library may rename a module's tensors in any release, but it keeps reading its old files. So
    weights are stored under the files' names. This base class is for names that are the same.
    """

    submodule = ""
    """Where the library's own model is within the backbone's module."""

    def to_file(self, tensors: Tensors) -> Tensors:
        """Rename a module's tensors as the library's files name them."""
        return tensors

    def from_file(self, tensors: Tensors) -> Tensors:
        """Rename a file's tensors as the installed library does. Missing ones stay missing.

        A tensor for which the model has no place is kept, so that the caller can report it.
        """
        return tensors


@dataclass(frozen=True)
class Backbone:
    """A module that maps normalised images to features, with what is known about it."""

    module: nn.Module
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    removed_heads: tuple[str, ...] = ()
    """The names of the classifier's layers, which a weights file may still hold."""
    names: TensorNames = field(default_factory=TensorNames)
    library: str | None = None
    """The package that defines the architecture."""
    commit: str | None = None
    """The commit of the Hugging Face repository that the weights came from."""
    architecture: Record = field(default_factory=dict)
    """Entries for a weights file's header, from which the module can be rebuilt offline."""

    def checksum(self) -> str:
        """Return a hash of the module's parameters and buffers."""
        digest = hashlib.sha256()
        for name, tensor in named_tensors(self.module).items():
            digest.update(name.encode())
            digest.update(
                tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
            )
        return digest.hexdigest()


class Preprocessed(nn.Module):
    """A module behind its preprocessing: resizing, cropping and normalising pixels in [0, 1]."""

    rows: Tensor
    columns: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, module: nn.Module, steps: Preprocessing, shape: tuple[int, ...]) -> None:
        """`shape` is the height, width and channels of the images that it will be given."""
        super().__init__()
        self.module, self._bgr = module, steps.bgr
        height, width, given_channels = shape
        channels = steps.channels or given_channels
        if not {len(steps.mean), len(steps.std)} <= {1, channels}:
            raise InputError(
                f"`mean` and `std` take one value, or one for each of {channels} channels."
            )
        if channels < given_channels:
            raise InputError("The encoder takes gray images. Store them so, with `channels: 1`.")
        has_its_size = steps.size == steps.resized_side == height == width
        self._resizes = steps.size is not None and not has_its_size
        self.register_buffer("rows", _resampling_matrix(height, steps))
        self.register_buffer("columns", _resampling_matrix(width, steps))
        for name, values in ("mean", steps.mean), ("std", steps.std):
            self.register_buffer(name, torch.tensor(values).expand(channels).view(-1, 1, 1).clone())

    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._features(pixels)
        parts = pixels.split(max(1, _PIXELS_AT_ONCE // (len(self.rows) * len(self.columns))))
        return torch.cat([self._features(part) for part in parts])

    def _features(self, pixels: Tensor) -> Tensor:
        if self._resizes:
            pixels = (self.rows @ pixels @ self.columns.T).clamp(0, 1)
        pixels = (pixels - self.mean) / self.std
        return self.module((pixels.flip(1) if self._bgr else pixels).contiguous()).flatten(1)


def _resampling_matrix(side: int, steps: Preprocessing) -> Tensor:
    """Express Pillow's resizing and central crop of one axis as a matrix, which ONNX can apply."""
    size, resized = steps.size or side, steps.resized_side or side
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    matrix = identity.resize((side, resized), Image.Resampling[steps.interpolation.upper()])
    first = round((resized - size) / 2)
    return torch.tensor(np.asarray(matrix)[first : first + size])


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or raise an error that names the extra which has it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} is not installed; install the extra, pacssl[{extra}]"
        ) from error


def cached_commit(repository: str, arguments: Record) -> str | None:
    """Return the commit of the repository that has just been downloaded, from the Hub's cache."""
    hub, folder = import_module("huggingface_hub"), arguments.get("subfolder") or ""
    for name in ("model.safetensors", "pytorch_model.bin", "config.json"):
        file = Path(folder, name)
        cached = hub.try_to_load_from_cache(
            repository, file.as_posix(), arguments.get("cache_dir"), arguments.get("revision")
        )
        if isinstance(cached, str):  # .../snapshots/COMMIT/FILE
            return Path(cached).parts[-1 - len(file.parts)]
    return None


def check_none_missing(missing: list[str]) -> None:
    """Raise an error if a published model's weights lack tensors, which would be left random."""
    if missing:
        raise InputError(
            f"its weights lack {len(missing):,} of the model's tensors, or have them in another "
            f"shape, such as {min(missing)}. They would be random. Check its name and `arguments`"
        )


def from_timm(name: str, arguments: Record, download: bool) -> Backbone:
    """Build a model of timm without its classifier. Without `download`, its weights are random."""
    timm, arguments = import_extra("timm", "timm"), {"num_classes": 0} | arguments
    module, missing, _ = _create_timm_model(name, arguments | {"pretrained": download})
    check_none_missing(missing)
    inputs, config = timm.data.resolve_model_data_config(module), module.pretrained_cfg
    steps = Preprocessing(
        size=inputs["input_size"][1],
        crop=min(inputs["crop_pct"], 1),
        fit="whole" if inputs["crop_mode"] == "squash" else "crop",
        interpolation=inputs["interpolation"],
        channels=inputs["input_size"][0],
        mean=inputs["mean"],
        std=inputs["std"],
    )
    commit = None
    if download and config.get("hf_hub_id") and not config.get("file"):
        repository, _, revision = config["hf_hub_id"].partition("@")
        commit = cached_commit(repository, arguments | {"revision": revision or None})
    classifier = config.get("classifier") or ()
    heads = (classifier,) if isinstance(classifier, str) else tuple(classifier)
    return Backbone(module, steps, heads, _TimmNames(name, arguments, module), "timm", commit)


def _create_timm_model(name: str, arguments: Record) -> tuple[Any, list[str], list[str]]:
    """Return the model, and its weights' missing and unexpected names, which timm only logs."""
    reports, hooks = [], []

    def watch(parent: nn.Module, *_: object) -> None:
        hooks.append(parent.register_load_state_dict_post_hook(lambda _, r: reports.append(r)))

    with register_module_module_registration_hook(watch):
        module = import_extra("timm", "timm").create_model(name, **arguments)
    for hook in hooks:
        hook.remove()
    missing, unexpected = reports[-1] if reports else ([], [])
    return module, missing, unexpected


class _TimmNames(TensorNames):
    """timm converts the files of its earlier releases as it loads them."""

    def __init__(self, name: str, arguments: Record, module: nn.Module) -> None:
        self._name, self._arguments = name, arguments
        self._shapes = {key: tensor.shape for key, tensor in module.named_parameters()}

    def from_file(self, tensors: Tensors) -> Tensors:
        if self._shapes.items() <= {key: t.shape for key, t in tensors.items()}.items():
            return tensors
        source = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": dict(tensors)}}
        try:
            module, missing, unexpected = _create_timm_model(self._name, self._arguments | source)
        except Exception:  # they are not this model's weights, and the caller says how they differ
            return tensors
        loaded = {key: t for key, t in module.state_dict().items() if key not in missing}
        return loaded | dict.fromkeys(unexpected, torch.empty(0))


def from_torchvision(name: str, arguments: Record, download: bool) -> Backbone:
    """Build torchvision's `ARCHITECTURE` or `ARCHITECTURE.WEIGHTS`, without its classifier."""
    from torchvision import models  # slow to import

    architecture, _, tag = name.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no image classifier {architecture!r}")
    available = models.get_model_weights(architecture).__members__
    if (weights := available.get(tag or "DEFAULT")) is None:
        raise InputError(f"its weights are {', '.join(available)}")
    # torchvision derives these from `weights=`, so a network built for a file would lack them.
    if architecture in ("inception_v3", "googlenet"):
        arguments = {"transform_input": True, "init_weights": False} | arguments
    elif architecture.startswith("vit_"):
        arguments = {"image_size": weights.meta["min_size"][0]} | arguments
    module = models.get_model(architecture, weights=weights if download else None, **arguments)
    for auxiliary in _AUXILIARY_HEADS:
        if hasattr(module, auxiliary):
            setattr(module, auxiliary, None)
    linear = [path for path, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    # SqueezeNet is the one model that classifies by a convolution.
    head = linear[-1] if linear else "classifier"
    module.set_submodule(head, nn.Identity() if linear else nn.AdaptiveAvgPool2d(1))
    inputs = weights.transforms()
    steps = Preprocessing(
        size=inputs.crop_size[0],
        crop=min(inputs.crop_size[0] / inputs.resize_size[0], 1),
        interpolation=inputs.interpolation.value,
        channels=3,
        mean=inputs.mean,
        std=inputs.std,
    )
    return Backbone(module, steps, (head, *_AUXILIARY_HEADS), library="torchvision")
