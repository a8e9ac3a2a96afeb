"""Files of PyTorch tensors, among them the checkpoint from which a killed job resumes."""

import logging
import os
import time
from collections.abc import Callable, Container
from pathlib import Path

import torch
from safetensors.torch import save

from pacssl.runtime.tensors import Tensors
from pacssl.utils.arrays import TensorFiles
from pacssl.utils.errors import InputError
from pacssl.utils.storage import discard_partial

log = logging.getLogger(__name__)

_FILES = TensorFiles(
    "pt",
    save,
    lambda t: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format),
    lambda t: t.detach().cpu().reshape(-1).view(torch.uint8).numpy().data,
)
write_tensors, read_tensors = _FILES.write, _FILES.read


class CheckpointFile:
    """A `Checkpoint` in a file, which falls due every two minutes or PACSSL_CHECKPOINT_SECONDS.

    Args:
        path: The file.
        key: Identifies everything that the work depends on. It is saved with the state.
        kept: The folder to which a checkpoint of other work is moved, rather than overwritten.
            It is taken back from there if that work is run again.
        accepts: Says whether a checkpoint with some key may be resumed. By default only `key` may.
    """

    def __init__(
        self, path: Path, key: str, kept: Path, accepts: Callable[[str], bool] | None = None
    ) -> None:
        self.path, self.key = path, key
        self._kept = kept
        self._accepts = accepts or key.__eq__
        self._interval = float(os.environ.get("PACSSL_CHECKPOINT_SECONDS", 120))
        self._last_save = time.monotonic()

    @property
    def due(self) -> bool:
        """Whether the interval has passed since the last save."""
        return time.monotonic() - self._last_save >= self._interval

    def save(self, state: Tensors, done: int) -> None:
        """Replace the file by the state after `done` steps."""
        write_tensors(self.path, "checkpoint", state, {"key": self.key, "done": done})
        self._last_save = time.monotonic()

    def restore(self, state: Tensors, optional: Container[str] = ()) -> int:
        """Fill `state` in place from a checkpoint of this work, and return its number of steps.

        Returns 0 if there is no such checkpoint. A tensor named in `optional` is left alone if the
        checkpoint has none of its name and shape, as those of earlier format versions may not.
        """
        discard_partial(self.path)
        for path in [self.path, *sorted(self._kept.glob(f"{self.path.stem}-*.checkpoint"))]:
            try:
                saved, header = read_tensors(path, "checkpoint")
            except InputError as error:
                if path.exists():
                    log.warning("A checkpoint cannot be used: %s", error)
                continue
            kept_path = self._kept / f"{self.path.stem}-{header['key']}.checkpoint"
            if path not in (self.path, kept_path):
                continue  # a user's copy, which resuming would move and later delete
            if self._accepts(header["key"]):
                for name, tensor in state.items():
                    fits = name in saved and saved[name].shape == tensor.shape
                    if fits or name not in optional:
                        tensor.copy_(saved[name])
                path.replace(self.path)
                log.info("Resuming after step %d", header["done"])
                return header["done"]
            if path == self.path:
                log.info("Setting aside a checkpoint that comes from other settings, code or data")
                self._kept.mkdir(exist_ok=True)
                path.replace(kept_path)
        return 0
