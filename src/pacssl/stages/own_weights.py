"""Whether a user's module, frozen or not, brings weights that may have seen the images."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

import numpy as np
import torch
from torch import Tensor, nn

from pacssl.data.store import Manifest
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import watch_weight_files

_MOST_CONSTANTS = 16  # distinct fractions; a normalisation has six, and a 5 × 5 blur as many


def refuse_unvouched(settings: EncoderSettings, manifest: Manifest) -> None:
    """A bound needs an encoder that is independent of the images that certify it."""
    if not settings.own_module or manifest.population.unseen or manifest.population.given_test:
        return
    with (
        redirect_stdout(sys.stderr),
        watch_weight_files(settings.name, settings.arguments) as files,
    ):
        module = build_encoder(settings, manifest.shape, 0).origin.module
    if files:
        sign = f"it reads {files[0]}"
    elif settings.frozen and not settings.random_weights and _holds_weights(module):
        sign = "it is frozen, and holds parameters or a table of numbers"
    else:
        return
    raise InputError(
        f"{settings.name} brings weights of its own ({sign}), which may have been trained or tuned "
        "on these images. If it has seen none of them, set `unseen: true`. Otherwise give the "
        "weights with `weights`, and only a `test` split beside `train` will certify."
    )


def _holds_weights(module: nn.Module) -> bool:
    """From whatever source. In a module that trains, they could be its initialisation."""
    fractions: set[float] = set()
    for values in _numbers(module, set()):
        fractions.update(np.unique(values[np.modf(values)[0] != 0])[: _MOST_CONSTANTS + 1])
    return bool(list(module.parameters())) or len(fractions) > _MOST_CONSTANTS


def _numbers(value: object, seen: set[int]) -> Iterator[np.ndarray]:
    """Floating-point tensors and arrays, in a module's attributes and in their containers."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor) and value.is_floating_point():
        yield value.detach().to_dense().to(torch.float32).numpy(force=True)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value
    elif isinstance(value, nn.Module | dict | list | tuple):
        held = vars(value) if isinstance(value, nn.Module) else value
        for part in held.values() if isinstance(held, dict) else held:
            yield from _numbers(part, seen)
