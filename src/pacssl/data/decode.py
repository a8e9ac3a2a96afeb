"""One image, however it was saved, as the uint8 pixels that an encoder sees."""

import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from pacssl.data.ceilings import MAX_PIXELS, TooLarge, check_pixels
from pacssl.errors import InputError

Shape = tuple[int, int, int]
"""Height, width, channels."""
Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Levels = tuple[int, int]
"""The 16-bit values of black and of white."""

# Left to itself Pillow also opens EPS, by running Ghostscript on it.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
GRAY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
SAMPLES_PER_PIXEL = TiffImagePlugin.SAMPLESPERPIXEL

# `check_pixels` does this warning's job.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger(TiffImagePlugin.__name__).addHandler(logging.NullHandler())  # errors say it


def as_pixels(
    image: Picture,
    shape: Sequence[int],
    levels: Sequence[int] | None = None,
    interpolation: str = "bilinear",
) -> np.ndarray:
    """A file, PIL image or array as uint8 of `shape`: upright, opaque, centre-cropped, resized."""
    try:
        return convert(levelled(image, levels), shape, interpolation)
    except InputError as error:
        name = image if isinstance(image, str | os.PathLike) else "the image"
        raise InputError(f"Cannot read {name}: {error}.") from error


def convert(picture: Picture, shape: Sequence[int], interpolation: str = "bilinear") -> np.ndarray:
    """As `as_pixels`, but an error gives only the reason, for the caller to name the image."""
    height, width, channels = shape
    if not isinstance(picture, str | os.PathLike | bytes | Image.Image):
        array = eight_bit(channels_last(np.asarray(picture)))
        if array.shape == (height, width, channels):
            return np.ascontiguousarray(array)
        picture = Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
    with opened(picture) as image:
        plain = flattened(image).convert("L" if channels == 1 else "RGB")
        if plain.size != (width, height):
            plain = ImageOps.fit(plain, (width, height), Image.Resampling[interpolation.upper()])
        return np.array(plain).reshape(height, width, channels)


@contextmanager
def opened(picture: str | os.PathLike[str] | bytes | Image.Image) -> Iterator[Image.Image]:
    """Open lazily, and turn whatever a decoder raises into a short reason."""
    try:
        if isinstance(picture, Image.Image):
            yield picture
            return
        Image.init()
        file = io.BytesIO(picture) if isinstance(picture, bytes) else Path(picture)
        if isinstance(file, Path) and not file.is_file() and file.exists():
            raise InputError("not a regular file")  # reading a pipe would wait for ever
        with Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
            check_pixels(image.height, image.width)
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLarge(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(_why_unknown(file)) from error
    except Exception as error:  # damaged files raise anything from SyntaxError to struct.error
        raise InputError(getattr(error, "strerror", None) or str(error)) from error


def _why_unknown(file: Path | io.BytesIO) -> str:
    with suppress(Exception), file.open("rb") if isinstance(file, Path) else file as stream:
        stream.seek(0)
        header = stream.read(16)
        is_big = b"+" in header[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big else header[:8])
        stream.seek(tags.next)
        tags.load(stream)
        if (bands := tags[SAMPLES_PER_PIXEL]) > 1:
            return f"a TIFF with {bands} bands; save one of them, or three as 8-bit RGB"
    return "not an image in a known format, such as JPEG or PNG"


def flattened(image: Image.Image) -> Image.Image:
    """What a viewer shows: upright, 8 bits a channel, and white behind anything transparent."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling
        return Image.fromarray(eight_bit(np.asarray(image), white=65535))
    if image.mode == "F":
        return Image.fromarray(eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2 and array.size:
        return array[..., None]
    if array.ndim == 3 and array.size:
        if array.shape[2] <= 4:
            return array
        if array.shape[0] <= 4:
            return array.transpose(1, 2, 0)
    raise InputError(f"shape {array.shape} is not height × width with 1 to 4 channels")


def is_deep(dtype: np.dtype) -> bool:
    return dtype.kind == "u" and dtype.itemsize == 2


def levelled(picture: Picture, levels: Sequence[int] | None) -> Picture:
    """A 16-bit picture in 8 bits, given the values of black and white. Others stay as they are."""
    if levels is None:
        return picture
    black, white = levels

    def scaled(array: np.ndarray) -> np.ndarray:
        return eight_bit(array.astype(np.int64).clip(black, white) - black, white - black)

    if not isinstance(picture, str | os.PathLike | bytes | Image.Image):
        return scaled(array) if is_deep((array := np.asarray(picture)).dtype) else picture
    with suppress(InputError), opened(picture) as image:  # `convert` will say what is wrong
        if image.mode.startswith("I"):
            return Image.fromarray(scaled(np.asarray(ImageOps.exif_transpose(image))))
    return picture


def white_level(dtype: np.dtype, largest: float) -> int:
    """The value that stands for white in an array of this type."""
    if is_deep(dtype):
        return 65535
    return 1 if dtype.kind in "fb" and largest <= 1.001 else 255


def eight_bit(array: np.ndarray, white: int | None = None) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "fbiu":
        raise InputError(f"pixels of type {array.dtype} are not numbers")
    scaled = array.astype(np.float32) * (255 / (white or white_level(array.dtype, array.max())))
    if not (scaled.min() > -0.5 and scaled.max() < 255.5):  # written so that NaN fails too
        raise InputError(
            f"pixels run from {array.min():g} to {array.max():g}; "
            "save them unnormalised, from 0 to 1 or from 0 to 255"
        )
    return np.rint(scaled).astype(np.uint8)
