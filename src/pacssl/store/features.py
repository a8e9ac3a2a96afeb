"""One frozen encoder's features, kept by image, so that no image is encoded twice."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pacssl.evaluation.probe_selection import refuse_infinite
from pacssl.utils.arrays import read_arrays, write_arrays
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.storage import file_lock

_BATCH, _IMAGES_A_FILE = 64, 1024  # a killed job loses at most one file's
_FILES = "features-*.safetensors"

Encode = Callable[[np.ndarray], np.ndarray]
"""From stored pixels to float32 features."""


def kept_features(folder: Path, images: np.ndarray, load: Callable[[], Encode]) -> np.ndarray:
    """A row for each image. The encoder is loaded only for pixels that `folder` has never met."""
    keys = [hashlib.sha256(np.ascontiguousarray(image).data).digest()[:16] for image in images]
    rows = {key: row for row, key in enumerate(keys)}
    found: dict[bytes, np.ndarray] = {}
    known = set(folder.glob(_FILES))  # each is whole, so reading takes no lock
    for file in sorted(known):
        found |= _read(file, rows)
    if len(found) == len(rows):
        return np.array([found[key] for key in keys], np.float32)
    # Loading claims a GPU. Every job takes its GPU first and this lock second, or two deadlock.
    encode = load()
    with file_lock(folder / "features.lock"):
        for file in sorted(set(folder.glob(_FILES)) - known):
            found |= _read(file, rows)
        missing = [key for key in rows if key not in found]
        with progress("features", len(rows), len(found), unit="images") as bar:
            for start in range(0, len(missing), _IMAGES_A_FILE):
                some, parts = missing[start : start + _IMAGES_A_FILE], []
                for first in range(0, len(some), _BATCH):
                    parts.append(encode(images[[rows[k] for k in some[first : first + _BATCH]]]))
                    refuse_infinite(parts[-1])
                    bar.update(len(parts[-1]))
                found |= _write(folder, some, np.concatenate(parts))
    return np.array([found[key] for key in keys], np.float32)


def _read(file: Path, wanted: dict[bytes, int]) -> dict[bytes, np.ndarray]:
    try:
        arrays, _ = read_arrays(file, "features")
    except InputError:  # a damaged file's images are encoded again
        return {}
    pairs = zip(map(bytes, arrays["images"]), arrays["features"], strict=True)
    return {key: row.copy() for key, row in pairs if key in wanted}


def _write(folder: Path, keys: list[bytes], features: np.ndarray) -> dict[bytes, np.ndarray]:
    joined = b"".join(keys)
    arrays = {
        "images": np.frombuffer(joined, np.uint8).reshape(len(keys), -1),
        "features": features,
    }
    name = hashlib.sha256(joined).hexdigest()[:16]
    write_arrays(folder / f"features-{name}.safetensors", "features", arrays, {})
    return dict(zip(keys, features, strict=True))
