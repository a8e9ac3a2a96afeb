"""A side file from which a killed job goes on."""

import logging
import os
import time
from collections.abc import Callable, Container
from pathlib import Path

from pacssl.runtime.tensors import Tensors, read_tensors, write_tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import discard_partial

log = logging.getLogger(__name__)


class Checkpoint:
    """`key` stands for all that the work depends on. Only a file whose key it `accepts` resumes."""

    def __init__(
        self, path: Path, key: str, shelf: Path, accepts: Callable[[str], bool] | None = None
    ) -> None:
        self.path, self.key, self._shelf, self._accepts = path, key, shelf, accepts or key.__eq__
        self._interval = float(os.environ.get("PACSSL_CHECKPOINT_SECONDS", 120))
        self._saved = time.monotonic()

    def restore(self, state: Tensors, optional: Container[str] = ()) -> int:
        """Fill `state` in place, and return the number of steps that were done.

        The checkpoint of other work goes to the shelf, and comes back if that work does.
        `optional` tensors stay as they are if an older checkpoint has none that fits.
        """
        discard_partial(self.path)
        for path in [self.path, *sorted(self._shelf.glob(f"{self.path.stem}-*.checkpoint"))]:
            try:
                stored, header = read_tensors(path, "checkpoint")
            except InputError as error:
                if path.exists():
                    log.warning("A checkpoint cannot be used: %s", error)
                continue
            shelved = self._shelf / f"{self.path.stem}-{header['key']}.checkpoint"
            if path not in (self.path, shelved):
                continue  # a user's copy, which resuming would move and later delete
            if self._accepts(header["key"]):
                for name, tensor in state.items():
                    fits = name in stored and stored[name].shape == tensor.shape
                    if fits or name not in optional:
                        tensor.copy_(stored[name])
                path.replace(self.path)
                log.info("Resuming after step %d", header["done"])
                return header["done"]
            if path == self.path:
                log.info("Shelving a checkpoint that comes from other settings, code or data")
                self._shelf.mkdir(exist_ok=True)
                path.replace(shelved)
        return 0

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved >= self._interval

    def save(self, state: Tensors, done: int) -> None:
        write_tensors(self.path, "checkpoint", state, {"key": self.key, "done": done})
        self._saved = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
