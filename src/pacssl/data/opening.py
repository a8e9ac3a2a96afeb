"""Open an image file of any format as a Pillow image, or say briefly why it is none."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from pacssl.data import dicom
from pacssl.data.ceilings import MAX_PIXELS, TooLarge, check_pixels
from pacssl.utils.errors import InputError

Encoded = str | os.PathLike[str] | bytes | Image.Image

# Left to itself Pillow also opens EPS, by running Ghostscript on it.
COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
OTHER_FORMATS = ("TIFF", "WEBP", "JPEG2000", "AVIF", "HEIF")

# `check_pixels` does this warning's job.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger(TiffImagePlugin.__name__).addHandler(logging.NullHandler())  # errors say it


@contextmanager
def opened(picture: Encoded) -> Iterator[Image.Image]:
    """Open lazily, and turn whatever a decoder raises into a short reason."""
    try:
        if isinstance(picture, Image.Image):
            yield picture
            return
        with _stream(picture) as stream:
            image = _identified(stream)
            check_pixels(image.height, image.width)
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLarge(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # damaged files raise anything from SyntaxError to struct.error
        raise InputError(getattr(error, "strerror", None) or str(error)) from error


def _stream(picture: str | os.PathLike[str] | bytes) -> IO[bytes]:
    if isinstance(picture, bytes):
        return io.BytesIO(picture)
    file = picture if isinstance(picture, Path) else Path(picture)
    if not file.is_file() and file.exists():
        raise InputError("not a regular file")  # reading a pipe would wait for ever
    return file.open("rb")


def _identified(stream: IO[bytes]) -> Image.Image:
    if dicom.starts(stream):  # first, since its preamble may be a TIFF's header
        return dicom.as_image(stream)
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=COMMON_FORMATS)
    _load_other_formats()
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=OTHER_FORMATS)
    raise InputError(_why_unknown(stream))


@cache
def _load_other_formats() -> None:
    from pi_heif import register_heif_opener

    Image.init()
    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _why_unknown(stream: IO[bytes]) -> str:
    with suppress(Exception):
        stream.seek(0)
        header = stream.read(16)
        is_big = b"+" in header[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big else header[:8])
        stream.seek(tags.next)
        tags.load(stream)
        if (bands := tags[TiffImagePlugin.SAMPLESPERPIXEL]) > 1:
            return f"a TIFF with {bands} bands; save one of them, or three as 8-bit RGB"
    return "not an image in a known format, such as JPEG or PNG"
