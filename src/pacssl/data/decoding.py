"""Decoding: how one image, however it was saved, becomes the uint8 pixels that an encoder sees.

`open_image` opens a file of any supported format, DICOM included, and `Decoding` does the rest.
"""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError

from pacssl.data.safeguards import MAX_PIXELS, TooLarge, check_pixels
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Settings

if TYPE_CHECKING:
    from pydicom import Dataset as DicomTags

Shape = tuple[int, int, int]
"""Height, width and channels."""
Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
"""An image that is not decoded yet: a path, the bytes of a file, a Pillow image or an array."""
Levels = tuple[int | float, int | float]
"""The pixel values that stand for black and for white."""

GRAY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
SIXTEEN_BITS = (0, 2**16 - 1)

# The formats are listed because Pillow would otherwise open EPS too, by running Ghostscript on it.
_COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
_OTHER_FORMATS = ("TIFF", "WEBP", "JPEG2000", "AVIF", "HEIF")

DICOM_COLUMNS = (
    "PatientID",
    "PatientName",
    "StudyInstanceUID",
    "AccessionNumber",
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
)
"""The DICOM tags that may name groups of images."""

# `check_pixels` enforces the limit on pixels, and an InputError says what is wrong with a TIFF.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger(TiffImagePlugin.__name__).addHandler(logging.NullHandler())


class Decoding(Settings):
    """The rules by which images become pixels.

    A run stores them, so that new images are read exactly as the run's were. Older records lack
    the newer fields, so a default must never change.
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
            profile = self.colour_managed and image.info.get("icc_profile")
            if profile and (transform := _srgb_transform(profile, opaque.mode)):
                converted = transform.apply(opaque)
                return converted.convert("L") if opaque.mode == "L" else converted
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
        """Scale the values from black..white to 0..255."""
        levels = self.float_levels if array.dtype.kind == "f" else None
        white: float | None = None
        if sixteen_bit or is_sixteen_bit(array.dtype):
            levels, white = self.levels, SIXTEEN_BITS[1]
        if levels:
            array, white = array.astype(float).clip(*levels) - levels[0], levels[1] - levels[0]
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


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Put white behind an image, and convert it to the mode L, CMYK or RGB."""
    mode = "L" if image.mode in GRAY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=64)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for a profile that changes nothing, is damaged, or is meant for another mode."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:  # viewers skip such a profile too
        return None
    # Most profiles are sRGB under some other name, and converting takes as long as decoding.
    # So test the transform on a chart of 4,096 colours first.
    colours = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


@contextmanager
def open_image(file: str | os.PathLike[str] | bytes | Image.Image) -> Iterator[Image.Image]:
    """Open an image, and leave its pixels to be read when they are needed.

    Whatever a decoder raises inside the `with` block becomes an InputError with a short reason.
    """
    try:
        if isinstance(file, Image.Image):
            yield file
            return
        with _open_stream(file) as stream:
            image = _open_any_format(stream)
            check_pixels(image.height, image.width)
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLarge(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # damaged files raise anything from SyntaxError to struct.error
        raise InputError(getattr(error, "strerror", None) or str(error)) from error


def is_dicom(stream: IO[bytes]) -> bool:
    """Tell by its content whether a file is DICOM, since scanners often write no suffix."""
    magic = stream.read(132)[128:]
    stream.seek(0)
    return magic == b"DICM"


def _open_stream(file: str | os.PathLike[str] | bytes) -> IO[bytes]:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    path = file if isinstance(file, Path) else Path(file)
    if not path.is_file() and path.exists():
        raise InputError("not a regular file")  # reading a pipe would wait for ever
    return path.open("rb")


def _open_any_format(stream: IO[bytes]) -> Image.Image:
    if is_dicom(stream):  # first, since a DICOM file may begin with the header of a TIFF
        return _read_dicom(stream)
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=_COMMON_FORMATS)
    _register_other_formats()
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=_OTHER_FORMATS)
    raise InputError(_explain_unknown_format(stream))


@cache
def _register_other_formats() -> None:
    from pi_heif import register_heif_opener

    Image.init()
    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _explain_unknown_format(stream: IO[bytes]) -> str:
    """Say why Pillow cannot open a file. A TIFF of many bands is the one case that we recognise."""
    with suppress(Exception):
        stream.seek(0)
        header = stream.read(16)
        is_big_tiff = b"+" in header[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big_tiff else header[:8])
        stream.seek(tags.next)
        tags.load(stream)
        if (bands := tags[TiffImagePlugin.SAMPLESPERPIXEL]) > 1:
            return f"a TIFF with {bands} bands; save one of them, or three as 8-bit RGB"
    return "not an image in a known format, such as JPEG or PNG"


def _read_dicom(stream: IO[bytes]) -> Image.Image:
    """Read one slice. Gray ones become floats in the modality's units, with bright values high.

    The image's `info` holds the tags of `DICOM_COLUMNS` as `columns`, and a mask as `padding`.
    """
    try:
        from pydicom import dcmread, pixels
    except ImportError:
        raise InputError("DICOM needs pydicom: pip install 'pacssl[dicom]'") from None

    tags = dcmread(stream)
    if "Rows" not in tags:
        raise InputError("a DICOM file without an image")
    if (frames := int(tags.get("NumberOfFrames") or 1)) > 1:
        raise InputError(f"a DICOM volume or film of {frames} frames; save each slice as a file")
    check_pixels(tags.Rows, tags.Columns)
    values, photometric = tags.pixel_array, tags.PhotometricInterpretation
    padding = _dicom_padding(values, tags)
    if photometric == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, tags)[..., :3]
        values = values >> (8 * values.itemsize - 8)
    elif values.ndim == 3:
        values = values >> (tags.BitsStored - 8)
    else:
        values = pixels.apply_modality_lut(values, tags).astype(float)
        if photometric == "MONOCHROME1":  # inverted after the LUT (DICOM PS3.3 C.7.6.3.1.2)
            count = 2 ** tags.get("BitsStored", 1)
            least = -count // 2 if tags.get("PixelRepresentation") else 0
            storable = np.linspace(least, least + count - 1, min(count, 2**16)).astype(np.int64)
            possible = pixels.apply_modality_lut(storable, tags).astype(float)
            values = possible.min() + possible.max() - values
        if padding.any():  # the padding must not widen the range of the pixels
            values[padding] = 0 if padding.all() else values[~padding].min()
    image = Image.fromarray(values.astype(np.uint8 if values.ndim == 3 else np.float32))
    image.info["columns"] = {title: str(tags.get(title) or "").strip() for title in DICOM_COLUMNS}
    image.info["padding"] = padding
    return image


def _dicom_padding(stored: np.ndarray, tags: "DicomTags") -> np.ndarray:
    """Return a mask of the pixels outside the scanned field (DICOM PS3.3 C.7.5.1.1.2)."""
    stated = [tags.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    ends = [end for end in stated if isinstance(end, int)]
    if not ends:
        return np.zeros(stored.shape, bool)
    if tags.get("PixelRepresentation"):  # some scanners write −2000 as 63536
        ends = np.array(ends).astype(np.int16).tolist()
    return (min(ends) <= stored) & (stored <= max(ends))
