"""`Augmenter`, which makes random views of whole batches on the device that uses them.

A certificate needs each view to depend only on its own image and its own random numbers. So every
image has its own row of those numbers, and a user's step is checked for this on synthetic images.
The check finds common mistakes, and proves nothing.
"""

import copy
import pickle
import random as python_random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pacssl.augment.augmentation import Augmentation, AugmentSettings, Random, build_custom_step
from pacssl.augment.transforms import (
    Blur,
    Rotation,
    draw_parameters,
    grayscale,
    jitter,
    resized_crop,
)
from pacssl.utils.errors import InputError

_IMAGES = 32  # on which a user's step is checked
_RARE = 1e-4  # how near to 0 or 1 some of the check's random numbers are
_TOLERANCE = 1e-4  # rounding may depend on the size of a batch


class Augmenter:
    """Turns uint8 images (N, H, W, C) into normalised float32 views (N, C, H, W), channels-last.

    `mean` and `std` have one entry for each channel, for pixels in [0, 1]. A user's own step is
    checked before it makes its first view, so no stage can use one that would void a certificate.
    `steps` are further built-in steps, which follow those of `settings`.
    """

    def __init__(
        self,
        settings: AugmentSettings,
        mean: Sequence[float],
        std: Sequence[float],
        device: torch.device,
        steps: Sequence[Augmentation] = (),
    ) -> None:
        if len(mean) not in (1, 3) or len(std) != len(mean) or not all(s > 0 for s in std):
            raise InputError(
                f"Cannot normalise with mean {list(mean)} and standard deviation {list(std)}: "
                "images need 1 or 3 channels, and none may be constant."
            )
        self.settings = settings
        self._custom_step = build_custom_step(settings)
        self._max_side: int | None = None
        self._checked_shapes: set[torch.Size] = set()
        self._steps: list[Augmentation] = []
        if settings.rotation:
            self._steps.append(Rotation(degrees=settings.rotation))
        if settings.blur_probability:
            self._steps.append(Blur(probability=settings.blur_probability))
        self._steps += steps
        self._mean = torch.tensor(mean, dtype=torch.float32, device=device).view(-1, 1, 1)
        self._scale = 1 / torch.tensor(std, dtype=torch.float32, device=device).view(-1, 1, 1)

    def for_training(self, min_crop_area: float | None, max_side: int | None = None) -> "Augmenter":
        """Return a copy with another smallest crop, or whose views are shrunk to `max_side`."""
        changed = copy.copy(self)
        area = min_crop_area or self.settings.min_crop_area
        changed.settings = self.settings.model_copy(update={"min_crop_area": area})
        changed._max_side = max_side
        return changed

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Return one view of each image, independent of all the others."""
        return self.augment(self._as_floats(images), generator)

    def augment(self, images: Tensor, generator: torch.Generator | None) -> Tensor:
        """The same for float32 images (N, H, W, C) with pixels in [0, 1], which it leaves alone."""
        count, height, width, _ = images.shape
        drawn = draw_parameters(self.settings, count, (height, width), images.device, generator)
        views = resized_crop(images, drawn.box, drawn.flip)
        if self._max_side and (scale := self._max_side / max(height, width)) < 1:
            size = [max(1, round(scale * length)) for length in (height, width)]
            views = interpolate(views, size, mode="bilinear", antialias=scale < 0.5)
        views = grayscale(jitter(views, drawn.jitter, drawn.order), drawn.grayscale)

        def random(*shape: int) -> Tensor:
            numbers = torch.rand(count, *shape, device=images.device, generator=generator)
            return numbers.clamp_(min=2**-24)  # never 0, so that a quantile function stays finite

        for step in self._steps:
            views = step.apply(views, random)
        if self._custom_step and (name := self.settings.name) and count:
            if (shape := views.shape[1:]) not in self._checked_shapes:
                check_independent_views(self._custom_step, name, shape)
                self._checked_shapes.add(shape)
            views = apply_custom_step(self._custom_step, name, views, random)
        return self._normalise(views)

    def clean(self, images: Tensor) -> Tensor:
        """Return the images without augmentation, but normalised like views."""
        return self._normalise(self._as_floats(images).permute(0, 3, 1, 2))

    def _normalise(self, views: Tensor) -> Tensor:
        planes = views.sub_(self._mean).mul_(self._scale).unbind(dim=1)
        return torch.stack(planes, dim=3).permute(0, 3, 1, 2)  # faster than a change of format

    def _as_floats(self, images: Tensor) -> Tensor:
        channels = len(self._mean)
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] != channels:
            raise InputError(
                f"Images must be uint8 of shape (count, height, width, {channels}), "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )
        return images.float().mul_(1 / 255)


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
            """Some rows are near 0 or 1, so that rare branches are taken too."""
            numbers = torch.rand(_IMAGES, *size, generator=generator)
            numbers[1::8] = _RARE * (1 + numbers[1::8]) / 2
            numbers[6::8] = 1 - _RARE * (1 + numbers[6::8]) / 2
            return numbers.clamp_(min=2**-24)[rows]

        return apply_custom_step(step, name, images[rows].clone(), random)

    def depends_on_batch(images: Tensor) -> bool:
        alone = [views_of(images, slice(row, row + 1)) for row in range(_IMAGES)]
        return not torch.allclose(torch.cat(alone), views_of(images), rtol=0, atol=_TOLERANCE)

    # Noise of several brightnesses, with one black image and one white.
    images = torch.rand(_IMAGES, *shape, generator=torch.Generator().manual_seed(0))
    images *= torch.linspace(0.3, 1, _IMAGES).view(-1, 1, 1, 1)
    images[2], images[3] = 0, 1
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


def _global_generator_states() -> bytes:
    states = torch.get_rng_state().numpy(), np.random.get_state(), python_random.getstate()
    return pickle.dumps(states)


def _step_error(name: str, problem: str) -> InputError:
    return InputError(f"augment.name: {name} {problem}")
