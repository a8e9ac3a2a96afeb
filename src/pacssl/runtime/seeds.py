"""Separate random streams, named by their purpose."""

import hashlib

import torch

_PURPOSES = (
    *("noise", "views"),
    *("probe", "pilot", "layout"),
    *("measure", "hold-out", "test", "untrained"),
    *("downstream", "draw", "drawn", "classes", "picks"),
)
_STREAMS_PER_PURPOSE = 2**28


def derive(seed: int, *purpose: str | int) -> int:
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def stream(device: torch.device, seed: int, purpose: str, number: int = 0) -> torch.Generator:
    """The CPU generator keeps only 32 bits of a seed, so hashing could make two streams equal.

    Instead each purpose has its own range of seeds, and its streams take consecutive ones.
    """
    offset = (derive(seed, purpose) + number) % _STREAMS_PER_PURPOSE
    generator = torch.Generator(device if device.type == "cuda" else "cpu")
    return generator.manual_seed(_PURPOSES.index(purpose) * _STREAMS_PER_PURPOSE + offset)
