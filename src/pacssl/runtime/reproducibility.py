"""What makes a loop repeatable and resumable: named random streams, and checkpoints.

A loop takes the randomness of each step from a stream that depends only on the seed, the purpose
and the step's number. A checkpoint therefore holds no generator, and a resumed loop gives the same
result as one that was never interrupted.
"""

import hashlib
from collections.abc import Container
from typing import Protocol

import torch

from pacssl.runtime.tensors import Tensors

# A purpose's position fixes its seeds, so add a new one at the end.
_PURPOSES = (
    *("noise", "views"),
    *("probe", "pilot", "layout"),
    *("measure", "hold-out", "test", "untrained"),
    *("downstream", "draw", "drawn", "classes", "picks", "search"),
)
_STREAMS_PER_PURPOSE = 2**28


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a 63-bit seed that is a hash of `seed` and the purpose."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def stream(device: torch.device, seed: int, purpose: str, number: int = 0) -> torch.Generator:
    """Return the generator for this purpose and number, on the device.

    PyTorch's CPU generator keeps only 32 bits of a seed, so hashing could make two streams equal.
    Instead each purpose has its own range of seeds, and its streams take consecutive ones.
    """
    offset = (derive_seed(seed, purpose) + number) % _STREAMS_PER_PURPOSE
    generator = torch.Generator(device if device.type == "cuda" else "cpu")
    return generator.manual_seed(_PURPOSES.index(purpose) * _STREAMS_PER_PURPOSE + offset)


class Checkpoint(Protocol):
    """Where a long loop saves its state. The workflow passes a `CheckpointFile`."""

    @property
    def due(self) -> bool:
        """Whether the loop should save now."""

    def save(self, state: Tensors, done: int) -> None:
        """Store the loop's tensors as they are after `done` steps."""

    def restore(self, state: Tensors, optional: Container[str] = ()) -> int:
        """Fill `state` in place, and return the number of steps done: 0 if nothing was saved.

        A tensor named in `optional` is left alone if no tensor of its name and shape was saved.
        """
