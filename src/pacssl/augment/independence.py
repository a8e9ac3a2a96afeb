"""Try a user's augmentation on made-up images, and refuse it if it would void a certificate."""

import pickle
import random as python_random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pacssl.augment.augmentation import Augmentation, Random
from pacssl.utils.errors import InputError

_IMAGES = 32
_RARE = 1e-4
_TOLERANCE = 1e-4  # rounding may depend on the size of a batch


def applied(step: Augmentation, name: str, views: Tensor, random: Random) -> Tensor:
    """The step's result as a tensor of our own, which later steps may overwrite."""
    shape = tuple(views.shape)
    try:
        result = step.apply(views, random)
    except Exception as error:  # the user's code may raise anything
        raise _refusal(name, f"failed on views of shape {shape}: {error!r}.") from error
    if not isinstance(result, Tensor) or not result.is_floating_point():
        found = getattr(result, "dtype", type(result).__name__)
        raise _refusal(name, f"gives {found}. Return a torch tensor of floats.")
    if result.shape != shape:
        raise _refusal(
            name, f"changes the shape {shape} to {tuple(result.shape)}. Resize or pad it back."
        )
    return result.detach().to(torch.float32, copy=True)


def refuse_dependence(step: Augmentation, name: str, shape: Sequence[int]) -> None:
    """Each view of a batch must be what its image, with its own numbers, gives alone.

    `shape` is (C, H, W). The trial uses neither the data nor a run's random streams.
    """

    def viewed(images: Tensor, rows: slice = slice(None)) -> Tensor:
        generator = torch.Generator().manual_seed(1)
        return applied(step, name, images[rows].clone(), lambda *s: _uniform(s, generator)[rows])

    def differs_alone(images: Tensor) -> bool:
        alone = [viewed(images, slice(row, row + 1)) for row in range(_IMAGES)]
        return not torch.allclose(torch.cat(alone), viewed(images), rtol=0, atol=_TOLERANCE)

    images = _images(shape)
    first = viewed(images)
    if not first.isfinite().all():
        raise _refusal(
            name, "gives values that are not finite. It must bear plain black and white images too."
        )
    states = _global_states()  # only now, since a first call may import a module that draws
    dependent = differs_alone(images)
    repeats = all(torch.equal(first, viewed(images)) for _ in range(3))
    if not repeats or states != _global_states():
        raise _refusal(
            name,
            "has randomness of its own, or remembers earlier batches. A certificate needs "
            "independent views: take every random number from its argument `random`.",
        )
    if dependent and differs_alone(images[-1].expand_as(images)):
        raise _refusal(
            name,
            "shares a draw across the batch. A certificate needs independent views: give image i "
            "row i of `random(...)`, and make the same calls of `random` for every batch.",
        )
    if dependent:
        raise _refusal(
            name,
            "mixes the images of a batch. A certificate needs each view to depend on its own "
            "image alone, which rules out mixup and batch statistics.",
        )


def _images(shape: Sequence[int]) -> Tensor:
    """Noise of several brightnesses, with one black image and one white."""
    images = torch.rand(_IMAGES, *shape, generator=torch.Generator().manual_seed(0))
    images *= torch.linspace(0.3, 1, _IMAGES).view(-1, 1, 1, 1)
    images[2], images[3] = 0, 1
    return images


def _uniform(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Some rows are near 0 or near 1, so that a branch that is rarely taken is tried too."""
    numbers = torch.rand(_IMAGES, *shape, generator=generator)
    numbers[1::8] = _RARE * (1 + numbers[1::8]) / 2
    numbers[6::8] = 1 - _RARE * (1 + numbers[6::8]) / 2
    return numbers.clamp_(min=2**-24)


def _global_states() -> bytes:
    states = torch.get_rng_state().numpy(), np.random.get_state(), python_random.getstate()
    return pickle.dumps(states)


def _refusal(name: str, fault: str) -> InputError:
    return InputError(f"augment.name: {name} {fault}")
