"""A prepared data set: shuffled, memory-mapped images in three consecutive splits."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import Field

from pacssl.certificates.population import Population
from pacssl.data.decoding import Decoding
from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.schema import Settings, validate_as
from pacssl.utils.storage import Record, digest, read_record

MANIFEST, IMAGES, LABELS, GROUPS = "dataset.json", "images.npy", "labels.npy", "groups.npy"
NAMES, FAULTS, DIGESTS = "names.json", "faults.npy", "digests.npy"
GIVEN_SPLITS, PIXEL_DIGESTS = "given_splits.npy", "pixel_digests.npy"
ARRAYS = {
    LABELS: "<i8",
    GROUPS: "<i8",
    FAULTS: "?",
    DIGESTS: "<u8",
    GIVEN_SPLITS: "u1",
    PIXEL_DIGESTS: "<u8",
}
"""The type of each array, in the order of the fields of `Split`."""
_BLOCK_BYTES = 1 << 18


class Joined(Settings):
    """A few images that were taken for copies of each other."""

    names: list[str]
    thumbnails: list[str]
    """PNG files in base64, one for each name."""


class Manifest(Settings):
    title: str
    classes: list[str]
    """Those of the prior split."""
    other_classes: list[str] = Field(default_factory=list)
    """Those that only the other splits have."""
    shape: tuple[int, int, int]
    sizes: dict[str, int]
    """Images in each split."""
    units: dict[str, int]
    """Groups in each split."""
    prior_fraction: float | None = None
    population: Population
    decoding: Decoding
    names: str | None = None
    """A digest of the images' names. Unset in version 1, which stored none."""
    mean: list[float]
    std: list[float]
    checksum: str
    """Of everything that a measurement reads: pixels, labels, classes, splits and groups."""
    pixels: dict[str, str] = Field(default_factory=dict)
    """For `prior` and `train`, a digest of all that training reads. Empty in version 1."""
    files: dict[str, str] = Field(default_factory=dict)
    """A digest of each array, to tell which one is damaged. Empty in version 1."""
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """Threats to the premise of a certificate, which version 2 let pass."""
    joined: list[Joined] = Field(default_factory=list)
    """Samples of what was joined as copies, the least alike first."""
    provenance: Record = Field(default_factory=dict)

    @property
    def label_names(self) -> list[str]:
        return self.classes + self.other_classes


