"""A side file from which a killed job goes on."""

import logging
import os
import time
from pathlib import Path

from pacssl.errors import InputError
from pacssl.runtime.tensors import Tensors, read_tensors, write_tensors

log = logging.getLogger(__name__)


class Checkpoint:
    """`key` stands for all that the work depends on; a file with another key is never resumed."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key = path, key
        self._interval = float(os.environ.get("PACSSL_CHECKPOINT_SECONDS", 120))
        self._saved = time.monotonic()

    def restore(self, state: Tensors) -> int:
        """Fill `state` in place, and return the number of steps that were done."""
        if not self.path.exists():
            return 0
        try:
            stored, header = read_tensors(self.path, "checkpoint")
        except InputError as error:
            log.warning("Starting afresh, since the checkpoint cannot be used: %s", error)
            return 0
        if header["key"] != self.key:
            log.info("Starting afresh: the checkpoint comes from other settings, code or data")
            return 0
        for name, tensor in state.items():
            tensor.copy_(stored[name])
        log.info("Resuming after step %d", header["done"])
        return header["done"]

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved >= self._interval

    def save(self, state: Tensors, done: int) -> None:
        write_tensors(self.path, "checkpoint", state, {"key": self.key, "done": done})
        self._saved = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
