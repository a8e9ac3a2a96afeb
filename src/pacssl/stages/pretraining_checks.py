"""Refuse a user's encoder, loss or augmentation that may have been fitted to the certified images.

A bound needs the prior to be independent of the images that certify it. Custom code can break that
unnoticed, by bringing weights of its own. It is accepted if the user states with `unseen: true`
that those weights never saw the images, or if only a given test split certifies.
"""

import sys
from collections.abc import Container, Iterator
from contextlib import redirect_stdout, suppress

import numpy as np
import torch
from torch import Tensor, nn

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Manifest
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.store.behaviour import behaviour_label
from pacssl.store.fingerprints import custom_parts
from pacssl.store.sketches import sketch_part, watch_part
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import watch_weight_files

_MAX_CONSTANTS = 16  # distinct non-integers; a normalisation has six, and a 5 × 5 blur as many


def check_custom_parts(
    recipe: PriorRecipe, manifest: Manifest, fingerprints: Container[str] = ()
) -> None:
    """Raise an error if a recipe's custom encoder, loss or augmentation brings weights.

    A loss or an augmentation that holds a tuned teacher would pass the images on to the prior.

    Code shows which files it reads only when it runs. `fingerprints` has the labels of those that
    this process has computed for the job, for which the code has run already.
    """
    check_custom_encoder(recipe.encoder, manifest)
    if _may_be_pretrained(manifest):
        return
    for part, name in custom_parts(recipe.model_dump(exclude={"encoder"})).items():
        if behaviour_label(name) not in fingerprints:
            # If it fails, other checks name the cause. Standard output may be reserved for JSON.
            with suppress(Exception), redirect_stdout(sys.stderr):
                sketch_part(part, recipe, manifest.shape)
        with watch_part(part, recipe) as files:
            if files:
                raise InputError(
                    f"{name} reads {files[0]}, which may have been made from these images. If it "
                    "was not, set `unseen: true`."
                )


def check_custom_encoder(settings: EncoderSettings, manifest: Manifest) -> None:
    """Raise an error if a custom encoder, frozen or not, brings weights of its own."""
    if not settings.custom or _may_be_pretrained(manifest):
        return
    with (
        redirect_stdout(sys.stderr),
        watch_weight_files(settings.name, settings.arguments) as files,
    ):
        module = build_encoder(settings, manifest.shape, 0).origin.module
    # The weights of a module that trains could be its random initialisation, so they are no sign.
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


def _may_be_pretrained(manifest: Manifest) -> bool:
    """Whether the certified images are known to be new to any weights that the code brings."""
    return bool(manifest.population.unseen or manifest.population.given_test)


def _holds_weights(module: nn.Module) -> bool:
    """Whether a module has parameters, or more constants than a fixed formula would need."""
    non_integers: set[float] = set()
    for values in _float_arrays(module, set()):
        non_integers.update(np.unique(values[np.modf(values)[0] != 0])[: _MAX_CONSTANTS + 1])
    return bool(list(module.parameters())) or len(non_integers) > _MAX_CONSTANTS


def _float_arrays(value: object, visited: set[int]) -> Iterator[np.ndarray]:
    """Yield the floating-point tensors and arrays in a module's attributes and their containers."""
    if id(value) in visited:
        return
    visited.add(id(value))
    if isinstance(value, Tensor) and value.is_floating_point():
        yield value.detach().to_dense().to(torch.float32).numpy(force=True)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value
    elif isinstance(value, nn.Module | dict | list | tuple):
        members = vars(value) if isinstance(value, nn.Module) else value
        for member in members.values() if isinstance(members, dict) else members:
            yield from _float_arrays(member, visited)
