"""Check on synthetic images that a user's augmentation makes independent views.

A certificate needs each view to depend only on its own image and its own random numbers. These
checks find common mistakes, and prove nothing.
"""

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


def apply_custom_step(step: Augmentation, name: str, views: Tensor, random: Random) -> Tensor:
    """Apply a user's step, check its result, and return a copy that later steps may overwrite."""
    shape = tuple(views.shape)
    try:
        result = step.apply(views, random)
    except Exception as error:  # the user's code may raise anything
        raise _step_error(name, f"failed on views of shape {shape}: {error!r}.") from error
    if not isinstance(result, Tensor) or not result.is_floating_point():
        kind = getattr(result, "dtype", type(result).__name__)
        raise _step_error(name, f"gives {kind}. Return a torch tensor of floats.")
    if result.shape != shape:
        raise _step_error(
            name, f"changes the shape {shape} to {tuple(result.shape)}. Resize or pad it back."
        )
    return result.detach().to(torch.float32, copy=True)


def check_independent_views(step: Augmentation, name: str, shape: Sequence[int]) -> None:
    """Raise an error unless each view of a batch is what its image and numbers give alone.

    `shape` is (C, H, W). The check uses neither the data nor a run's random streams.
    """

    def views_of(images: Tensor, rows: slice = slice(None)) -> Tensor:
        generator = torch.Generator().manual_seed(1)

        def random(*size: int) -> Tensor:
            return _uniform(size, generator)[rows]

        return apply_custom_step(step, name, images[rows].clone(), random)

    def depends_on_batch(images: Tensor) -> bool:
        alone = [views_of(images, slice(row, row + 1)) for row in range(_IMAGES)]
        return not torch.allclose(torch.cat(alone), views_of(images), rtol=0, atol=_TOLERANCE)

    images = _synthetic_images(shape)
    first = views_of(images)
    if not first.isfinite().all():
        raise _step_error(
            name,
            "gives values that are not finite. It must handle plain black and white images too.",
        )
    # Only now, since the first call may import a module that draws random numbers.
    states = _global_generator_states()
    dependent = depends_on_batch(images)
    repeatable = all(torch.equal(first, views_of(images)) for _ in range(3))
    if not repeatable or states != _global_generator_states():
        raise _step_error(
            name,
            "has randomness of its own, or remembers earlier batches. A certificate needs "
            "independent views: take every random number from its argument `random`.",
        )
    # If it still depends on the batch when all images are the same, the numbers are the cause.
    if dependent and depends_on_batch(images[-1].expand_as(images)):
        raise _step_error(
            name,
            "shares a draw across the batch. A certificate needs independent views: give image i "
            "row i of `random(...)`, and make the same calls of `random` for every batch.",
        )
    if dependent:
        raise _step_error(
            name,
            "mixes the images of a batch. A certificate needs each view to depend on its own "
            "image alone, which rules out mixup and batch statistics.",
        )


def _synthetic_images(shape: Sequence[int]) -> Tensor:
    """Return noise of several brightnesses, with one black image and one white."""
    images = torch.rand(_IMAGES, *shape, generator=torch.Generator().manual_seed(0))
    images *= torch.linspace(0.3, 1, _IMAGES).view(-1, 1, 1, 1)
    images[2], images[3] = 0, 1
    return images


def _uniform(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Return uniform numbers with some rows near 0 or 1, so that rare branches are taken too."""
    numbers = torch.rand(_IMAGES, *shape, generator=generator)
    numbers[1::8] = _RARE * (1 + numbers[1::8]) / 2
    numbers[6::8] = 1 - _RARE * (1 + numbers[6::8]) / 2
    return numbers.clamp_(min=2**-24)


def _global_generator_states() -> bytes:
    states = torch.get_rng_state().numpy(), np.random.get_state(), python_random.getstate()
    return pickle.dumps(states)


def _step_error(name: str, problem: str) -> InputError:
    return InputError(f"augment.name: {name} {problem}")
