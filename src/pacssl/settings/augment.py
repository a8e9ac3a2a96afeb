"""How views of an image are drawn. The defaults are SimCLR's for small images."""

from pydantic import Field

from pacssl.schema import Settings


class AugmentSettings(Settings):
    crop: bool = True
    """Cut out a random box and stretch it to the image's size."""
    min_crop_area: float = Field(default=0.08, gt=0, le=1)
    """The smallest share of the image that a crop keeps."""
    flip_probability: float = Field(default=0.5, ge=0, le=1)
    """The chance that left and right are swapped."""
    jitter_probability: float = Field(default=0.8, ge=0, le=1)
    """The chance that brightness, contrast, saturation and hue are changed, in a random order."""
    brightness: float = Field(default=0.4, ge=0)
    """Brightness is multiplied by a factor within this distance of 1."""
    contrast: float = Field(default=0.4, ge=0)
    """Contrast is multiplied by a factor within this distance of 1."""
    saturation: float = Field(default=0.4, ge=0)
    """Saturation is multiplied by a factor within this distance of 1."""
    hue: float = Field(default=0.1, ge=0, le=0.5)
    """Hue turns by at most this share of the colour circle, either way."""
    grayscale_probability: float = Field(default=0.2, ge=0, le=1)
    """The chance that colour is removed."""
