"""One image, however it was saved, as the uint8 pixels that an encoder sees."""

import os
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pacssl.data.colour import in_srgb
from pacssl.data.opening import Encoded, opened
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings

Shape = tuple[int, int, int]
"""Height, width, channels."""
Picture = Encoded | np.ndarray
Levels = tuple[int | float, int | float]
"""The values of black and of white."""

GRAY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
SIXTEEN_BITS = (0, 2**16 - 1)


class Decoding(Settings):
    """How images become pixels. A run stores it, so that new images are read as its own were.

    A stored record may lack a field, so a default must never change.
    """

    shape: Shape
    levels: Levels | None = None
    """Of 16-bit images. Unset: 0 and 65,535."""
    float_levels: Levels | None = None
    """Of floats and DICOM slices. Unset: 0 and 1, or 0 and 255 for an image that exceeds 1."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    fit: Literal["crop", "whole"] = "crop"
    """The largest central part that has the proportions of `shape`, or all of it, squashed."""
    resize_first: bool = False
    """Crop whole pixels from the resized image, as the processors of published models do."""
    colour_managed: bool = False
    """Whether colour profiles apply, and a deep TIFF's statement that zero is white."""

    def pixels(self, picture: Picture) -> np.ndarray:
        """A file, its bytes, a Pillow image or an array, as uint8 of `shape`."""
        try:
            if isinstance(picture, np.ndarray):
                picture = self._eight_bit(channels_last(picture))
                if picture.shape == self.shape:
                    return np.ascontiguousarray(picture)
            return self.framed(self.whole(picture))
        except InputError as error:
            name = picture if isinstance(picture, str | os.PathLike) else "the image"
            raise InputError(f"Cannot read {name}: {error}.") from error

    def whole(self, picture: Picture) -> Image.Image:
        """What a viewer shows: upright, opaque, L or RGB. An error gives only the reason."""
        if not isinstance(picture, str | os.PathLike | bytes | Image.Image):
            array = self._eight_bit(channels_last(np.asarray(picture)))
            picture = Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
        with opened(picture) as image:
            if is_deep(image):
                values = deep_values(image) if self.colour_managed else np.asarray(upright(image))
                values = self._eight_bit(values, sixteen=image.mode != "F")
                return Image.fromarray(np.where(image.info.get("padding", False), 0, values))
            plain = _opaque(upright(image))
            if self.colour_managed and (profile := image.info.get("icc_profile")):
                plain = in_srgb(plain, profile)
            return plain.convert("RGB") if plain.mode == "CMYK" else plain

    def framed(self, whole: Image.Image) -> np.ndarray:
        height, width, channels = self.shape
        image = whole.convert("L") if channels == 1 and whole.mode != "L" else whole
        if image.size != (width, height):
            image = self._resized(image, width, height)
        if channels == 3 and image.mode != "RGB":
            image = image.convert("RGB")
        return np.array(image).reshape(self.shape)

    def recipe(self) -> str:
        """The same steps in words, for a program that has only Pillow."""
        height, width, channels = self.shape
        size, resample = (width, height), f"Image.Resampling.{self.interpolation.upper()}"
        steps = ["Turn the image upright (ImageOps.exif_transpose)."]
        for kind, levels in {"16-bit": self.levels, "float and DICOM": self.float_levels}.items():
            if levels:
                steps.append(f"Scale {kind} values from {levels[0]}..{levels[1]} to 0..255; clip.")
        steps.append("Put white behind what is transparent.")
        if self.colour_managed:
            steps.append("Convert it from its colour profile, if any, to sRGB (ImageCms).")
        steps.append(f"Convert it to mode {'L' if channels == 1 else 'RGB'}.")
        if self.fit == "whole":
            steps.append(f"Resize all of it: image.resize({size}, {resample}).")
        elif self.resize_first:
            steps.append(
                f"Resize it with {resample} so that it just covers {size}, rounding the longer "
                "side down, and crop the centre, rounding the offset down."
            )
        else:
            steps.append(f"Crop and resize its centre: ImageOps.fit(image, {size}, {resample}).")
        return " ".join(steps)

    def _resized(self, image: Image.Image, width: int, height: int) -> Image.Image:
        resample = Image.Resampling[self.interpolation.upper()]
        if self.fit == "whole":
            return image.resize((width, height), resample)
        if not self.resize_first:
            return ImageOps.fit(image, (width, height), resample)
        across = max(width, height * image.width // image.height)
        down = max(height, width * image.height // image.width)
        left, top = (across - width) // 2, (down - height) // 2
        x, y = image.width / across, image.height / down
        box = (left * x, top * y, (left + width) * x, (top + height) * y)
        return image.resize((width, height), resample, box)  # which computes only that part

    def _eight_bit(self, array: np.ndarray, sixteen: bool = False) -> np.ndarray:
        if sixteen or is_sixteen_bit(array.dtype):
            levels, white = self.levels, SIXTEEN_BITS[1]
        else:
            levels, white = self.float_levels if array.dtype.kind == "f" else None, None
        if not levels:
            return eight_bit(array, white)
        return eight_bit(array.astype(float).clip(*levels) - levels[0], levels[1] - levels[0])


def upright(image: Image.Image) -> Image.Image:
    image.load()  # which turns a TIFF, and finds a PNG's EXIF
    if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return image
    return ImageOps.exif_transpose(image)


def is_deep(image: Image.Image) -> bool:
    """Pillow's own conversion would clip its values instead of scaling them."""
    return image.mode[0] in "IF"


def deep_values(image: Image.Image) -> np.ndarray:
    """Bright is high. Pillow heeds a TIFF's WhiteIsZero only up to 8 bits."""
    tags = getattr(image, "tag_v2", {})
    values = np.asarray(upright(image))
    if tags.get(ExifTags.Base.PhotometricInterpretation) != 0:
        return values
    return (1 if image.mode == "F" else SIXTEEN_BITS[1]) - values


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in GRAY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2 and array.size:
        return array[..., None]
    if array.ndim == 3 and array.size:
        if array.shape[2] <= 4:
            return array
        if array.shape[0] <= 4:
            return array.transpose(1, 2, 0)
    raise InputError(f"shape {array.shape} is not height × width with 1 to 4 channels")


def is_sixteen_bit(dtype: np.dtype) -> bool:
    return dtype.kind == "u" and dtype.itemsize == 2


def eight_bit(array: np.ndarray, white: float | None = None) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "fbiu":
        raise InputError(f"pixels of type {array.dtype} are not numbers")
    white = white or (1 if array.dtype.kind in "fb" and array.max() <= 1.001 else 255)
    scaled = array.astype(np.float32) * (255 / white)
    if not (scaled.min() > -0.5 and scaled.max() < 255.5):  # written so that NaN fails too
        raise InputError(
            f"pixels run from {array.min():g} to {array.max():g}; "
            "save them unnormalised and without gaps, from 0 to 1 or from 0 to 255"
        )
    return np.rint(scaled).astype(np.uint8)
