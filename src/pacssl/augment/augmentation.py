"""The settings of augmentation, and `Augmentation`, the base class of a user's own step.

Neither needs PyTorch. `Augmenter` makes the views that they describe.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_subclass, split_import_path
from pacssl.utils.schema import Settings, validate_as

if TYPE_CHECKING:
    from torch import Tensor

Random = Callable[..., "Tensor"]
"""`random(*shape)` gives fresh uniform numbers in (0, 1), as (N, *shape): a row for each image."""

_JITTER = ("brightness", "contrast", "saturation", "hue")


class AugmentSettings(Settings):
    """A config's `augment` block. The defaults are SimCLR's for small images.

    Stored records are validated with this class too, so it never imports the class that it names.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    crop: bool = True
    """Cut out a random box and stretch it to the image's size."""
    min_crop_area: float = Field(default=0.08, gt=0, le=1)
    """The smallest share of the image that a crop keeps."""
    flip_probability: float = Field(default=0.5, ge=0, le=1)
    """The probability that left and right are swapped."""
    jitter_probability: float = Field(default=0.8, ge=0, le=1)
    """The probability that brightness, contrast, saturation and hue change, in a random order."""
    brightness: float = Field(default=0.4, ge=0, le=100)
    """Brightness is multiplied by a factor within this distance of 1."""
    contrast: float = Field(default=0.4, ge=0, le=100)
    """Contrast is multiplied by a factor within this distance of 1."""
    saturation: float = Field(default=0.4, ge=0, le=100)
    """Saturation is multiplied by a factor within this distance of 1."""
    hue: float = Field(default=0.1, ge=0, le=0.5)
    """Hue turns by at most this share of the colour circle, either way."""
    grayscale_probability: float = Field(default=0.2, ge=0, le=1)
    """The probability that colour is removed."""
    rotation: float = Field(default=0, ge=0, le=180)
    """The view turns about its centre by at most this many degrees, either way."""
    blur_probability: float = Field(default=0, ge=0, le=1)
    """The probability of a Gaussian blur."""
    name: str | None = None
    """Your own last step, as `module:Class`. All keys but those above are then its parameters."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not all(split_import_path(name)):
            raise ValueError("give your own class as `module:Class`")
        return name

    @model_validator(mode="after")
    def _check_no_unknown_keys(self) -> Self:
        """Without a class that could take it, a further key is a typing error."""
        if self.parameters and not self.name:
            errors: list[Any] = [
                {"type": "extra_forbidden", "loc": (key,), "input": value}
                for key, value in self.parameters.items()
            ]
            raise ValidationError.from_exception_data(type(self).__name__, errors)
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters of the class that `name` gives."""
        return self.model_extra or {}

    @property
    def description(self) -> str:
        """The active steps in words, for a claim. Strengths are named unless they are defaults."""
        steps = []
        if self.crop:
            steps.append(f"crops of at least {100 * self.min_crop_area:g}% of the area")
        if self.flip_probability:
            steps.append(self._describe_step("flips", "flip_probability"))
        if self.jitter_probability and any(getattr(self, key) for key in _JITTER):
            steps.append(self._describe_step("colour jitter", "jitter_probability", *_JITTER))
        if self.grayscale_probability:
            steps.append(self._describe_step("colour removal", "grayscale_probability"))
        if self.rotation:
            steps.append(f"rotations of up to {self.rotation:g} degrees")
        if self.blur_probability:
            steps.append(self._describe_step("blur", "blur_probability"))
        if self.name:
            details = [f"{key} = {value}" for key, value in sorted(self.parameters.items())]
            steps.append(_with_details(self.name, details))
        *first, last = steps or ["no augmentation"]
        return f"{', '.join(first)} and {last}" if first else last

    def _describe_step(self, title: str, *keys: str) -> str:
        changed = self.model_dump(include=set(keys), exclude_defaults=True)
        details = [f"{key.rpartition('_')[2]} {value:g}" for key, value in changed.items()]
        return _with_details(title, details)


def _with_details(title: str, details: list[str]) -> str:
    return f"{title} ({', '.join(details)})" if details else title


class Augmentation(Settings):
    """A step of augmentation that a user defines. It runs after the built-in steps.

    Subclass this with an annotated field for each parameter, and name the class in `augment.name`:

        class Dim(pacssl.Augmentation):
            most: float = 0.5

            def apply(self, views, random):
                return views * (1 - self.most * random(1, 1, 1))
    """

    @abstractmethod
    def apply(self, views: Tensor, random: Random) -> Tensor:
        """Return changed views of the same shape. They are floats in [0, 1], as (N, C, H, W).

        They may be changed in place. A certificate needs independent views, so view i may depend
        only on `views[i]`, and on row i of what `random` returns.
        """


def build_custom_step(settings: AugmentSettings) -> Augmentation | None:
    """Import the class that `settings` names, if any, and build it from its parameters."""
    if settings.name is None:
        return None
    step_class = import_subclass(settings.name, Augmentation)  # type: ignore[type-abstract]
    built_in = tuple(AugmentSettings.model_fields)
    if clashes := [key for key in built_in if key in step_class.model_fields]:
        raise InputError(
            f"augment.{clashes[0]} is a built-in key, so {settings.name} would never get it. "
            "Rename that parameter."
        )
    return validate_as(step_class, settings.parameters, "augment.", also=built_in)
