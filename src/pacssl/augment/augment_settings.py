"""How views of an image are drawn. The defaults are SimCLR's for small images."""

from typing import Any, Self

from pydantic import ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from pacssl.utils.plugins import split_import_path
from pacssl.utils.schema import Settings

_JITTER = ("brightness", "contrast", "saturation", "hue")


class AugmentSettings(Settings):
    """Stored records are validated with this too, so it never imports the class that it names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    crop: bool = True
    """Cut out a random box and stretch it to the image's size."""
    min_crop_area: float = Field(default=0.08, gt=0, le=1)
    """The smallest share of the image that a crop keeps."""
    flip_probability: float = Field(default=0.5, ge=0, le=1)
    """The chance that left and right are swapped."""
    jitter_probability: float = Field(default=0.8, ge=0, le=1)
    """The chance that brightness, contrast, saturation and hue are changed, in a random order."""
    brightness: float = Field(default=0.4, ge=0, le=100)
    """Brightness is multiplied by a factor within this distance of 1."""
    contrast: float = Field(default=0.4, ge=0, le=100)
    """Contrast is multiplied by a factor within this distance of 1."""
    saturation: float = Field(default=0.4, ge=0, le=100)
    """Saturation is multiplied by a factor within this distance of 1."""
    hue: float = Field(default=0.1, ge=0, le=0.5)
    """Hue turns by at most this share of the colour circle, either way."""
    grayscale_probability: float = Field(default=0.2, ge=0, le=1)
    """The chance that colour is removed."""
    rotation: float = Field(default=0, ge=0, le=180)
    """The view turns about its centre by at most this many degrees, either way."""
    blur_probability: float = Field(default=0, ge=0, le=1)
    """The chance of a Gaussian blur."""
    name: str | None = None
    """Your own last step, as `module:Class`. All keys but those above are then its parameters."""

    @field_validator("name")
    @classmethod
    def _is_a_class(cls, name: str | None) -> str | None:
        if name is not None and not all(split_import_path(name)):
            raise ValueError("give your own class as `module:Class`")
        return name

    @model_validator(mode="after")
    def _parameters_need_a_class(self) -> Self:
        if self.parameters and not self.name:
            faults: list[Any] = [
                {"type": "extra_forbidden", "loc": (key,), "input": value}
                for key, value in self.parameters.items()
            ]
            raise ValidationError.from_exception_data(type(self).__name__, faults)
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        """Those of the class that `name` gives."""
        return self.model_extra or {}

    @property
    def description(self) -> str:
        """The active steps, for a claim's sentence. Strengths at their defaults go unsaid."""
        jitters = self.jitter_probability and any(getattr(self, key) for key in _JITTER)
        steps = [
            self.crop and f"crops of at least {100 * self.min_crop_area:g}% of the area",
            self.flip_probability and self._step("flips", "flip_probability"),
            jitters and self._step("colour jitter", "jitter_probability", *_JITTER),
            self.grayscale_probability and self._step("colour removal", "grayscale_probability"),
            self.rotation and f"rotations of up to {self.rotation:g} degrees",
            self.blur_probability and self._step("blur", "blur_probability"),
            self.name
            and _with(self.name, [f"{k} = {v}" for k, v in sorted(self.parameters.items())]),
        ]
        *first, last = [step for step in steps if isinstance(step, str)] or ["no augmentation"]
        return f"{', '.join(first)} and {last}" if first else last

    def _step(self, title: str, *keys: str) -> str:
        changed = self.model_dump(include=set(keys), exclude_defaults=True)
        return _with(title, [f"{k.rpartition('_')[2]} {value:g}" for k, value in changed.items()])


def _with(title: str, details: list[str]) -> str:
    return f"{title} ({', '.join(details)})" if details else title
