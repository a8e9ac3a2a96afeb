"""The models of timm and torchvision, without their classifiers."""

from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from pacssl.models.encoder_settings import Preprocessing
from pacssl.models.inputs import cached_commit, extra
from pacssl.models.pretrained import Backbone, Naming, refuse_missing
from pacssl.runtime.tensors import Tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_AUXILIARY = ("AuxLogits", "aux1", "aux2")


def from_timm(name: str, arguments: Record, download: bool) -> Backbone:
    timm, arguments = extra("timm", "timm"), {"num_classes": 0} | arguments
    module, missing, _ = _created(name, arguments | {"pretrained": download})
    refuse_missing(missing)
    inputs, about = timm.data.resolve_model_data_config(module), module.pretrained_cfg
    steps = Preprocessing(
        size=inputs["input_size"][1],
        crop=min(inputs["crop_pct"], 1),
        fit="whole" if inputs["crop_mode"] == "squash" else "crop",
        interpolation=inputs["interpolation"],
        channels=inputs["input_size"][0],
        mean=inputs["mean"],
        std=inputs["std"],
    )
    heads, commit = about.get("classifier") or (), None
    if download and about.get("hf_hub_id") and not about.get("file"):
        repository, _, revision = about["hf_hub_id"].partition("@")
        commit = cached_commit(repository, arguments | {"revision": revision or None})
    heads = (heads,) if isinstance(heads, str) else tuple(heads)
    return Backbone(module, steps, heads, _TimmNaming(name, arguments, module), "timm", commit)


def _created(name: str, arguments: Record) -> tuple[Any, list[str], list[str]]:
    """The model, and the missing and unexpected names of its weights, which timm only logs."""
    reports, hooks = [], []

    def watch(parent: nn.Module, *_: object) -> None:
        hooks.append(parent.register_load_state_dict_post_hook(lambda _, r: reports.append(r)))

    with register_module_module_registration_hook(watch):
        module = extra("timm", "timm").create_model(name, **arguments)
    for hook in hooks:
        hook.remove()
    return module, *(reports[-1] if reports else ([], []))


class _TimmNaming(Naming):
    """timm converts the files of its earlier releases as it loads them."""

    def __init__(self, name: str, arguments: Record, module: nn.Module) -> None:
        self._name, self._arguments = name, arguments
        self._shapes = {key: tensor.shape for key, tensor in module.named_parameters()}

    def installed(self, tensors: Tensors) -> Tensors:
        if self._shapes.items() <= {key: t.shape for key, t in tensors.items()}.items():
            return tensors
        source = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": dict(tensors)}}
        try:
            module, missing, unexpected = _created(self._name, self._arguments | source)
        except Exception:  # they are no weights of this model, and the caller says how they differ
            return tensors
        found = {key: t for key, t in module.state_dict().items() if key not in missing}
        return found | dict.fromkeys(unexpected, torch.empty(0))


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
    steps = Preprocessing(
        size=inputs.crop_size[0],
        crop=min(inputs.crop_size[0] / inputs.resize_size[0], 1),
        interpolation=inputs.interpolation.value,
        channels=3,
        mean=inputs.mean,
        std=inputs.std,
    )
    return Backbone(module, steps, (head, *_AUXILIARY), library="torchvision")
