"""A prepared data set: shuffled, memory-mapped images in three consecutive splits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pacssl.storage import Record, read_record, unreadable

MANIFEST, IMAGES, LABELS = "dataset.json", "images.npy", "labels.npy"


@dataclass(frozen=True)
class Split:
    images: np.ndarray
    """uint8, (n, height, width, channels)."""
    labels: np.ndarray
    """int64, (n,); −1 throughout if the data has no labels."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice) -> "Split":
        return Split(self.images[rows], self.labels[rows])


@dataclass(frozen=True)
class Dataset:
    manifest: Record
    """title, classes, shape, sizes of the splits, mean, std, checksum, notes."""
    everything: Split

    @property
    def classes(self) -> list[str]:
        """Empty if the data has no labels."""
        return self.manifest["classes"]

    @property
    def prior(self) -> Split:
        return self.everything[: self.manifest["sizes"]["prior"]]

    @property
    def train(self) -> Split:
        """The prior split, then the certificate split."""
        return self.everything[: len(self.prior) + self.manifest["sizes"]["certificate"]]

    @property
    def certificate(self) -> Split:
        return self.train[len(self.prior) :]

    @property
    def test(self) -> Split:
        return self.everything[len(self.train) :]


def open_dataset(folder: Path) -> Dataset:
    manifest = read_record(folder / MANIFEST, "dataset")
    arrays = []
    for name in (IMAGES, LABELS):
        try:
            arrays.append(np.load(folder / name, mmap_mode="r", allow_pickle=False))
        except (OSError, ValueError, EOFError) as error:
            raise unreadable(folder / name, error) from error
    return Dataset(manifest, Split(*arrays))
