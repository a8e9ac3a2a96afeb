"""Which encoder to build."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from pacssl.plugins import split_import_path
from pacssl.schema import Settings
from pacssl.settings.limits import within

BUILT_IN: dict[str, dict[str, int]] = {
    "compact": {"width": 256},
    "small": {"width": 512, "features": 16_384},
    "mnist": {},
    "cifar10": {},
    "resnet18": {"groups": 64},
}
"""The built-in backbones, and the arguments that each takes, with their ceilings."""


class EncoderSettings(Settings):
    name: str = "small"
    """`small`, `mnist` or `cifar10` (the papers'), `resnet18`, or your own as `module:Class`."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the backbone."""
    dim: Annotated[int, within(2, 65_536)] = 256
    """Width d of the embedding. In a config, `auto` fits it to the number of classes."""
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
        for key, value in self.arguments.items() if self.built_in else ():
            if not (most := BUILT_IN[self.name].get(key)):
                known = ", ".join(BUILT_IN[self.name]) or "none"
                raise ValueError(f"{self.name} has no argument {key}; its arguments: {known}")
            if type(value) is not int or not 1 <= value <= most:
                raise ValueError(f"{key} must be a whole number from 1 to {most:,}, not {value!r}")
        return self

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN
