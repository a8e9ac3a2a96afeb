"""Find out how an encoder takes its images, before any image is read or stored.

Where a published model's files tell, this does without the slow import of PyTorch.
"""

import json
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.plugins import seed_globally
from pacssl.utils.storage import Record

# A processor's file without these keys is so old that it leaves steps to its class's defaults.
_COMPLETE_PROCESSOR = {"image_processor_type", "do_resize", "do_rescale", "resample"}


def preprocessing_of(settings: EncoderSettings) -> Preprocessing:
    """Return an encoder's preprocessing, with the changes that its settings make.

    This also downloads a published model's weights, for compute nodes that have no network.
    """
    if not settings.published:
        return Preprocessing.model_validate(settings.preprocessing)
    if processor := _fetch_processor(settings):
        published = Preprocessing.from_processor(processor)
        return Preprocessing.model_validate(dict(published) | settings.preprocessing)
    from pacssl.models.encoder import build_backbone

    with seed_globally(0):
        return build_backbone(settings).preprocessing


def _fetch_processor(settings: EncoderSettings) -> Record | None:
    """Download a model of transformers, and return its image processor's dictionary.

    Returns None if that is incomplete, or if the files cannot be fetched. Building the model then
    finds the preprocessing, or names the problem.
    """
    if settings.name.startswith(("timm/", "torchvision/")):
        return None
    with suppress(ImportError, OSError, ValueError):
        processor = json.loads(_fetch_file(settings, "preprocessor_config.json").read_bytes())
        if settings.downloads_weights:
            _fetch_file(settings, "config.json")
            _fetch_file(settings, "model.safetensors")
        if processor.keys() >= _COMPLETE_PROCESSOR and isinstance(processor.get("size"), dict):
            return processor
    return None


def _fetch_file(settings: EncoderSettings, file: str) -> Path:
    options = settings.hub_options
    if Path(settings.name).is_dir():
        return Path(settings.name, options.get("subfolder", ""), file)
    hub = import_module("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(settings.name, file, **options))
    except Exception as error:  # each HTTP client has its own errors
        raise OSError from error
