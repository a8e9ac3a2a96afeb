"""Settings that say which encoder to build, and how it takes its images. They need no PyTorch."""

import math
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, field_validator, model_validator

from pacssl.utils.plugins import split_import_path
from pacssl.utils.schema import Flag, Settings, SettingsWithFlags, int_range
from pacssl.utils.text import without_secrets

BUILT_IN: dict[str, dict[str, int]] = {
    "compact": {"width": 256},
    "small": {"width": 512, "features": 16_384},
    "mnist": {},
    "cifar10": {},
    "resnet18": {"groups": 64},
}
"""The built-in backbones, with the largest value of each argument that they take."""
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_HUB_OPTIONS = "revision", "cache_dir", "subfolder", "local_files_only", "force_download", "token"

Side = Annotated[int, int_range(8, 4096)]


class Preprocessing(SettingsWithFlags):
    """How a pretrained model takes its images."""

    size: Side | None = None
    """The side of the model's square input. Unset: that of the stored images."""
    crop: float = Field(default=1.0, gt=0, le=1)
    """The central share of each side of an image that the model sees."""
    fit: Literal["crop", "whole"] = "crop"
    """Whether a photo is cropped to a square, or squashed into one."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    channels: int | None = None
    mean: Annotated[tuple[float, ...], Flag()] = (0.0,)
    """The mean to subtract from pixels in [0, 1]. Unset: the model's own, or 0."""
    std: Annotated[tuple[PositiveFloat, ...], Flag()] = (1.0,)
    """The deviation by which to divide pixels in [0, 1]. Unset: the model's own, or 1."""
    bgr: bool = False
    """Whether the model takes the colour channels in reverse order."""

    @classmethod
    def from_processor(cls, processor: dict[str, Any]) -> Self:
        """Translate the dictionary of one of the image processors of transformers."""
        import numpy as np  # slow to import, and reading a config does without it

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
        return cls.model_validate(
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

    @property
    def resized_side(self) -> int | None:
        """The side to which an image is resized before its central `size` pixels are cut out."""
        return self.size and math.floor(self.size / self.crop + 1e-6)

    def storage(self, fit: str | None) -> dict[str, Any]:
        """Return the data settings that store photos as this model needs. A given `fit` wins."""
        return {
            "interpolation": self.interpolation,
            "resize_first": self.size is not None,
            "fit": fit or ("whole" if self.fit == "whole" else None),
        }


class Classifier(Settings):
    """What fine-tuning has made of an encoder, as its weights file records it."""

    classes: int
    mirror_average: bool = False
    """Whether its features are the mean of those of an image and of its mirror image."""


class EncoderSettings(SettingsWithFlags):
    """A config's `encoder` block. An encoder is built in, published, or a user's custom module."""

    name: str = "small"
    """A key of `BUILT_IN`, a published model as `SOURCE/NAME`, or your own as `module:Class`."""
    arguments: Annotated[dict[str, JsonValue], Flag("JSON")] = Field(default_factory=dict)
    """Keyword arguments for the backbone."""
    dim: Annotated[int, int_range(2, 65_536)] = 256
    """Width d of the embedding. In a config, `auto` fits it to the number of classes."""
    head: Literal["mlp", "truncate"] = "mlp"
    """The projection head: two linear layers, or the first `dim` features (paper B, Remark 4)."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Flag()] = "auto"
    """The type in which the encoder computes. For a frozen or custom one, `auto` is float32.

    For any other, `auto` is bfloat16 where the hardware has it.
    """
    frozen: bool = False
    """Train nothing, and use the features as the embedding. The default for a published model."""
    weights: Annotated[str | None, Flag("FILE")] = None
    """A state dict or a training checkpoint to load, in place of a download."""
    weights_prefix: Annotated[str | None, Flag("PREFIX")] = None
    """The prefix of the network to take from that file, if several fit."""
    random_weights: Annotated[bool, Flag()] = False
    """Take a published or frozen encoder untrained, as a baseline."""
    preprocessing: dict[str, JsonValue] = Field(default_factory=dict)
    """Keys of `Preprocessing` that replace the model's own."""

    @model_validator(mode="before")
    @classmethod
    def _freeze_published_by_default(cls, given: Any) -> Any:
        published = isinstance(given, dict) and "/" in str(given.get("name"))
        return {"frozen": True} | given if published else given

    @field_validator("arguments")
    @classmethod
    def _check_no_secrets(cls, given: dict[str, Any]) -> dict[str, Any]:
        safe = without_secrets(given)
        if secret := [key for key in given if key not in safe or safe[key] != given[key]]:
            raise ValueError(
                f"{secret[0]} holds a secret, and settings are stored with every result. Leave it "
                "out, and pass it in the environment: a Hub token as HF_TOKEN"
            )
        return given

    @field_validator("preprocessing")
    @classmethod
    def _check_preprocessing(cls, given: dict[str, Any]) -> dict[str, Any]:
        return Preprocessing.model_validate(given).model_dump(mode="json", exclude_unset=True)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name not in BUILT_IN and "/" not in name and not all(split_import_path(name)):
            raise ValueError(
                f"use one of {', '.join(BUILT_IN)}; timm/NAME, torchvision/NAME or a Hugging Face "
                "ORGANISATION/NAME; or `module:Class` for your own"
            )
        return name

    @model_validator(mode="after")
    def _check_built_in(self) -> Self:
        if not self.built_in:
            return self
        if self.pretrained:
            raise ValueError(
                f"{self.name} is trained from scratch. A pretrained encoder is timm/NAME, "
                "torchvision/NAME, a Hugging Face ORGANISATION/NAME or module:Class"
            )
        for key, value in self.arguments.items():
            if not (limit := BUILT_IN[self.name].get(key)):
                known = ", ".join(BUILT_IN[self.name]) or "none"
                raise ValueError(f"{self.name} has no argument {key}; its arguments: {known}")
            if type(value) is not int or not 1 <= value <= limit:
                raise ValueError(f"{key} must be a whole number from 1 to {limit:,}, not {value!r}")
        return self

    @property
    def title(self) -> str:
        """What certificates and reports call the encoder."""
        return f"{self.name} with random weights" if self.random_weights else self.name

    @property
    def built_in(self) -> bool:
        """Whether it is one of pacssl's own architectures."""
        return self.name in BUILT_IN

    @property
    def published(self) -> bool:
        """Whether it is a model of timm, torchvision or the Hugging Face Hub."""
        return "/" in self.name

    @property
    def pretrained(self) -> bool:
        """Whether it starts from weights that were not trained here."""
        return self.published or self.frozen or self.weights is not None

    @property
    def brings_weights(self) -> bool:
        """Whether it is pretrained, and not just a baseline with `random_weights`."""
        return self.pretrained and not self.random_weights

    @property
    def downloads_weights(self) -> bool:
        """Whether it takes the weights that its library publishes."""
        return self.published and not (self.weights or self.random_weights)

    @property
    def custom(self) -> bool:
        """Whether it is a user's `module:Class`."""
        return not (self.built_in or self.published)

    @property
    def folder(self) -> str | None:
        """The folder on this machine that a published model is read from, if there is one."""
        path = self.name.removeprefix("timm/local-dir:")
        return path if self.published and os.path.isdir(path) else None  # noqa: PTH112

    @property
    def hub_options(self) -> dict[str, Any]:
        """Those of its arguments that say which files of the Hugging Face Hub to take."""
        return {key: self.arguments[key] for key in _HUB_OPTIONS if key in self.arguments}

    @property
    def named_files(self) -> list[str]:
        """The existing files and folders that its arguments name, such as a checkpoint."""
        return list(_existing_paths(self.arguments))

    @property
    def own_weights(self) -> bool:
        """Whether its weights are local files, which may have been tuned on the user's images."""
        return bool(self.weights or self.named_files or (self.folder and not self.random_weights))

    @property
    def has_preprocessing(self) -> bool:
        """Whether it preprocesses images itself, in place of the data set's normalisation."""
        return self.published or self.frozen or bool(self.preprocessing)

    @property
    def precision_follows_hardware(self) -> bool:
        """Whether it computes in bfloat16 or in float32 depending on the hardware.

        A frozen encoder is deployed as it is certified, and only float32 agrees on all hardware. A
        custom module may mix in float32 tensors of its own. So both must ask for bfloat16.
        """
        return self.precision == "auto" and not (self.custom or self.frozen)


def _existing_paths(node: JsonValue) -> Iterator[str]:
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _existing_paths(child)
    # Unlike Path.exists, this never raises, whatever the text.
    elif isinstance(node, str) and ("/" in node or "." in node) and os.path.exists(node):  # noqa: PTH110
        yield node