@dataclass(frozen=True)
class Split:
    images: np.ndarray
    """uint8, (n, height, width, channels)."""
    labels: np.ndarray
    """int64, (n,): indices into `Manifest.label_names`; −1 throughout without labels."""
    groups: np.ndarray
    """int64, (n,), non-decreasing. The numbers run on from one split to the next."""
    faults: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """bool, (n,): certifying images that count against every claim. Left out: none."""
    digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """uint64, (n,): of each image's file, so the same at any stored size. Left out: 0."""
    given_splits: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    """uint8, (n,): the source's own split of each image, as `rows.GIVEN` numbers them, also where
    that split was dissolved. Left out: `train`."""
    pixel_digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """uint64, (n,): of each whole image's pixels, so the same in any lossless file. Left out: 0."""

    def __post_init__(self) -> None:
        for name in ("faults", "digests", "given_splits", "pixel_digests"):
            if not len(given := getattr(self, name)):
                object.__setattr__(self, name, np.zeros(len(self), given.dtype))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice) -> "Split":
        return Split(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Dataset:
    manifest: Manifest
    everything: Split

    @property
    def classes(self) -> list[str]:
        """Empty if the data has no labels."""
        return self.manifest.classes

    @property
    def prior(self) -> Split:
        return self.everything[: self.manifest.sizes["prior"]]

    @property
    def train(self) -> Split:
        """The prior split, then the certificate split."""
        return self.everything[: len(self.prior) + self.manifest.sizes["certificate"]]

    @property
    def certificate(self) -> Split:
        return self.train[len(self.prior) :]

    @property
    def test(self) -> Split:
        return self.everything[len(self.train) :]


def read_manifest(folder: Path) -> Manifest:
    record = read_record(folder / MANIFEST, "dataset")
    del record["format"]
    if record.pop("format_version") == 1:
        record |= {"units": record.get("sizes"), "population": {"unit": "first"}}
    earlier = {key: record.pop(key) for key in ("levels", "interpolation") if key in record}
    record.setdefault("decoding", earlier | {"shape": record.get("shape")})
    record.pop("test_warnings", None)
    return validate_as(Manifest, record, f"{folder / MANIFEST}: ")


def read_names(folder: Path, manifest: Manifest) -> list[str]:
    """What the source calls each stored image."""
    if not manifest.names:
        return [f"stored image {row}" for row in range(sum(manifest.sizes.values()))]
    names = read_record(folder / NAMES, "names")["names"]
    if digest(names) != manifest.names:
        raise unreadable_file_error(folder / NAMES, f"it is not the one that {MANIFEST} describes")
    return names


def read_array(folder: Path, manifest: Manifest, name: str) -> np.ndarray | None:
    """One of `ARRAYS`, checked against the manifest; None if that version did not store it."""
    if name not in (LABELS, *manifest.files):
        return None
    array = _mapped(folder / name, ARRAYS[name], (sum(manifest.sizes.values()),))
    if manifest.files.get(name) not in (None, hashlib.sha256(array.data).hexdigest()):
        raise unreadable_file_error(folder / name, "its checksum does not match")
    return array


def open_dataset(folder: Path) -> Dataset:
    """Map the arrays, and check them against the manifest."""
    manifest = read_manifest(folder)
    count = sum(manifest.sizes.values())
    images = _mapped(folder / IMAGES, "u1", (count, *manifest.shape))
    arrays = {GROUPS: np.arange(count)} | {
        name: array for name in ARRAYS if (array := read_array(folder, manifest, name)) is not None
    }
    everything = Split(images, *(arrays[name] for name in ARRAYS if name in arrays))
    found = checksums(folder, arrays, manifest.label_names, manifest.sizes)
    if manifest.files.get(IMAGES) not in (None, found["files"][IMAGES]):
        raise unreadable_file_error(folder / IMAGES, "its checksum does not match")
    if found["checksum"] != manifest.checksum:
        raise unreadable_file_error(
            folder, f"{IMAGES} or {LABELS} does not match the checksum in {MANIFEST}"
        )
    return Dataset(manifest, everything)


def checksums(
    folder: Path, arrays: dict[str, np.ndarray], classes: list[str], sizes: dict[str, int]
) -> Record:
    """The manifest's `checksum`, `pixels` and `files`, from one pass over the stored images."""
    content, pixels = hashlib.sha256(), []
    # Read, not mapped: mapped pages count against a cluster job's memory.
    with (folder / IMAGES).open("rb") as file:
        np.lib.format.read_magic(file)
        shape = np.lib.format.read_array_header_1_0(file)[0][1:]
        for splits, size in enumerate(sizes.values(), 1):
            for left in range(size * math.prod(shape), 0, -_BLOCK_BYTES):
                content.update(file.read(min(left, _BLOCK_BYTES)))
            so_far = [shape, list(sizes.values())[:splits], content.hexdigest()]
            pixels.append(hashlib.sha256(json.dumps(so_far).encode()).hexdigest())
    stored = {name: array.astype(ARRAYS[name]).tobytes() for name, array in arrays.items()}
    files = {name: hashlib.sha256(array).hexdigest() for name, array in stored.items()}
    files[IMAGES] = content.hexdigest()
    content.update(stored[LABELS] + json.dumps([classes, shape, sizes]).encode())
    # Without groups and faults it is as in version 1, whose weights are matched by it.
    if not np.diff(arrays[GROUPS]).all():
        content.update(stored[GROUPS])
    if np.any(arrays.get(FAULTS)):
        content.update(stored[FAULTS])
    return {
        "checksum": content.hexdigest(),
        "pixels": {"prior": pixels[0], "train": pixels[1]},
        "files": files,
    }


def _mapped(path: Path, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise unreadable_file_error(path, error) from error
    if (array.dtype, array.shape, array.flags.c_contiguous) != (np.dtype(dtype), shape, True):
        raise unreadable_file_error(path, f"it is not the array that {MANIFEST} describes")
    return array
