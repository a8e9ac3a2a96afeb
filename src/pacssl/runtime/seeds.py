"""Separate random streams, named by their purpose."""

import hashlib

import torch


def derive(seed: int, *purpose: str | int) -> int:
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def stream(device: torch.device, seed: int, *purpose: str | int) -> torch.Generator:
    place = device if device.type == "cuda" else "cpu"
    return torch.Generator(place).manual_seed(derive(seed, *purpose))
