"""Models that others have published, each with its own preprocessing."""

import inspect
import json
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from pacssl.errors import InputError
from pacssl.runtime.tensors import checksum
from pacssl.settings.architecture import Preprocessing
from pacssl.storage import Record

_PIXELS_AT_ONCE = 2**20
_AUXILIARY = ("AuxLogits", "aux1", "aux2")


@dataclass(frozen=True)
class Backbone:
    """A module from normalised images to features, and what is known of its input."""

    module: nn.Module
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    heads: tuple[str, ...] = ()
    """The classifier's layers, which were removed."""
    config: Record | None = None
    """From which a Hugging Face model is built again without a network."""

    def checksum(self) -> str:
        tensors = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        return checksum({name: tensor.contiguous() for name, tensor in tensors.items()})


class Prepared(nn.Module):
    """Takes pixels in [0, 1], and resizes, crops and normalises them for a module."""

    rows: Tensor
    columns: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, module: nn.Module, steps: Preprocessing, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.module, channels = module, steps.channels or shape[2]
        if not {len(steps.mean), len(steps.std)} <= {1, channels}:
            raise InputError(
                f"`mean` and `std` take one value, or one for each of {channels} channels."
            )
        if channels < shape[2]:
            raise InputError("The encoder takes gray images. Store them so, with `channels: 1`.")
        self._plain = steps.size is None or (
            steps.size == steps.resized_side == shape[0] == shape[1]
        )
        for name, side in (("rows", shape[0]), ("columns", shape[1])):
            self.register_buffer(name, _resampling(side, steps))
        for name in ("mean", "std"):
            values = torch.tensor(getattr(steps, name)).expand(channels)
            self.register_buffer(name, values.reshape(-1, 1, 1).clone())

    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._features(pixels)
        parts = pixels.split(max(1, _PIXELS_AT_ONCE // (len(self.rows) * len(self.columns))))
        return torch.cat([self._features(part) for part in parts])

    def _features(self, pixels: Tensor) -> Tensor:
        if not self._plain:
            pixels = (self.rows @ pixels @ self.columns.T).clamp(0, 1)
        return self.module(((pixels - self.mean) / self.std).contiguous()).flatten(1)


def _resampling(side: int, steps: Preprocessing) -> Tensor:
    """Resizing and the central crop of one axis as a matrix, which ONNX computes exactly."""
    size, resized = steps.size or side, steps.resized_side or side
    identity = torch.eye(side)[None, None]
    matrix = nn.functional.interpolate(
        identity, (resized, side), mode=steps.interpolation, antialias=True
    )
    return matrix[0, 0, round((resized - size) / 2) :][:size].clone()


def from_timm(name: str, arguments: Record, download: bool) -> Backbone:
    timm = _extra("timm", "timm")
    module = timm.create_model(name, pretrained=download, **{"num_classes": 0, **arguments})
    config = timm.data.resolve_model_data_config(module)
    channels, size, _ = config["input_size"]
    heads = getattr(module, "pretrained_cfg", {}).get("classifier") or ()
    steps = _steps(
        size, config["crop_pct"], config["interpolation"], config["mean"], config["std"], channels
    )
    return Backbone(module, steps, (heads,) if isinstance(heads, str) else tuple(heads))


def from_torchvision(name: str, arguments: Record, download: bool) -> Backbone:
    from torchvision import models  # slow to import

    architecture, _, tag = name.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no image classifier {architecture!r}")
    known = models.get_model_weights(architecture).__members__
    if (published := known.get(tag or "DEFAULT")) is None:
        raise InputError(f"its weights are {', '.join(known)}")
    # torchvision derives these from `weights=`, so a network for a file would lack them.
    if architecture in ("inception_v3", "googlenet"):
        arguments = {"transform_input": True, "init_weights": False} | arguments
    elif architecture.startswith("vit_"):
        arguments = {"image_size": published.meta["min_size"][0]} | arguments
    module = models.get_model(architecture, weights=published if download else None, **arguments)
    for auxiliary in (name for name in _AUXILIARY if hasattr(module, name)):
        setattr(module, auxiliary, None)
    linear = [path for path, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    # SqueezeNet alone classifies by a convolution.
    head, bypass = (
        (linear[-1], nn.Identity()) if linear else ("classifier", nn.AdaptiveAvgPool2d(1))
    )
    module.set_submodule(head, bypass)
    inputs = published.transforms()
    size, interpolation = inputs.crop_size[0], inputs.interpolation.value
    steps = _steps(size, size / inputs.resize_size[0], interpolation, inputs.mean, inputs.std)
    return Backbone(module, steps, (head, *_AUXILIARY))


class _Pooled(nn.Module):
    """A Hugging Face model's class token, or else its pooled output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = getattr(model, "vision_model", model)
        takes = inspect.signature(self.model.forward).parameters
        self._options = {key: True for key in ["interpolate_pos_encoding"] if key in takes}
        # Such a model's pooler is often missing from its weights, and would be random.
        self._token = hasattr(getattr(self.model, "embeddings", None), "cls_token")

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images, **self._options)
        return outputs.last_hidden_state[:, 0] if self._token else outputs.pooler_output


def from_hugging_face(
    name: str, arguments: Record, download: bool, config: Record | None
) -> Backbone:
    """Only architectures that transformers itself has: no code of a repository is run."""
    hub, safe = _extra("transformers", "huggingface"), {"trust_remote_code": False}
    if config:
        return Backbone(
            _Pooled(hub.AutoModel.from_config(hub.AutoConfig.for_model(**config), **safe))
        )
    if download:
        model = hub.AutoModel.from_pretrained(name, **arguments | safe)
    else:
        model = hub.AutoModel.from_config(
            hub.AutoConfig.from_pretrained(name, **arguments | safe), **safe
        )
    inputs = hub.AutoImageProcessor.from_pretrained(name, **safe).to_dict()
    resized = inputs["size"].get("shortest_edge") or inputs["size"]["height"]
    size = inputs["crop_size"]["height"] if inputs.get("do_center_crop") else resized
    crop = inputs.get("crop_pct") if size == resized < 384 else size / resized
    interpolation = "bicubic" if inputs.get("resample") == 3 else "bilinear"
    steps = _steps(size, crop or 1, interpolation, inputs["image_mean"], inputs["image_std"])
    return Backbone(
        _Pooled(model), steps, config=json.loads(model.config.to_json_string(use_diff=False))
    )


def _steps(
    size: int, crop: float, interpolation: str, mean: Any, std: Any, channels: int = 3
) -> Preprocessing:
    smooth = "bilinear" if interpolation == "bilinear" else "bicubic"
    given = {"size": size, "crop": min(crop, 1), "mean": mean, "std": std, "channels": channels}
    return Preprocessing.model_validate(given | {"interpolation": smooth})


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} is not installed; install the extra, pacssl[{extra}]"
        ) from error
