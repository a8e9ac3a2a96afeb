"""Which encoder to build."""

from typing import Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from pacssl.plugins import split_import_path
from pacssl.schema import Settings

BUILT_IN = {"small": ["width", "features"], "mnist": [], "cifar10": [], "resnet18": ["groups"]}
"""The built-in backbones, and the arguments that each takes."""


class EncoderSettings(Settings):
    name: str = "small"
    """`small`, `mnist` or `cifar10` (the papers'), `resnet18`, or your own as `module:Class`."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the backbone."""
    dim: int = Field(default=256, ge=2)
    """Width d of the embedding."""
    head: Literal["mlp", "truncate"] = "mlp"
    """Two linear layers, or the first `dim` features (paper B, Remark 4)."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto`: bfloat16 for a built-in encoder on hardware that has it. Stored with the weights."""

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in BUILT_IN and not all(split_import_path(name)):
            raise ValueError(f"use one of {', '.join(BUILT_IN)}, or `module:Class` for your own")
        return name

    @model_validator(mode="after")
    def _takes_its_arguments(self) -> Self:
        if self.built_in and (unknown := set(self.arguments) - set(BUILT_IN[self.name])):
            known = ", ".join(BUILT_IN[self.name]) or "none"
            raise ValueError(f"{self.name} has no argument {min(unknown)}; its arguments: {known}")
        return self

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN
