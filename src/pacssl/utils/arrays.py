"""Hash arrays, and store them with a header and checksums as safetensors, which hold no code.

This module reads and writes NumPy arrays. `TensorFiles` does the same for PyTorch's tensors,
without this module having to import PyTorch.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.storage import Record, atomic, check_format, with_format


def digests_of(values: Iterable[bytes | str | np.ndarray]) -> np.ndarray:
    """Return the first 64 bits of each value's SHA-256, as an array of uint64.

    Images, rows and groups are recognised by these digests. They decide the splits and are stored,
    so they must never change.
    """
    hashes = b"".join([hashlib.sha256(_as_bytes(value)).digest() for value in values])
    return np.frombuffer(hashes, "<u8")[::4].copy()


def _as_bytes(value: bytes | str | np.ndarray) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return value.tobytes() if isinstance(value, np.ndarray) else value


@dataclass(frozen=True)
class TensorFiles:
    """Reads and writes the tensors of one framework, such as NumPy or PyTorch."""

    framework: str
    """The name that safetensors has for it."""
    serialise: Callable[[dict[str, Any], dict[str, str]], bytes]
    """Safetensors' `save`. Its `save_file` would make files that only their owner can read."""
    to_contiguous: Callable[[Any], Any]
    """Returns a tensor in contiguous CPU memory that it shares with no other."""
    to_bytes: Callable[[Any], bytes | memoryview]

    def checksum(self, tensors: Mapping[str, Any]) -> str:
        """Return the SHA-256 hash of the tensors' names and values."""
        digest = hashlib.sha256()
        for name in sorted(tensors):
            digest.update(name.encode())
            digest.update(self.to_bytes(tensors[name]))
        return digest.hexdigest()

    def write(self, path: Path, kind: str, tensors: Mapping[str, Any], header: Record) -> str:
        """Write tensors and a JSON header atomically, and return the tensors' checksum."""
        contiguous = {name: self.to_contiguous(tensor) for name, tensor in tensors.items()}
        header = with_format(kind, {**header, "checksum": self.checksum(contiguous)})
        header["seal"] = _header_checksum(header, contiguous)
        with atomic(path) as scratch:
            scratch.write_bytes(self.serialise(contiguous, {"pacssl": json.dumps(header)}))
        return header["checksum"]

    def read(
        self, path: Path, kind: str, expected: str | None = None
    ) -> tuple[dict[str, Any], Record]:
        """Return a file's tensors and header, or raise an error if either is damaged.

        `expected` is the checksum that the file must have, if a record gives one.
        """
        try:
            with safe_open(path, self.framework) as file:
                header = json.loads((file.metadata() or {}).get("pacssl", "null"))
                names = file.keys()
                tensors = {name: self.to_contiguous(file.get_tensor(name)) for name in names}
        except (OSError, TypeError, ValueError, RecursionError, SafetensorError) as error:
            raise unreadable_file_error(path, error) from error
        if check_format(header, kind, path).get("checksum") != self.checksum(tensors):
            raise unreadable_file_error(path, "its checksum does not match")
        if header.pop("seal", None) != _header_checksum(header, tensors):
            raise unreadable_file_error(path, "its header has changed")
        if expected not in (None, header["checksum"]):
            raise unreadable_file_error(path, "it is not the file that its run recorded")
        return tensors, header


def _header_checksum(header: Record, tensors: Mapping[str, Any]) -> str:
    """Hash the header, types and shapes, since a wrong step or centre would void a certificate."""
    layout = [
        (name, "torch." + str(tensor.dtype).removeprefix("torch."), *tensor.shape)
        for name, tensor in sorted(tensors.items())
    ]
    return hashlib.sha256(json.dumps([header, layout]).encode()).hexdigest()


_NUMPY_FILES = TensorFiles("np", save, np.ascontiguousarray, np.ndarray.tobytes)
checksum = _NUMPY_FILES.checksum
write_arrays = _NUMPY_FILES.write
read_arrays = _NUMPY_FILES.read
