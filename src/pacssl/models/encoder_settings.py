"""Which encoder to build."""

import math
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, field_validator, model_validator

from pacssl.utils.plugins import split_import_path
from pacssl.utils.schema import Flag, SettingsWithFlags, int_range
from pacssl.utils.text import without_secrets

BUILT_IN: dict[str, dict[str, int]] = {
    "compact": {"width": 256},
    "small": {"width": 512, "features": 16_384},
    "mnist": {},
    "cifar10": {},
    "resnet18": {"groups": 64},
}
"""The built-in backbones, and the arguments that each takes, with their ceilings."""


Side = Annotated[int, int_range(8, 4096)]


class Preprocessing(SettingsWithFlags):
    """How a pretrained model takes its images."""

    size: Side | None = None
    """The side of its input. Unset: that of the stored images."""
    crop: float = Field(default=1.0, gt=0, le=1)
    """The central share of each side that it sees."""
    fit: Literal["crop", "whole"] = "crop"
    """Whether a photo is cut to a square, or squashed."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    channels: int | None = None
    mean: Annotated[tuple[float, ...], Flag()] = (0.0,)
    """Of pixels in [0, 1]. Unset: the model's own, or 0."""
    std: Annotated[tuple[PositiveFloat, ...], Flag()] = (1.0,)
    """Of pixels in [0, 1]. Unset: the model's own, or 1."""
    bgr: bool = False
    """It takes the channels in reverse."""

    @property
    def resized_side(self) -> int | None:
        return self.size and math.floor(self.size / self.crop + 1e-6)

    def storage(self, fit: str | None) -> dict[str, Any]:
        """The keys of a data set that frame its photos for this model. A user's `fit` wins."""
        return {
            "interpolation": self.interpolation,
            "resize_first": self.size is not None,
            "fit": fit or ("whole" if self.fit == "whole" else None),
        }


class EncoderSettings(SettingsWithFlags):
    name: str = "small"
    """`small`, `mnist` or `cifar10` (the papers'), `resnet18`, or your own as `module:Class`."""
    arguments: Annotated[dict[str, JsonValue], Flag("JSON")] = Field(default_factory=dict)
    """Keyword arguments for the backbone."""
    dim: Annotated[int, int_range(2, 65_536)] = 256
    """Width d of the embedding. In a config, `auto` fits it to the number of classes."""
    head: Literal["mlp", "truncate"] = "mlp"
    """Two linear layers, or the first `dim` features (paper B, Remark 4)."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Flag()] = "auto"
    """Of training, or of a frozen encoder, for which `auto` is float32.

    `auto` trains in bfloat16 where the hardware has it, but for your own module.
    """
    frozen: bool = False
    """Train nothing: its features are its embedding. The default for a published model."""
    weights: Annotated[str | None, Flag("FILE")] = None
    """A state dict or a training checkpoint, in place of a download."""
    weights_prefix: Annotated[str | None, Flag("PREFIX")] = None
    """Which network of that file, where several fit."""
    random_weights: Annotated[bool, Flag()] = False
    """Take a published or frozen encoder untrained, as a baseline."""
    preprocessing: dict[str, JsonValue] = Field(default_factory=dict)
    """Keys of `Preprocessing` that replace the model's own."""

    @model_validator(mode="before")
    @classmethod
    def _published_ones_stay_frozen(cls, given: Any) -> Any:
        published = isinstance(given, dict) and "/" in str(given.get("name"))
        return {"frozen": True} | given if published else given

    @field_validator("arguments")
    @classmethod
    def _no_secrets(cls, given: dict[str, Any]) -> dict[str, Any]:
        kept = without_secrets(given)
        if held := [key for key in given if key not in kept or kept[key] != given[key]]:
            raise ValueError(
                f"{held[0]} holds a secret, and settings are stored with every result. Leave it "
                "out, and pass it in the environment: a Hub token as HF_TOKEN"
            )
        return given

    @field_validator("preprocessing")
    @classmethod
    def _valid_steps(cls, given: dict[str, Any]) -> dict[str, Any]:
        return Preprocessing.model_validate(given).model_dump(mode="json", exclude_unset=True)

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in BUILT_IN and "/" not in name and not all(split_import_path(name)):
            raise ValueError(
                f"use one of {', '.join(BUILT_IN)}; timm/NAME, torchvision/NAME or a Hugging Face "
                "ORGANISATION/NAME; or `module:Class` for your own"
            )
        return name

    @model_validator(mode="after")
    def _takes_its_arguments(self) -> Self:
        if self.built_in and self.pretrained:
            raise ValueError(
                f"{self.name} is trained from scratch. A pretrained encoder is timm/NAME, "
                "torchvision/NAME, a Hugging Face ORGANISATION/NAME or module:Class"
            )
        for key, value in self.arguments.items() if self.built_in else ():
            if not (most := BUILT_IN[self.name].get(key)):
                known = ", ".join(BUILT_IN[self.name]) or "none"
                raise ValueError(f"{self.name} has no argument {key}; its arguments: {known}")
            if type(value) is not int or not 1 <= value <= most:
                raise ValueError(f"{key} must be a whole number from 1 to {most:,}, not {value!r}")
        return self

    @property
    def title(self) -> str:
        return f"{self.name} with random weights" if self.random_weights else self.name

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN

    @property
    def published(self) -> bool:
        return "/" in self.name

    @property
    def pretrained(self) -> bool:
        return self.published or self.frozen or self.weights is not None

    @property
    def own_module(self) -> bool:
        return not (self.built_in or self.published)

    @property
    def folder(self) -> str | None:
        """The folder on this machine that a published model is read from, if there is one."""
        path = self.name.removeprefix("timm/local-dir:")
        return path if self.published and os.path.isdir(path) else None  # noqa: PTH112

    @property
    def named_files(self) -> list[str]:
        """The files and folders among its arguments, such as a checkpoint."""
        return list(_paths(self.arguments))

    @property
    def own_weights(self) -> bool:
        """Its weights come from this machine, so they may have been tuned on the user's images."""
        return bool(self.weights or self.named_files or (self.folder and not self.random_weights))

    @property
    def prepared(self) -> bool:
        """It has preprocessing of its own, in place of the data's normalisation."""
        return self.published or self.frozen or bool(self.preprocessing)


def _paths(node: JsonValue) -> Iterator[str]:
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _paths(child)
    # Unlike Path.exists, this never raises, whatever the text.
    elif isinstance(node, str) and ("/" in node or "." in node) and os.path.exists(node):  # noqa: PTH110
        yield node
