"""A prepared data set: its folder of arrays, the manifest that describes them, and how to open it.

The images are one memory-mapped array, in which the prior, the certificate and the test split
follow each other. If unlabelled images train, a second array holds all that is trained on.
Every later stage imports this module, so it imports no reader.
"""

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

MANIFEST = "dataset.json"
NAMES = "names.json"
IMAGES = "images.npy"
LABELS = "labels.npy"
GROUPS = "groups.npy"
FORCED_ERRORS = "faults.npy"
DIGESTS = "digests.npy"
GIVEN_SPLITS = "given_splits.npy"
PIXEL_DIGESTS = "pixel_digests.npy"
TRAINING_IMAGES = "training_images.npy"
TRAINING_LABELS = "training_labels.npy"
ARRAYS = {
    LABELS: "<i8",
    GROUPS: "<i8",
    FORCED_ERRORS: "?",
    DIGESTS: "<u8",
    GIVEN_SPLITS: "u1",
    PIXEL_DIGESTS: "<u8",
}
"""The type of each array beside the images. docs/data.md says what they hold."""
_BLOCK_BYTES = 1 << 18


class CopySample(Settings):
    """A few images that were taken for copies of each other, to show in the report."""

    names: list[str]
    thumbnails: list[str]
    """A PNG file in base64 for each name."""


class Manifest(Settings):
    """The content of `dataset.json`, which describes a prepared data set."""

    title: str
    classes: list[str]
    """The classes of the prior split."""
    other_classes: list[str] = Field(default_factory=list)
    """The classes that only the other splits have."""
    shape: tuple[int, int, int]
    """Height, width and channels of the stored images."""
    sizes: dict[str, int]
    """The number of images in each split."""
    units: dict[str, int]
    """The number of units in each split."""
    unlabelled: int = 0
    """The number of images without a label on which a prior is trained. They are in no split."""
    reserved: int = 0
    """The number of images without a label that do not train, so that they can certify later."""
    prior_fraction: float | None = None
    population: Population
    decoding: Decoding
    names: str | None = None
    """A digest of the images' names. Format version 1 stored no names."""
    mean: list[float]
    """Of each channel in the images that train the prior, with pixels from 0 to 1."""
    std: list[float]
    checksum: str
    """A digest of all that a measurement reads: pixels, labels, classes, splits and units."""
    pixels: dict[str, str] = Field(default_factory=dict)
    """Digests of all that a training reads. Empty in version 1.

    `prior` is for the prior, and `train` for the posterior. Since version 4, `labelled_prior` is
    for training with the labels of the prior split.
    """
    files: dict[str, str] = Field(default_factory=dict)
    """A digest of each array, to tell which one is damaged. Empty in version 1."""
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """Threats to a certificate's assumptions. Only version 2 stored data in spite of them."""
    joined: list[CopySample] = Field(default_factory=list)
    """Samples of the images that were joined as copies, the least similar first."""
    provenance: Record = Field(default_factory=dict)

    @property
    def label_names(self) -> list[str]:
        """The name of each number in `labels.npy`."""
        return self.classes + self.other_classes

    @property
    def training_sizes(self) -> list[int]:
        """The number of images that train the prior, and of those that the posterior adds."""
        return [self.sizes["prior"] + self.unlabelled, self.sizes["certificate"]]


