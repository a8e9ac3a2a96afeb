"""Models of transformers. Only architectures that it has itself: no repository's code is run."""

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

from pacssl.data.decoding import Decoding
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.models.inputs import cached_commit, extra, from_processor, whereabouts
from pacssl.models.pretrained import Backbone, Naming, Prepared, refuse_missing
from pacssl.runtime.tensors import Tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_SAFE = {"trust_remote_code": False}
_FLOAT32 = {"dtype": torch.float32}
_TOLERANCE = 0.02  # of the mean difference between pixels in [0, 1]


def from_hugging_face(settings: EncoderSettings, download: bool) -> Backbone:
    hub, name = extra("transformers", "huggingface"), settings.name
    arguments, lacking = settings.arguments | _SAFE, set()
    if download:
        with _quiet():
            model, report = hub.AutoModel.from_pretrained(
                name, output_loading_info=True, **arguments | _FLOAT32
            )
        lacking = _lacking(report)
    else:
        config = hub.AutoConfig.from_pretrained(name, **arguments)
        model = hub.AutoModel.from_config(config, **_SAFE | _FLOAT32)
    module = _Pooled(model)
    # The mask token serves pretraining alone.
    refuse_missing([k for k in model.state_dict() if k in lacking and "mask_token" not in k])
    processor = hub.AutoImageProcessor.from_pretrained(name, **whereabouts(arguments), **_SAFE)
    steps = from_processor(processor.to_dict())
    if "mean" not in settings.preprocessing:
        _refuse_other_steps(processor, steps)
    commit = None if Path(name).is_dir() else cached_commit(name, arguments)
    return _backbone(model, module, steps, commit)


def rebuilt(header: Record) -> Backbone:
    """The architecture of stored weights. Nothing is fetched."""
    hub = extra("transformers", "huggingface")
    config = hub.AutoConfig.for_model(**header["config"])
    model = hub.AutoModel.from_config(config, **_SAFE | _FLOAT32)
    # A header that does not say was pooled by the class token, if there is one.
    module = _Pooled(model, header.get("class_token", True))
    return _backbone(model, module, Preprocessing(), header.get("provenance", {}).get("commit"))


def _backbone(model: Any, module: "_Pooled", steps: Preprocessing, commit: str | None) -> Backbone:
    config = json.loads(model.config.to_json_string(use_diff=False))
    blueprint = {"config": config, "class_token": module.class_token}
    return Backbone(
        module, steps, ("pooler",), _HubNaming(model), "transformers", commit, blueprint
    )


class _Pooled(nn.Module):
    """The model's pooled output; without one, its class token, or else the mean over positions."""

    def __init__(self, model: Any, class_token: bool | None = None) -> None:
        super().__init__()
        self.model: Any = getattr(model, "vision_model", model)
        for name, part in list(model.named_children()) if self.model is not model else ():
            if part is not self.model:  # the half that reads text
                setattr(model, name, None)
        # No classifier of transformers reads such a pooler, so checkpoints leave it out.
        if hasattr(getattr(self.model, "pooler", None), "dense"):
            self.model.pooler = None
        if class_token is None:
            class_token = getattr(self.model, "pooler", None) is None
        names = (name for name, _ in self.model.named_parameters())
        self.class_token = class_token and any(name.endswith("cls_token") for name in names)
        takes = inspect.signature(self.model.forward).parameters
        self._options = {key: True for key in ["interpolate_pos_encoding"] if key in takes}
        self._unmasked = model.config.model_type == "vit_mae" and not model.config.mask_ratio

    def forward(self, images: Tensor) -> Tensor:
        options: Record = dict(self._options)
        if self._unmasked:  # it would still shuffle its patches, and round differently each time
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


class _HubNaming(Naming):
    """transformers renames parameters between releases, but keeps reading the files it wrote."""

    path = "model"

    def __init__(self, model: Any) -> None:
        self._model, self._prefix = model, "vision_model." if hasattr(model, "vision_model") else ""

    def published(self, tensors: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory(prefix="pacssl-") as folder, _quiet(bars=False):
            self._model.save_pretrained(folder, state_dict=self._prefixed(tensors))
            files = map(load_file, Path(folder).glob("*.safetensors"))
            return {k.removeprefix(self._prefix): t for file in files for k, t in file.items()}

    def installed(self, tensors: Tensors) -> Tensors:
        with _quiet(bars=False):
            model, report = type(self._model).from_pretrained(
                None,
                config=self._model.config,
                state_dict=self._prefixed(tensors),
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **_FLOAT32,
            )
        lacking = _lacking(report)
        found = {key: tensor for key, tensor in model.state_dict().items() if key not in lacking}
        found |= dict.fromkeys(report["unexpected_keys"], torch.empty(0))
        return {key.removeprefix(self._prefix): tensor for key, tensor in found.items()}

    def _prefixed(self, tensors: Tensors) -> Tensors:
        return {self._prefix + name: tensor.cpu() for name, tensor in tensors.items()}


def _lacking(report: Record) -> set[str]:
    """The tensors that transformers filled at random."""
    misshapen = (key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])
    return {*report["missing_keys"], *misshapen}


def _refuse_other_steps(processor: Any, steps: Preprocessing) -> None:
    """A processor may do more than its dictionary shows, so both prepare one picture."""
    colours = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    picture = Image.fromarray(colours).resize((400, 300), Image.Resampling.BICUBIC)
    shape = (side := steps.resized_side or 0), side, 3
    decoding = Decoding(shape=shape, **steps.storage(steps.fit))
    pixels = torch.tensor(decoding.pixels(picture)).permute(2, 0, 1)[None] / 255
    ours = Prepared(nn.Identity(), steps, shape)(pixels)
    theirs = processor(picture, return_tensors="pt")["pixel_values"].flatten(1)
    if ours.shape != theirs.shape or (ours - theirs).abs().mean() * min(steps.std) > _TOLERANCE:
        raise InputError(
            f"its {type(processor).__name__} does more than resize, crop and normalise to a "
            "square. To use it with those steps alone, give `mean` and `std`"
        )


@contextmanager
def _quiet(bars: bool = True) -> Iterator[None]:
    """Its report on the weights lists heads that are meant to go; missing ones are refused."""
    logs = extra("transformers", "huggingface").logging
    verbosity, hide = logs.get_verbosity(), logs.is_progress_bar_enabled() and not bars
    logs.set_verbosity_error()
    if hide:
        logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if hide:
            logs.enable_progress_bar()
