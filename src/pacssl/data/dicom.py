"""A DICOM slice as a Pillow image."""

from typing import IO

import numpy as np
from PIL import Image

from pacssl.data.ceilings import check_pixels
from pacssl.errors import InputError

COLUMNS = ("PatientID", "StudyInstanceUID")
"""The tags that may name groups."""


def starts(stream: IO[bytes]) -> bool:
    """Whether it is DICOM, by its content: scanners often give their files no suffix."""
    magic = stream.read(132)[128:]
    stream.seek(0)
    return magic == b"DICM"


def as_image(stream: IO[bytes]) -> Image.Image:
    """Gray slices are floats in the modality's units, such as Hounsfield's, and bright is high."""
    try:
        from pydicom import dcmread, pixels
    except ImportError:
        raise InputError("DICOM needs pydicom: pip install 'pacssl[dicom]'") from None

    tags = dcmread(stream)
    if "Rows" not in tags:
        raise InputError("a DICOM file without an image")
    if (frames := int(tags.get("NumberOfFrames") or 1)) > 1:
        raise InputError(f"a DICOM volume or film of {frames} frames; save one slice a file")
    check_pixels(tags.Rows, tags.Columns)
    values, photometric = tags.pixel_array, tags.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, tags)[..., :3]
        values = values >> (8 * values.itemsize - 8)
    elif values.ndim == 3:
        values = values >> (tags.BitsStored - 8)
    else:
        if photometric == "MONOCHROME1":  # mirrored within the values that its bits can hold
            ends = -1 if tags.PixelRepresentation else 2**tags.BitsStored - 1
            values = ends - values.astype(np.int64)
        values = pixels.apply_modality_lut(values, tags)
    image = Image.fromarray(values.astype(np.uint8 if values.ndim == 3 else np.float32))
    image.info["columns"] = {title: str(tags.get(title) or "").strip() for title in COLUMNS}
    return image
