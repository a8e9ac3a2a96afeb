"""CIFAR-10 and CIFAR-100 batches, in their python and their binary form."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pacssl.data.readers.assembly import assemble
from pacssl.data.readers.listing import Listing, reading, require_one_folder
from pacssl.data.source import Part, Source, label_names, split_named_in
from pacssl.utils.errors import InputError

TEN, HUNDRED = r"(data_batch_\d+|test_batch)(\.bin)?", r"(train|test)(\.bin)?"
TEN_NAMES, HUNDRED_NAMES = ("batches.meta", "batches.meta.txt"), ("meta", "fine_label_names.txt")
PIXELS = 3 * 32 * 32


class ArraysOnly(pickle.Unpickler):
    """A pickle may call any function that it names, so allow only those that rebuild arrays."""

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


def claim(listing: Listing) -> list[Path]:
    hundred = any(file.name in HUNDRED_NAMES for file in listing.files)
    pattern = re.compile(f"{TEN}|{HUNDRED}" if hundred else TEN)
    return [file for file in listing.files if pattern.fullmatch(file.name)]


def companions(file: Path) -> list[Path]:
    """The class names beside a batch."""
    others = [file.with_name(name) for name in TEN_NAMES + HUNDRED_NAMES]
    return [o for o in others if re.fullmatch(f"{TEN}|{HUNDRED}", file.name) and o.is_file()]


def read(listing: Listing, classes: Sequence[str]) -> Source:
    batches = claim(listing)
    require_one_folder(file.parent for file in batches)
    meta = companions(batches[0])[:1]
    names = _class_names(meta[0]) if meta else classes

    def part(file: Path) -> Part:
        labels = _batch(file)[1]
        return Part(
            split_named_in(file.name) or "train",
            len(labels),
            lambda: _batch(file)[0],
            lambda index: f"{file.name}[{index}]",
            label_names(labels, names, file),
            (32, 32, 3),
        )

    parts, origin = map(part, batches), "the CIFAR batches"
    return assemble("CIFAR batches", batches + meta, parts, origin, names, (), listing.excluded)


def _batch(file: Path) -> tuple[np.ndarray, list[int]]:
    with reading(file):
        if file.suffix == ".bin":
            label_bytes = 1 if re.fullmatch(TEN, file.name) else 2  # coarse, then fine
            records = np.fromfile(file, np.uint8)
            if not records.size or records.size % (label_bytes + PIXELS):
                raise EOFError("it ends early")
            records = records.reshape(-1, label_bytes + PIXELS)
            data, labels = records[:, label_bytes:], records[:, label_bytes - 1]
        else:
            batch = _unpickled(file)
            data = np.asarray(batch["data"])
            labels = np.asarray(batch.get("fine_labels", batch.get("labels")))
        if data.dtype != np.uint8 or data.shape != (len(labels), PIXELS):
            raise InputError(f"{file} is no CIFAR batch: each label needs {PIXELS} bytes of data.")
        return data.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.tolist()


def _class_names(file: Path) -> Sequence[str]:
    with reading(file):
        if file.suffix == ".txt":
            return file.read_text(encoding="utf-8").split()
        meta = _unpickled(file)
        return label_names(meta.get("fine_label_names") or meta["label_names"], (), file) or ()


def _unpickled(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        content = ArraysOnly(stream, encoding="latin1").load()  # the originals are Python 2's
    return {key.decode() if isinstance(key, bytes) else key: content[key] for key in content}
