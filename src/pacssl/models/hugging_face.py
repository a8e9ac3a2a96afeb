"""Backbones from the transformers library.

Only architectures that the library defines itself are built. A repository's own code is never run.
"""

import inspect
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from pacssl.models.backbone import (
    Backbone,
    Preprocessed,
    TensorNames,
    cached_commit,
    check_none_missing,
    import_extra,
)
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.runtime.tensors import Tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_NO_REMOTE_CODE = {"trust_remote_code": False}
_FLOAT32 = {"dtype": torch.float32}
_PIXEL_TOLERANCE = 0.02  # of the mean difference between pixels in [0, 1]


def from_hugging_face(settings: EncoderSettings, download: bool) -> Backbone:
    """Build the model of a Hub repository or folder. Without `download`, it has random weights."""
    transformers, name = import_extra("transformers", "huggingface"), settings.name
    arguments = settings.arguments | _NO_REMOTE_CODE
    missing = set()
    if download:
        with _silence_transformers():
            model, report = transformers.AutoModel.from_pretrained(
                name, output_loading_info=True, **arguments | _FLOAT32
            )
        missing = _randomly_filled(report)
    else:
        config = transformers.AutoConfig.from_pretrained(name, **arguments)
        model = transformers.AutoModel.from_config(config, **_NO_REMOTE_CODE | _FLOAT32)
    module = _Pooled(model)
    # The mask token is used in pretraining only.
    check_none_missing([k for k in model.state_dict() if k in missing and "mask_token" not in k])
    processor = transformers.AutoImageProcessor.from_pretrained(
        name, **settings.hub_options, **_NO_REMOTE_CODE
    )
    steps = Preprocessing.from_processor(processor.to_dict())
    if "mean" not in settings.preprocessing:
        _check_processor(processor, steps)
    commit = None if Path(name).is_dir() else cached_commit(name, arguments)
    return _as_backbone(model, module, steps, commit)


def from_stored_config(header: Record) -> Backbone:
    """Build the architecture that a weights file's header describes. Nothing is downloaded."""
    transformers = import_extra("transformers", "huggingface")
    config = transformers.AutoConfig.for_model(**header["config"])
    model = transformers.AutoModel.from_config(config, **_NO_REMOTE_CODE | _FLOAT32)
    # Files without this key were pooled by the class token, if the model has one.
    module = _Pooled(model, header.get("class_token", True))
    return _as_backbone(model, module, Preprocessing(), header.get("provenance", {}).get("commit"))


def _as_backbone(
    model: Any, module: "_Pooled", steps: Preprocessing, commit: str | None
) -> Backbone:
    config = json.loads(model.config.to_json_string(use_diff=False))
    return Backbone(
        module,
        steps,
        removed_heads=("pooler",),
        names=_TransformersNames(model),
        library="transformers",
        commit=commit,
        architecture={"config": config, "class_token": module.class_token},
    )


