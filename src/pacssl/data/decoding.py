"""Decoding: how one image, however it was saved, becomes the uint8 pixels that an encoder sees."""

import io
import os
from functools import lru_cache
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from pacssl.data.image_formats import ImageFile, open_image
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings

Shape = tuple[int, int, int]
"""Height, width and channels."""
Picture = ImageFile | np.ndarray
"""An image that is not decoded yet: a path, the bytes of a file, a Pillow image or an array."""
Levels = tuple[int | float, int | float]
"""The pixel values that stand for black and for white."""

GRAY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
SIXTEEN_BITS = (0, 2**16 - 1)


class Decoding(Settings):
    """The rules by which images become pixels.

    A run stores them, so that new images are read exactly as its own were. Older records lack the
    newer fields, so a default must never change.
    """

    shape: Shape
    levels: Levels | None = None
    """Black and white in 16-bit images. Unset: 0 and 65,535."""
    float_levels: Levels | None = None
    """Black and white in float and DICOM images. Unset: 0 and 1, or 0 and 255 if one exceeds 1."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    fit: Literal["crop", "whole"] = "crop"
    """Keep the largest central part with the proportions of `shape`, or squash the whole image."""
    resize_first: bool = False
    """Resize and then crop whole pixels, as the image processors of published models do."""
    colour_managed: bool = False
    """Apply colour profiles, and heed a 16-bit or float TIFF that says that zero is white."""

    def pixels(self, picture: Picture) -> np.ndarray:
        """Decode a picture to a uint8 array of `shape`, or raise an InputError that names it."""
        try:
            if isinstance(picture, np.ndarray):
                picture = self._to_uint8(channels_last(picture))
                if picture.shape == self.shape:
                    return np.ascontiguousarray(picture)
            return self.fit_to_shape(self.full_image(picture))
        except InputError as error:
            name = picture if isinstance(picture, str | os.PathLike) else "the image"
            raise InputError(f"Cannot read {name}: {error}.") from error

    def full_image(self, picture: Picture) -> Image.Image:
        """Decode a picture at its own size, as a viewer shows it: upright, opaque, gray or RGB.

        An InputError gives only the reason, and leaves it to the caller to name the image.
        """
        if not isinstance(picture, str | os.PathLike | bytes | Image.Image):
            array = self._to_uint8(channels_last(np.asarray(picture)))
            picture = Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
        with open_image(picture) as image:
            if is_deep(image):
                if self.colour_managed:
                    values = deep_values(image)
                else:
                    values = np.asarray(turn_upright(image))
                values = self._to_uint8(values, sixteen_bit=image.mode != "F")
                return Image.fromarray(np.where(image.info.get("padding", False), 0, values))
            opaque = _remove_transparency(turn_upright(image))
            if self.colour_managed and (profile := image.info.get("icc_profile")):
                opaque = _convert_to_srgb(opaque, profile)
            return opaque.convert("RGB") if opaque.mode == "CMYK" else opaque

    def fit_to_shape(self, image: Image.Image) -> np.ndarray:
        """Resize a result of `full_image`, and return its pixels as a uint8 array of `shape`."""
        height, width, channels = self.shape
        if channels == 1 and image.mode != "L":
            image = image.convert("L")
        if image.size != (width, height):
            image = self._resize(image, width, height)
        if channels == 3 and image.mode != "RGB":
            image = image.convert("RGB")
        return np.array(image).reshape(self.shape)

    def recipe(self) -> str:
        """Describe these steps in words, for someone who repeats them with Pillow alone."""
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

    def _resize(self, image: Image.Image, width: int, height: int) -> Image.Image:
        resample = Image.Resampling[self.interpolation.upper()]
        if self.fit == "whole":
            return image.resize((width, height), resample)
        if not self.resize_first:
            return ImageOps.fit(image, (width, height), resample)
        # Find the crop in the resized image, and compute only that part of it.
        resized_width = max(width, height * image.width // image.height)
        resized_height = max(height, width * image.height // image.width)
        left, top = (resized_width - width) // 2, (resized_height - height) // 2
        scale_x, scale_y = image.width / resized_width, image.height / resized_height
        box = (left * scale_x, top * scale_y, (left + width) * scale_x, (top + height) * scale_y)
        return image.resize((width, height), resample, box)

    def _to_uint8(self, array: np.ndarray, sixteen_bit: bool = False) -> np.ndarray:
        levels, white = None, None
        if sixteen_bit or is_sixteen_bit(array.dtype):
            levels, white = self.levels, SIXTEEN_BITS[1]
        elif array.dtype.kind == "f":
            levels = self.float_levels
        if not levels:
            return _scale_to_uint8(array, white)
        return _scale_to_uint8(array.astype(float).clip(*levels) - levels[0], levels[1] - levels[0])


def turn_upright(image: Image.Image) -> Image.Image:
    """Rotate and mirror an image as its EXIF orientation says."""
    image.load()  # loading turns a TIFF, and finds the EXIF of a PNG
    if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return image
    return ImageOps.exif_transpose(image)


def is_deep(image: Image.Image) -> bool:
    """Tell whether an image has more than 8 bits, which Pillow would clip rather than scale."""
    return image.mode[0] in "IF"


def deep_values(image: Image.Image) -> np.ndarray:
    """Return the values of an image of more than 8 bits, upright and with bright values high.

    Pillow itself inverts a TIFF that is marked WhiteIsZero only if it has at most 8 bits.
    """
    tags = getattr(image, "tag_v2", {})
    values = np.asarray(turn_upright(image))
    if tags.get(ExifTags.Base.PhotometricInterpretation) != 0:
        return values
    return (1 if image.mode == "F" else SIXTEEN_BITS[1]) - values


def channels_last(array: np.ndarray) -> np.ndarray:
    """Return an array of one image as height × width × channels, whichever layout it has."""
    if array.ndim == 2 and array.size:
        return array[..., None]
    if array.ndim == 3 and array.size:
        if array.shape[2] <= 4:
            return array
        if array.shape[0] <= 4:
            return array.transpose(1, 2, 0)
    raise InputError(f"shape {array.shape} is not height × width with 1 to 4 channels")


def is_sixteen_bit(dtype: np.dtype) -> bool:
    """Tell whether a type is uint16, in either byte order."""
    return dtype.kind == "u" and dtype.itemsize == 2


def _scale_to_uint8(array: np.ndarray, white: float | None) -> np.ndarray:
    """Scale the values from 0..`white` to 0..255. An unknown `white` is guessed: 1 or 255."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "fbiu":
        raise InputError(f"pixels of type {array.dtype} are not numbers")
    white = white or (1 if array.dtype.kind in "fb" and array.max() <= 1.001 else 255)
    scaled = array.astype(np.float32) * (255 / white)
    if not (scaled.min() > -0.5 and scaled.max() < 255.5):  # written so that NaN fails too
        raise InputError(
            f"pixels run from {array.min():g} to {array.max():g}; "
            "save them unnormalised and without NaN, from 0 to 1 or from 0 to 255"
        )
    return np.rint(scaled).astype(np.uint8)


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Put white behind an image, and convert it to the mode L, CMYK or RGB."""
    mode = "L" if image.mode in GRAY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _convert_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an L, RGB or CMYK image from its colour profile to sRGB. A gray one stays gray."""
    transform = _srgb_transform(profile, image.mode)
    if not transform:
        return image
    converted = transform.apply(image)
    return converted.convert("L") if image.mode == "L" else converted


@lru_cache(maxsize=64)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for a profile that changes nothing, is damaged, or is meant for another mode."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:  # viewers skip such a profile too
        return None
    # Most profiles are sRGB under some other name, and converting takes as long as decoding.
    # So try the transform on a chart of 4,096 colours first.
    colours = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
