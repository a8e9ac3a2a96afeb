"""A cache of one frozen encoder's features, keyed by pixels, so that no image is encoded twice."""

import hashlib
from collections.abc import Callable, Container, Iterable
from pathlib import Path

import numpy as np

from pacssl.evaluation.pilot import check_finite
from pacssl.utils.arrays import read_arrays, write_arrays
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.storage import file_lock

Encode = Callable[[np.ndarray], np.ndarray]
"""Maps a batch of stored pixels to float32 features."""

_BATCH_SIZE = 64
_IMAGES_PER_FILE = 1024  # a killed job loses at most one file's work
_FILE_PATTERN = "features-*.safetensors"


def cached_features(
    folder: Path, images: np.ndarray, load_encoder: Callable[[], Encode]
) -> np.ndarray:
    """Return a row of features for each image, and add the new ones to the cache in `folder`.

    The encoder is loaded only if some image is not in the cache. Several jobs may share a folder.
    """
    keys = [hashlib.sha256(np.ascontiguousarray(image).data).digest()[:16] for image in images]
    row_of = {key: row for row, key in enumerate(keys)}
    files = set(folder.glob(_FILE_PATTERN))  # each was written atomically, so reading needs no lock
    features = _read_files(files, row_of)
    if len(features) < len(row_of):
        # Loading claims a GPU. Every job takes its GPU first and this lock second, or two deadlock.
        encode = load_encoder()
        with file_lock(folder / "features.lock"):
            features |= _read_files(set(folder.glob(_FILE_PATTERN)) - files, row_of)
            missing = [key for key in row_of if key not in features]
            with progress("features", len(row_of), len(features), unit="images") as bar:
                for file_keys in _chunks(missing, _IMAGES_PER_FILE):
                    batches = []
                    for batch in _chunks(file_keys, _BATCH_SIZE):
                        batches.append(encode(images[[row_of[key] for key in batch]]))
                        check_finite(batches[-1])
                        bar.update(len(batch))
                    _write_file(folder, file_keys, new := np.concatenate(batches))
                    features |= dict(zip(file_keys, new, strict=True))
    return np.array([features[key] for key in keys], np.float32)


def _chunks(keys: list[bytes], size: int) -> list[list[bytes]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]


def _read_files(files: Iterable[Path], wanted: Container[bytes]) -> dict[bytes, np.ndarray]:
    features: dict[bytes, np.ndarray] = {}
    for file in sorted(files):
        try:
            arrays, _ = read_arrays(file, "features")
        except InputError:  # a damaged file's images are encoded again
            continue
        rows = zip(map(bytes, arrays["images"]), arrays["features"], strict=True)
        features |= {key: row.copy() for key, row in rows if key in wanted}
    return features


def _write_file(folder: Path, keys: list[bytes], features: np.ndarray) -> None:
    joined = b"".join(keys)
    images = np.frombuffer(joined, np.uint8).reshape(len(keys), -1)
    path = folder / f"features-{hashlib.sha256(joined).hexdigest()[:16]}.safetensors"
    write_arrays(path, "features", {"images": images, "features": features}, {})
