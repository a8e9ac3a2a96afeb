"""A DICOM slice as a Pillow image."""

from typing import IO, TYPE_CHECKING

import numpy as np
from PIL import Image

from pacssl.data.ceilings import check_pixels
from pacssl.utils.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

COLUMNS = (
    *("PatientID", "PatientName", "StudyInstanceUID", "AccessionNumber"),
    *("SeriesInstanceUID", "FrameOfReferenceUID"),
)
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
    padding = _padding(values, tags)
    if photometric == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, tags)[..., :3]
        values = values >> (8 * values.itemsize - 8)
    elif values.ndim == 3:
        values = values >> (tags.BitsStored - 8)
    else:
        values = pixels.apply_modality_lut(values, tags).astype(float)
        if photometric == "MONOCHROME1":  # DICOM PS3.3 C.7.6.3.1.2: it applies after that LUT
            possible = pixels.apply_modality_lut(_storable(tags), tags).astype(float)
            values = possible.min() + possible.max() - values
        if padding.any():  # so that it has no say in the range of the pixels
            values[padding] = 0 if padding.all() else values[~padding].min()
    image = Image.fromarray(values.astype(np.uint8 if values.ndim == 3 else np.float32))
    image.info["columns"] = {title: str(tags.get(title) or "").strip() for title in COLUMNS}
    image.info["padding"] = padding
    return image


def _storable(tags: "Dataset") -> np.ndarray:
    """The values that the slice's bits can hold; of more than 16 bits, an even selection."""
    count = 2 ** tags.get("BitsStored", 1)
    least = -count // 2 if tags.get("PixelRepresentation") else 0
    return np.linspace(least, least + count - 1, min(count, 2**16)).astype(np.int64)


def _padding(stored: np.ndarray, tags: "Dataset") -> np.ndarray:
    """The pixels outside the scanned field (DICOM PS3.3 C.7.5.1.1.2)."""
    ends = [tags.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not (ends := [end for end in ends if isinstance(end, int)]):
        return np.zeros(stored.shape, bool)
    if tags.get("PixelRepresentation"):  # some scanners write −2000 as 63536
        ends = np.array(ends).astype(np.int16).tolist()
    return (min(ends) <= stored) & (stored <= max(ends))
