"""The reader of CIFAR-10 and CIFAR-100 batches, in their python and their binary form."""

import pickle
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacssl.data.image_table import ImageTable
from pacssl.data.readers.assembly import Part, join_parts, name_labels
from pacssl.data.readers.listing import Listing
from pacssl.data.safeguards import report_unreadable
from pacssl.data.tables.vocabulary import split_named_in
from pacssl.utils.errors import InputError

_CIFAR10_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_ANY_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_CIFAR10_CLASS_FILES = ("batches.meta", "batches.meta.txt")
_CIFAR100_CLASS_FILES = ("meta", "fine_label_names.txt")
_IMAGE_BYTES = 3 * 32 * 32


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that only rebuilds arrays, since a pickle may call any function it names."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no CIFAR batch does")
        return super().find_class(module, name)


def find_files(listing: Listing) -> list[Path]:
    """Return the listed batches. CIFAR-100's `train` and `test` count only beside its classes."""
    is_cifar100 = any(file.name in _CIFAR100_CLASS_FILES for file in listing.files)
    pattern = _ANY_BATCH if is_cifar100 else _CIFAR10_BATCH
    return [file for file in listing.files if pattern.fullmatch(file.name)]


def read(listing: Listing, files: list[Path]) -> ImageTable:
    """Read the batches, with the fine labels of CIFAR-100."""
    class_files = find_class_names_beside(files[0])[:1]
    if class_files:
        listing = replace(listing, class_names=_read_class_names(class_files[0]))
    parts = [_read_part(file, listing) for file in files]
    return join_parts(parts, listing, "CIFAR batches", files + class_files, "the CIFAR batches")


def find_class_names_beside(file: Path) -> list[Path]:
    """Return the files of class names that belong to this file, if it is a batch."""
    if not _ANY_BATCH.fullmatch(file.name):
        return []
    beside = map(file.with_name, _CIFAR10_CLASS_FILES + _CIFAR100_CLASS_FILES)
    return [other for other in beside if other.is_file()]


def _read_part(file: Path, listing: Listing) -> Part:
    """Read a batch's labels. Its pixels are loaded again when needed, one batch at a time."""
    _, labels = _load_batch(file)
    return Part(
        split_named_in(file.name) or "train",
        names=[f"{file.name}[{index}]" for index in range(len(labels))],
        pictures=lambda: _load_batch(file)[0],
        labels=name_labels(labels, listing.class_names, file, listing.settings.named_labels),
        shape=(32, 32, 3),
    )


def _load_batch(file: Path) -> tuple[np.ndarray, list[int]]:
    """Return a batch's images, with channels last, and its labels."""
    with report_unreadable(file):
        if file.suffix == ".bin":
            label_bytes = 1 if _CIFAR10_BATCH.fullmatch(file.name) else 2  # coarse, then fine
            records = np.fromfile(file, np.uint8)
            if not records.size or records.size % (label_bytes + _IMAGE_BYTES):
                raise EOFError("it ends early")
            records = records.reshape(-1, label_bytes + _IMAGE_BYTES)
            pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
        else:
            batch = _unpickle(file)
            pixels = np.asarray(batch["data"])
            labels = np.asarray(batch.get("fine_labels", batch.get("labels")))
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), _IMAGE_BYTES):
            raise InputError(
                f"{file} is not a CIFAR batch: each label needs {_IMAGE_BYTES} bytes of data."
            )
        return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.tolist()


def _read_class_names(file: Path) -> Sequence[str]:
    with report_unreadable(file):
        if file.suffix == ".txt":
            return file.read_text(encoding="utf-8").split()
        meta = _unpickle(file)
        return name_labels(meta.get("fine_label_names") or meta["label_names"], (), file) or ()


def _unpickle(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        content = _ArrayUnpickler(stream, encoding="latin1").load()  # Python 2 wrote the originals
    return {key.decode() if isinstance(key, bytes) else key: content[key] for key in content}