@dataclass(frozen=True)
class Split:
    """Consecutive images of a prepared data set. Each array has an entry for each image."""

    images: np.ndarray
    """uint8, of shape (images, height, width, channels)."""
    labels: np.ndarray
    """int64: indices into `Manifest.label_names`; −1 for an image without a label."""
    groups: np.ndarray
    """int64: the number of the image's unit. It never decreases, even across splits."""
    forced_errors: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """bool: images that count as errors, since the prior split has their group or a copy."""

    def __post_init__(self) -> None:
        if not len(self.forced_errors):  # format versions 1 and 2 had none
            object.__setattr__(self, "forced_errors", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice) -> "Split":
        return Split(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Dataset:
    """A prepared data set, as `open_dataset` returns it."""

    manifest: Manifest
    everything: Split
    """The prior split, then the certificate split, then the test split."""
    with_unlabelled: Split | None = None
    """`posterior_training`, if it holds unlabelled images. Each of its rows counts as a unit."""

    @property
    def classes(self) -> list[str]:
        """The classes of the prior split; empty if the data has no labels."""
        return self.manifest.classes

    @property
    def prior(self) -> Split:
        """The images on which every choice is made. If the data has classes, each has a label."""
        return self.everything[: self.manifest.sizes["prior"]]

    @property
    def train(self) -> Split:
        """The prior split and then the certificate split."""
        return self.everything[: len(self.prior) + self.manifest.sizes["certificate"]]

    @property
    def certificate(self) -> Split:
        """The images on which the bounds are computed. The prior has not seen them."""
        return self.train[len(self.prior) :]

    @property
    def test(self) -> Split:
        """The images that neither train nor certify."""
        return self.everything[len(self.train) :]

    @property
    def prior_training(self) -> Split:
        """What the prior is trained on: the prior split, with any unlabelled images among it."""
        return self.posterior_training[: self.manifest.training_sizes[0]]

    @property
    def posterior_training(self) -> Split:
        """What the posterior is trained on: `prior_training`, and then the certificate split."""
        return self.with_unlabelled or self.train


def open_dataset(folder: Path) -> Dataset:
    """Map the arrays of a prepared folder, and check them against the checksums in its manifest.

    It raises an InputError that names any file which is missing or damaged.
    """
    manifest = read_manifest(folder)
    count = sum(manifest.sizes.values())
    images = _map_array(folder / IMAGES, "u1", (count, *manifest.shape))
    arrays = {GROUPS: np.arange(count)}  # in version 1, each image was a unit
    for name in ARRAYS:
        if (array := read_array(folder, manifest, name)) is not None:
            arrays[name] = array
    with_unlabelled = None
    if manifest.unlabelled:
        count = sum(manifest.training_sizes)
        arrays[TRAINING_LABELS] = _map_array(folder / TRAINING_LABELS, "<i8", (count,))
        pixels = _map_array(folder / TRAINING_IMAGES, "u1", (count, *manifest.shape))
        with_unlabelled = Split(pixels, arrays[TRAINING_LABELS], np.arange(count))
    checksums = compute_checksums(folder, arrays, manifest)
    for name, checksum in checksums["files"].items():
        if manifest.files.get(name, checksum) != checksum:
            raise unreadable_file_error(folder / name, "its checksum does not match")
    if checksums["checksum"] != manifest.checksum:
        reason = f"{IMAGES} or {LABELS} does not match the checksum in {MANIFEST}"
        raise unreadable_file_error(folder, reason)
    columns = (arrays[name] for name in (LABELS, GROUPS, FORCED_ERRORS) if name in arrays)
    return Dataset(manifest, Split(images, *columns), with_unlabelled)


def read_manifest(folder: Path) -> Manifest:
    """Read a prepared folder's `dataset.json` alone, of any format version."""
    record = read_record(folder / MANIFEST, "dataset")
    del record["format"]
    if record.pop("format_version") == 1:
        record |= {"units": record.get("sizes"), "population": {"unit": "first"}}
    # Versions 1 and 2 had these keys in place of `decoding`.
    decoding = {key: record.pop(key) for key in ("levels", "interpolation") if key in record}
    record.setdefault("decoding", decoding | {"shape": record.get("shape")})
    record.pop("test_warnings", None)
    return validate_as(Manifest, record, f"{folder / MANIFEST}: ")


def read_names(folder: Path, manifest: Manifest) -> list[str]:
    """Return what the source calls each stored image, such as its path."""
    if not manifest.names:
        return [f"stored image {row}" for row in range(sum(manifest.sizes.values()))]
    names = read_record(folder / NAMES, "names")["names"]
    if digest(names) != manifest.names:
        raise unreadable_file_error(folder / NAMES, f"it is not the one that {MANIFEST} describes")
    return names


def read_array(folder: Path, manifest: Manifest, name: str) -> np.ndarray | None:
    """Map and check one of `ARRAYS`. Return None if the folder's format version did not have it."""
    if name not in (LABELS, *manifest.files):
        return None
    array = _map_array(folder / name, ARRAYS[name], (sum(manifest.sizes.values()),))
    if manifest.files.get(name) not in (None, hashlib.sha256(array.data).hexdigest()):
        raise unreadable_file_error(folder / name, "its checksum does not match")
    return array


def compute_checksums(folder: Path, arrays: dict[str, np.ndarray], manifest: Manifest) -> Record:
    """Compute the manifest's `checksum`, `pixels` and `files`, in one pass over the images.

    Stored weights are matched by these digests, so the way they are computed must never change.
    """
    content, up_to_split = _digest_images(folder / IMAGES, list(manifest.sizes.values()))
    types = ARRAYS | {TRAINING_LABELS: ARRAYS[LABELS]}
    stored = {name: array.astype(types[name]).tobytes() for name, array in arrays.items()}
    files = {name: hashlib.sha256(array).hexdigest() for name, array in stored.items()}
    files[IMAGES] = content.hexdigest()

    content.update(stored[LABELS])
    content.update(json.dumps([manifest.label_names, manifest.shape, manifest.sizes]).encode())
    # These count only if there are groups or leaks, so the checksum is otherwise version 1's.
    if not np.diff(arrays[GROUPS]).all():
        content.update(stored[GROUPS])
    if np.any(arrays.get(FORCED_ERRORS)):
        content.update(stored[FORCED_ERRORS])
    in_prior = [arrays[name][: manifest.sizes["prior"]].tolist() for name in (LABELS, GROUPS)]
    labelled_prior = [up_to_split[0], *in_prior, manifest.classes]
    if manifest.unlabelled:
        training, up_to_split = _digest_images(folder / TRAINING_IMAGES, manifest.training_sizes)
        files[TRAINING_IMAGES] = training.hexdigest()
        content.update(training.digest())  # these images set the normalisation
    return {
        "checksum": content.hexdigest(),
        "pixels": {
            "prior": up_to_split[0],
            "train": up_to_split[1],
            "labelled_prior": digest([up_to_split[0], labelled_prior]),
        },
        "files": files,
    }


def _digest_images(path: Path, sizes: list[int]) -> tuple["hashlib._Hash", list[str]]:
    """Return the hash of an array's pixels, and a digest of them up to the end of each part."""
    content, up_to_part = hashlib.sha256(), []
    # Read rather than map: mapped pages count against the memory of a cluster's job.
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape = np.lib.format.read_array_header_1_0(file)[0][1:]
        for part, size in enumerate(sizes):
            for remaining in range(size * math.prod(shape), 0, -_BLOCK_BYTES):
                content.update(file.read(min(remaining, _BLOCK_BYTES)))
            so_far = [shape, sizes[: part + 1], content.hexdigest()]
            up_to_part.append(hashlib.sha256(json.dumps(so_far).encode()).hexdigest())
    return content, up_to_part


def _map_array(path: Path, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise unreadable_file_error(path, error) from error
    if (array.dtype, array.shape, array.flags.c_contiguous) != (np.dtype(dtype), shape, True):
        raise unreadable_file_error(path, f"it is not the array that {MANIFEST} describes")
    return array
