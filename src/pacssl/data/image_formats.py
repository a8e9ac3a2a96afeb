"""Opening an image file of any supported format, DICOM included, as a Pillow image."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from pacssl.data.safeguards import MAX_PIXELS, TooLarge, check_pixels
from pacssl.utils.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset as DicomTags

ImageFile = str | os.PathLike[str] | bytes | Image.Image
"""The path of an image file, its content, or the image that Pillow has opened."""

# The formats are listed because Pillow would otherwise open EPS too, by running Ghostscript on it.
COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
OTHER_FORMATS = ("TIFF", "WEBP", "JPEG2000", "AVIF", "HEIF")

DICOM_COLUMNS = (
    "PatientID",
    "PatientName",
    "StudyInstanceUID",
    "AccessionNumber",
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
)
"""The DICOM tags that may name groups of images."""

# `check_pixels` enforces our own limit, and our errors say what is wrong with a TIFF.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger(TiffImagePlugin.__name__).addHandler(logging.NullHandler())


@contextmanager
def open_image(file: ImageFile) -> Iterator[Image.Image]:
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
        return Image.open(stream, formats=COMMON_FORMATS)
    _register_other_formats()
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=OTHER_FORMATS)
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
            possible = pixels.apply_modality_lut(_storable_values(tags), tags).astype(float)
            values = possible.min() + possible.max() - values
        if padding.any():  # the padding must not widen the range of the pixels
            values[padding] = 0 if padding.all() else values[~padding].min()
    image = Image.fromarray(values.astype(np.uint8 if values.ndim == 3 else np.float32))
    image.info["columns"] = {title: str(tags.get(title) or "").strip() for title in DICOM_COLUMNS}
    image.info["padding"] = padding
    return image


def _storable_values(tags: "DicomTags") -> np.ndarray:
    """Return the values that a slice's bits can hold, or 65,536 evenly spaced ones of them."""
    count = 2 ** tags.get("BitsStored", 1)
    least = -count // 2 if tags.get("PixelRepresentation") else 0
    return np.linspace(least, least + count - 1, min(count, 2**16)).astype(np.int64)


def _dicom_padding(stored: np.ndarray, tags: "DicomTags") -> np.ndarray:
    """Return a mask of the pixels outside the scanned field (DICOM PS3.3 C.7.5.1.1.2)."""
    stated = [tags.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    ends = [end for end in stated if isinstance(end, int)]
    if not ends:
        return np.zeros(stored.shape, bool)
    if tags.get("PixelRepresentation"):  # some scanners write −2000 as 63536
        ends = np.array(ends).astype(np.int16).tolist()
    return (min(ends) <= stored) & (stored <= max(ends))
