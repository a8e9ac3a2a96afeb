"""Weights that were trained elsewhere, from a file. No code in it is run."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pacssl.data.source import some
from pacssl.errors import InputError


def load_state(module: nn.Module, path: Path, heads: tuple[str, ...]) -> None:
    """`heads` are layers that the module no longer has, and the file may."""
    removed = tuple(f"{layer}." for layer in heads)
    state = {name: t for name, t in _read_state(path).items() if not name.startswith(removed)}
    try:
        missing, extra = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(f"{path} holds the weights of another architecture. {error}") from error
    if missing or extra:
        raise InputError(
            f"{path} holds the weights of another architecture. Missing: {some(missing) or 'none'}."
            f" Not in the encoder: {some(extra) or 'none'}."
        )


def _read_state(path: Path) -> dict[str, Tensor]:
    remedy = "Save the module's state_dict() alone, with safetensors or torch.save."
    if not path.is_file():
        raise InputError(f"--weights: {path} is not a file.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.PickleError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise InputError(f"{path} is damaged, or holds more than tensors. {remedy}") from error
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise InputError(f"{path} is not a dictionary of tensors. {remedy}")
    return state
