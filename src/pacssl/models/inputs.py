"""How a pretrained model takes its images, found if possible without the slow imports."""

import json
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_WHERE = ("revision", "cache_dir", "subfolder", "local_files_only", "force_download", "token")
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers
_ALWAYS_SAVED = {"image_processor_type", "do_resize", "do_rescale", "resample"}


def preprocessing_of(settings: EncoderSettings) -> Preprocessing:
    """Before any image is read. It also downloads the weights, for nodes without a network."""
    if not settings.published:
        return Preprocessing.model_validate(settings.preprocessing)
    if processor := _saved_processor(settings):
        return Preprocessing.model_validate(
            dict(from_processor(processor)) | settings.preprocessing
        )
    from pacssl.models.resolver import seeded_backbone

    return seeded_backbone(settings, 0).preprocessing


def _saved_processor(settings: EncoderSettings) -> Record | None:
    """Unless the file is so old that it leaves steps to the defaults of its class."""
    if settings.name.startswith(("timm/", "torchvision/")):
        return None
    with suppress(ImportError, OSError, ValueError):  # building the model names the cause
        processor = json.loads(_fetched(settings, "preprocessor_config.json").read_bytes())
        if not (settings.weights or settings.random_weights):
            _fetched(settings, "config.json")
            _fetched(settings, "model.safetensors")
        if processor.keys() >= _ALWAYS_SAVED and isinstance(processor.get("size"), dict):
            return processor
    return None


def _fetched(settings: EncoderSettings, file: str) -> Path:
    where = whereabouts(settings.arguments)
    if Path(settings.name).is_dir():
        return Path(settings.name, where.get("subfolder", ""), file)
    hub = import_module("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(settings.name, file, **where))
    except Exception as error:  # each HTTP client has its own
        raise OSError from error


def whereabouts(arguments: Record) -> Record:
    """Those arguments that say which files of the Hub to take."""
    return {key: arguments[key] for key in _WHERE if key in arguments}


def cached_commit(repository: str, arguments: Record) -> str | None:
    """The commit that was just downloaded."""
    hub, folder = import_module("huggingface_hub"), arguments.get("subfolder") or ""
    for name in ("model.safetensors", "pytorch_model.bin", "config.json"):
        file = Path(folder, name)
        found = hub.try_to_load_from_cache(
            repository, file.as_posix(), arguments.get("cache_dir"), arguments.get("revision")
        )
        if isinstance(found, str):
            return Path(found).parts[-1 - len(file.parts)]
    return None


def from_processor(processor: Record) -> Preprocessing:
    """The steps of one of transformers' image processors, from its dictionary."""
    sizes, kind = processor["size"], processor.get("image_processor_type", "")
    size = resized = sizes.get("shortest_edge") or sizes["height"]
    squashed, share = not sizes.get("shortest_edge"), processor.get("crop_pct")
    if kind.startswith("ConvNext") and size >= 384:
        squashed = True
    elif share:
        resized, squashed = int(size / share), False
    elif kind.startswith("Levit") and not squashed:
        resized = int(256 / 224 * size)
    if processor.get("do_center_crop"):
        size = processor["crop_size"]["height"]

    # Each step on the values is affine, so that together they are one mean and deviation.
    scale = 255 * (processor["rescale_factor"] if processor.get("do_rescale") else 1)
    mean, std = np.full(1, float(processor.get("rescale_offset") or 0)), np.ones(1)
    if processor.get("do_normalize"):
        mean, std = mean + processor["image_mean"], std * processor["image_std"]
    if processor.get("include_top"):  # EfficientNet divides twice
        std = std * processor["image_std"]
    return Preprocessing.model_validate(
        {
            "size": size,
            "crop": min(size / resized, 1),
            "fit": "whole" if squashed else "crop",
            "interpolation": _FILTERS.get(processor.get("resample", 2), "bilinear"),
            "channels": 3,
            "mean": (mean / scale).round(9).tolist(),
            "std": (std / scale).round(9).tolist(),
            "bgr": bool(processor.get("do_flip_channel_order")),
        }
    )


def extra(module: str, name: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{module} is not installed; install the extra, pacssl[{name}]") from error
