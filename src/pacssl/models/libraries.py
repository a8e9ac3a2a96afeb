"""The published backbones of timm, torchvision and transformers, without their classifiers.

Only architectures that a library defines itself are built. A repository's own code is never run.
"""

import inspect
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode

from pacssl.models.backbone import Backbone, Preprocessed, TensorNames
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.runtime.tensors import Tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_AUXILIARY_HEADS = ("AuxLogits", "aux1", "aux2")  # of torchvision's Inception and GoogLeNet
_NO_REMOTE_CODE = {"trust_remote_code": False}
_FLOAT32 = {"dtype": torch.float32}
_PIXEL_TOLERANCE = 0.02  # of the mean difference between pixels in [0, 1]


def build_published(settings: EncoderSettings, stored: Record | None) -> Backbone:
    """Build a published model. Its weights are random if the settings ask for no download.

    Given `stored`, the header of a weights file, only the architecture is built, and offline.
    """
    library, _, model = settings.name.partition("/")
    download, arguments = settings.downloads_weights and not stored, settings.arguments
    if stored:  # a stored file must not make a library open another file
        arguments = {
            k: v for k, v in arguments.items() if not k.startswith(("checkpoint", "pretrained"))
        }
    if library == "timm":
        return _from_timm(model, arguments, download)
    if library == "torchvision":
        return _from_torchvision(model, arguments, download)
    return _from_stored_config(stored) if stored else _from_transformers(settings, download)


class ZeroInitialisation(TorchDispatchMode):
    """Gives parameters zeros in place of slow random values. Use it if a file replaces them."""

    _RANDOM_FILLS = torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._RANDOM_FILLS and isinstance(args[0], nn.Parameter):
            return args[0].zero_()
        return func(*args, **kwargs or {})


def _from_timm(name: str, arguments: Record, download: bool) -> Backbone:
    timm, arguments = _import_extra("timm"), {"num_classes": 0} | arguments
    module, missing, _ = _create_timm_model(name, arguments | {"pretrained": download})
    _check_none_missing(missing)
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
        commit = _cached_commit(repository, arguments | {"revision": revision or None})
    classifier = config.get("classifier") or ()
    heads = (classifier,) if isinstance(classifier, str) else tuple(classifier)
    return Backbone(module, steps, heads, _TimmNames(name, arguments, module), "timm", commit)


def _create_timm_model(name: str, arguments: Record) -> tuple[Any, list[str], list[str]]:
    """Return the model, and its weights' missing and unexpected names, which timm only logs."""
    reports, hooks = [], []

    def watch(parent: nn.Module, *_: object) -> None:
        hooks.append(parent.register_load_state_dict_post_hook(lambda _, r: reports.append(r)))

    with register_module_module_registration_hook(watch):
        module = _import_extra("timm").create_model(name, **arguments)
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


def _from_torchvision(name: str, arguments: Record, download: bool) -> Backbone:
    """`name` is `ARCHITECTURE` or `ARCHITECTURE.WEIGHTS`."""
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


def _from_transformers(settings: EncoderSettings, download: bool) -> Backbone:
    transformers, name = _import_extra("transformers"), settings.name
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
    _check_none_missing([k for k in model.state_dict() if k in missing and "mask_token" not in k])
    processor = transformers.AutoImageProcessor.from_pretrained(
        name, **settings.hub_options, **_NO_REMOTE_CODE
    )
    steps = Preprocessing.from_processor(processor.to_dict())
    if "mean" not in settings.preprocessing:
        _check_processor(processor, steps)
    commit = None if Path(name).is_dir() else _cached_commit(name, arguments)
    return _as_backbone(model, module, steps, commit)


def _from_stored_config(header: Record) -> Backbone:
    transformers = _import_extra("transformers")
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
        if self._unmasked_mae:  # it would still shuffle patches, and round differently each time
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
    """Its loading report lists heads that are dropped on purpose. Missing tensors raise anyway."""
    logs = _import_extra("transformers").logging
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


def _import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        extra = "pacssl[huggingface]" if module == "transformers" else f"pacssl[{module}]"
        raise InputError(f"{module} is not installed; install the extra, {extra}") from error


def _cached_commit(repository: str, arguments: Record) -> str | None:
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


def _check_none_missing(missing: list[str]) -> None:
    if missing:
        raise InputError(
            f"its weights lack {len(missing):,} of the model's tensors, or have them in another "
            f"shape, such as {min(missing)}. They would be random. Check its name and `arguments`"
        )