class _Pooled(nn.Module):
    """Reduces a model's output to one vector an image.

    That is its pooled output; without one, its class token; and else the mean over all positions.
    """

    def __init__(self, model: Any, class_token: bool | None = None) -> None:
        super().__init__()
        self.model: Any = getattr(model, "vision_model", model)
        if self.model is not model:  # drop the half that reads text
            for name, part in list(model.named_children()):
                if part is not self.model:
                    setattr(model, name, None)
        # No classifier of transformers reads such a pooler, so checkpoints leave it out.
        if hasattr(getattr(self.model, "pooler", None), "dense"):
            self.model.pooler = None
        if class_token is None:
            class_token = getattr(self.model, "pooler", None) is None
        names = (name for name, _ in self.model.named_parameters())
        self.class_token = class_token and any(name.endswith("cls_token") for name in names)
        accepted = inspect.signature(self.model.forward).parameters
        self._options = {key: True for key in ["interpolate_pos_encoding"] if key in accepted}
        self._unmasked_mae = model.config.model_type == "vit_mae" and not model.config.mask_ratio

    def forward(self, images: Tensor) -> Tensor:
        options: Record = dict(self._options)
        if (
            self._unmasked_mae
        ):  # it would still shuffle its patches, and round differently each time
            patches = (images.shape[2] // self.model.config.patch_size) ** 2
            order = torch.arange(patches, device=images.device)
            options["noise"] = order.expand(images.shape[0], -1)
        outputs = self.model(pixel_values=images, **options)
        states = outputs.last_hidden_state
        if "cls_token_value" in outputs:
            return outputs.cls_token_value
        if self.class_token:
            return states[:, 0]
        if "pooler_output" in outputs:
            return outputs.pooler_output
        return states.mean(1) if states.ndim == 3 else states.mean((2, 3))


class _TransformersNames(TensorNames):
    """Lets transformers translate the names itself, by saving and loading the model."""

    submodule = "model"

    def __init__(self, model: Any) -> None:
        self._model = model
        self._prefix = "vision_model." if hasattr(model, "vision_model") else ""

    def to_file(self, tensors: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory(prefix="pacssl-") as folder:
            with _silence_transformers(progress_bars=False):
                self._model.save_pretrained(folder, state_dict=self._add_prefix(tensors))
            files = map(load_file, Path(folder).glob("*.safetensors"))
            return {k.removeprefix(self._prefix): t for file in files for k, t in file.items()}

    def from_file(self, tensors: Tensors) -> Tensors:
        with _silence_transformers(progress_bars=False):
            model, report = type(self._model).from_pretrained(
                None,
                config=self._model.config,
                state_dict=self._add_prefix(tensors),
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **_FLOAT32,
            )
        missing = _randomly_filled(report)
        loaded = {key: tensor for key, tensor in model.state_dict().items() if key not in missing}
        loaded |= dict.fromkeys(report["unexpected_keys"], torch.empty(0))
        return {key.removeprefix(self._prefix): tensor for key, tensor in loaded.items()}

    def _add_prefix(self, tensors: Tensors) -> Tensors:
        return {self._prefix + name: tensor.cpu() for name, tensor in tensors.items()}


def _randomly_filled(report: Record) -> set[str]:
    """Return the tensors that were missing or misshapen, which transformers fills at random."""
    misshapen = (key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])
    return {*report["missing_keys"], *misshapen}


def _check_processor(processor: Any, steps: Preprocessing) -> None:
    """Raise an error unless `steps` turn a test picture into what the processor makes of it.

    A processor's class may do more than its dictionary shows.
    """
    colours = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    picture = Image.fromarray(colours).resize((400, 300), Image.Resampling.BICUBIC)
    # Frame the picture as a data set stores it: squashed, or resized and cut to its central square.
    side = steps.resized_side or 0
    width = side if steps.fit == "whole" else side * picture.width // picture.height
    resized = picture.resize((width, side), Image.Resampling[steps.interpolation.upper()])
    left = (width - side) // 2
    pixels = torch.tensor(np.array(resized)[:, left : left + side]).permute(2, 0, 1)[None] / 255
    ours = Preprocessed(nn.Identity(), steps, (side, side, 3))(pixels)
    theirs = processor(picture, return_tensors="pt")["pixel_values"].flatten(1)
    if (
        ours.shape != theirs.shape
        or (ours - theirs).abs().mean() * min(steps.std) > _PIXEL_TOLERANCE
    ):
        raise InputError(
            f"its {type(processor).__name__} does more than resize, crop and normalise to a "
            "square. To use it with those steps alone, give `mean` and `std`"
        )


@contextmanager
def _silence_transformers(progress_bars: bool = True) -> Iterator[None]:
    """Hide the library's loading report.

    It lists heads that are dropped on purpose, and missing tensors raise an error anyway.
    """
    logs = import_extra("transformers", "huggingface").logging
    verbosity = logs.get_verbosity()
    hide_bars = logs.is_progress_bar_enabled() and not progress_bars
    logs.set_verbosity_error()
    if hide_bars:
        logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if hide_bars:
            logs.enable_progress_bar()
