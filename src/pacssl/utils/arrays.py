"""Tensor files: safetensors, which hold no code, with a versioned header and a checksum.

This module reads them as NumPy's arrays, and `runtime.tensors` as PyTorch's.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacssl.utils.storage import Record, atomic, checked, labelled, unreadable

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class TensorFiles:
    framework: str
    save: Callable[[dict[str, Any], dict[str, str]], bytes]
    """Not `save_file`, whose files only their owner can read."""
    plain: Callable[[Any], Any]
    """A contiguous form of a tensor, in memory of its own on the CPU."""
    content: Callable[[Any], bytes | memoryview]

    def checksum(self, tensors: Mapping[str, Any]) -> str:
        digest = hashlib.sha256()
        for name in sorted(tensors):
            digest.update(name.encode())
            digest.update(self.content(tensors[name]))
        return digest.hexdigest()

    def write(self, path: Path, kind: str, tensors: Mapping[str, Any], header: Record) -> str:
        """Returns the checksum."""
        plain = {name: self.plain(tensor) for name, tensor in tensors.items()}
        header = labelled(kind, {**header, "checksum": self.checksum(plain)})
        header["seal"] = _seal(header, plain)
        with atomic(path) as scratch:
            scratch.write_bytes(self.save(plain, {"pacssl": json.dumps(header)}))
        return header["checksum"]

    def read(
        self, path: Path, kind: str, expected: str | None = None
    ) -> tuple[dict[str, Any], Record]:
        """`expected` is the checksum that a record gives for this file."""
        try:
            with safe_open(path, self.framework) as file:
                header = json.loads((file.metadata() or {}).get("pacssl", "null"))
                names = file.keys()
                tensors = {name: self.plain(file.get_tensor(name)) for name in names}
        except (OSError, TypeError, ValueError, RecursionError, SafetensorError) as error:
            raise unreadable(path, error) from error
        if checked(header, kind, path).get("checksum") != self.checksum(tensors):
            raise unreadable(path, "its checksum does not match")
        if header.pop("seal", None) != _seal(header, tensors):
            raise unreadable(path, "its header has changed")
        if expected not in (None, header["checksum"]):
            raise unreadable(path, "it is not the file that its run recorded")
        return tensors, header


def _seal(header: Record, tensors: Mapping[str, Any]) -> str:
    """Covers what the checksum leaves out: a wrong step or centre would void a certificate."""
    layout = [
        (name, "torch." + str(tensor.dtype).removeprefix("torch."), *tensor.shape)
        for name, tensor in sorted(tensors.items())
    ]
    return hashlib.sha256(json.dumps([header, layout]).encode()).hexdigest()


_FILES = TensorFiles("np", save, np.ascontiguousarray, np.ndarray.tobytes)
checksum, write_arrays, read_arrays = _FILES.checksum, _FILES.write, _FILES.read
