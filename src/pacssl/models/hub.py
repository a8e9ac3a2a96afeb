"""Read a published model's files on the Hugging Face Hub, without importing PyTorch."""

import json
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_DOWNLOAD_OPTIONS = (
    "revision",
    "cache_dir",
    "subfolder",
    "local_files_only",
    "force_download",
    "token",
)
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
# A processor's file without these keys is so old that it leaves steps to its class's defaults.
_COMPLETE_PROCESSOR = {"image_processor_type", "do_resize", "do_rescale", "resample"}


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or raise an error that names the extra which has it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} is not installed; install the extra, pacssl[{extra}]"
        ) from error


def download_options(arguments: Record) -> Record:
    """Return those of an encoder's arguments that say which files of the Hub to take."""
    return {key: arguments[key] for key in _DOWNLOAD_OPTIONS if key in arguments}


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


def fetch_preprocessing(settings: EncoderSettings) -> Preprocessing | None:
    """Download a model of transformers, and return its preprocessing without building the model.

    Returns None if the files do not tell, or cannot be fetched. Building the model then finds the
    preprocessing, or names the problem.
    """
    if settings.name.startswith(("timm/", "torchvision/")):
        return None
    processor: Record = {}
    with suppress(ImportError, OSError, ValueError):
        saved = json.loads(_fetch_file(settings, "preprocessor_config.json").read_bytes())
        if not (settings.weights or settings.random_weights):
            _fetch_file(settings, "config.json")
            _fetch_file(settings, "model.safetensors")
        processor = saved
    if processor.keys() >= _COMPLETE_PROCESSOR and isinstance(processor.get("size"), dict):
        return Preprocessing.model_validate(
            dict(from_processor(processor)) | settings.preprocessing
        )
    return None


def _fetch_file(settings: EncoderSettings, file: str) -> Path:
    options = download_options(settings.arguments)
    if Path(settings.name).is_dir():
        return Path(settings.name, options.get("subfolder", ""), file)
    hub = import_module("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(settings.name, file, **options))
    except Exception as error:  # each HTTP client has its own errors
        raise OSError from error


def from_processor(processor: Record) -> Preprocessing:
    """Translate the dictionary of one of transformers' image processors to a `Preprocessing`."""
    sizes, class_name = processor["size"], processor.get("image_processor_type", "")
    size = resized = sizes.get("shortest_edge") or sizes["height"]
    squashed = not sizes.get("shortest_edge")
    if class_name.startswith("ConvNext") and size >= 384:
        squashed = True
    elif crop_share := processor.get("crop_pct"):
        resized, squashed = int(size / crop_share), False
    elif class_name.startswith("Levit") and not squashed:
        resized = int(256 / 224 * size)
    if processor.get("do_center_crop"):
        size = processor["crop_size"]["height"]

    # Each step on the pixel values is affine, so together they are one mean and one deviation.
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
            "interpolation": _PILLOW_FILTERS.get(processor.get("resample", 2), "bilinear"),
            "channels": 3,
            "mean": (mean / scale).round(9).tolist(),
            "std": (std / scale).round(9).tolist(),
            "bgr": bool(processor.get("do_flip_channel_order")),
        }
    )
