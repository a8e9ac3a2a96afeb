"""Tensor files without torch: safetensors with a versioned header and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacssl.storage import Record, atomic, checked, labelled, unreadable

Arrays = Mapping[str, np.ndarray]


def checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _seal(header: Record, arrays: Arrays) -> str:
    """As `runtime.tensors` computes it, so that either reads the other's files."""
    layout = [(name, f"torch.{arrays[name].dtype}", *arrays[name].shape) for name in sorted(arrays)]
    return hashlib.sha256(json.dumps([header, layout]).encode()).hexdigest()


def write_arrays(path: Path, kind: str, arrays: Arrays, header: Record) -> str:
    """Returns the checksum."""
    plain = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = labelled(kind, {**header, "checksum": checksum(plain)})
    header["seal"] = _seal(header, plain)
    with atomic(path) as scratch:
        scratch.write_bytes(save(plain, {"pacssl": json.dumps(header)}))
    return header["checksum"]


def read_arrays(
    path: Path, kind: str, expected: str | None = None
) -> tuple[dict[str, np.ndarray], Record]:
    """`expected` is the checksum that a record gives for this file."""
    try:
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get("pacssl", "null"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, TypeError, ValueError, RecursionError, SafetensorError) as error:
        raise unreadable(path, error) from error
    if checked(header, kind, path).get("checksum") != checksum(arrays):
        raise unreadable(path, "its checksum does not match")
    if header.pop("seal", None) != _seal(header, arrays):
        raise unreadable(path, "its header has changed")
    if expected not in (None, header["checksum"]):
        raise unreadable(path, "it is not the file that its run recorded")
    return arrays, header
