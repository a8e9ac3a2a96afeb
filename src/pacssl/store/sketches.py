"""What a user's encoder, loss or augmentation holds and computes, in a few numbers for each tensor.

Each function returns a sketch of every tensor, and of the output on a fixed input. A sketch says
how much it may differ by rounding, so that another machine recognises it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from pacssl.augment.augmentation import own_augmentation
from pacssl.config.recipe import PriorRecipe
from pacssl.losses.pairs import Pairs
from pacssl.losses.registry import loss_of
from pacssl.models.encoder_settings import Preprocessing
from pacssl.models.pretrained import Prepared
from pacssl.models.resolver import built
from pacssl.models.sphere import unit
from pacssl.runtime.float32 import strict, strict_forward
from pacssl.runtime.tensors import Tensors
from pacssl.utils.plugins import seed_globally, watch_weight_files

Sketches = dict[str, tuple[list[float], float]]
"""By a tensor's name and shape: projections of it, and the distance that rounding may explain."""

# Relative. Between machines, float32 differs by about 1e-7 in a computed tensor, and by up to
# 1e-5 in a deep network's output.
_TENSOR_TOLERANCE, _OUTPUT_TOLERANCE = 1e-5, 1e-4
_PERTURBATION, _MARGIN = 1e-6, 10
_PROJECTIONS = 3  # from each side of a matrix
_IMAGES, _PAIRS, _MOST_VIEWS, _VALUES_IN_VIEWS = 4, 64, 256, 2**23


@strict
def sketch(part: str, recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    """Of the recipe's `encoder`, `loss` or `augment`. `shape` is height, width and channels."""
    with seed_globally(0), files_read(part, recipe):  # this is the code's first use
        return {"encoder": _encoder, "loss": _loss, "augment": _augmentation}[part](recipe, shape)


def files_read(part: str, recipe: PriorRecipe) -> AbstractContextManager[list[str]]:
    """The files of weights that this part of the recipe has read so far, or reads in the block."""
    settings = getattr(recipe, part)
    given = settings.arguments if part == "encoder" else settings.parameters
    return watch_weight_files(settings.name, given)


def _encoder(recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    """A tensor that differs between two builds is a random start. Only its shape counts."""
    settings, images = recipe.encoder, _images(_IMAGES, shape)
    images[-1] = 4 * images[-1] - 2  # as after a normalisation

    def build() -> nn.Module:
        module = built(settings, shape).module.cpu().float().eval()
        if settings.prepared:
            steps = Preprocessing.model_validate(settings.preprocessing)
            module = Prepared(module, steps, tuple(shape)).eval()
        if not settings.frozen:
            with torch.no_grad():
                module(images.clone())  # a lazy layer gets its weights only now
        return module

    def features(module: nn.Module) -> Callable[[Tensor], Tensors]:
        return lambda inputs: {"features": strict_forward(module, inputs, trusted=False)}

    first = build()
    # Random weights in a frozen module are refused, unless they were asked for.
    second = first if settings.frozen and not settings.random_weights else build()
    tensors, others, found, replaced = _tensors(first), _tensors(second), {}, []
    for name, tensor in tensors.items():
        learnt = tensor.requires_grad and not settings.frozen
        random = not (first is second or torch.equal(tensor, others[name]))
        label = f"{name} {list(tensor.shape)}{' learnt' if learnt else ''}"
        found[label] = ([], 0.0) if random else _sketch(tensor, _TENSOR_TOLERANCE)
        if random or (learnt and not tensor.any()):  # a weight of zero hides its whole branch
            replaced += [tensor, others[name]]
    with _filled(replaced):
        return found | _outputs(images, features(first), features(second))


def _loss(recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    loss = loss_of(recipe)

    def terms(embeddings: Tensor) -> Tensors:
        pairs = Pairs(unit(embeddings))
        stated = [limit for limits in loss.ranges().values() for limit in limits]
        stated += [loss.constant(), float(loss.value(pairs))]
        return loss.terms(pairs) | {"ranges, constant and value": torch.tensor(stated)}

    # The first coordinates dominate, so that the cosines spread from −1 to 1.
    a, change = _noise(2, _PAIRS, loss.dim) / torch.arange(1, loss.dim + 1)
    b = a + change * torch.linspace(0, 3, _PAIRS)[:, None]
    return _outputs(torch.cat([a, b]), terms, terms)


def _augmentation(recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    step = own_augmentation(recipe.augment)
    count = min(max(_VALUES_IN_VIEWS // math.prod(shape), _IMAGES), _MOST_VIEWS)

    def views(images: Tensor) -> Tensors:
        generator = np.random.RandomState(0)

        def random(*size: int) -> Tensor:
            """Stratified over the images, so that a small change of a probability shows."""
            strata = generator.permutation(count).reshape(-1, *[1] * len(size)) / count
            numbers = torch.tensor(strata).float() + torch.tensor(generator.rand(1, *size)).float()
            return numbers.frac_().clamp_(min=2**-24)

        assert step
        return {"views": step.apply(images, random)}

    return _outputs(_images(count, shape), views, views)


@torch.no_grad()
def _outputs(
    inputs: Tensor, first: Callable[[Tensor], Tensors], second: Callable[[Tensor], Tensors]
) -> Sketches:
    """`second` gets inputs that differ as by rounding, which shows how far that moves an output."""
    perturbed = second(inputs * (1 + _PERTURBATION * _noise(*inputs.shape)))
    moved = {name: _sketch(output, 0)[0] for name, output in perturbed.items()}
    found = {}
    for name, output in first(inputs.clone()).items():
        values, tolerance = _sketch(output, _OUTPUT_TOLERANCE)
        tolerance = max(tolerance, _MARGIN * math.dist(values, moved[name]))
        found[f"output: {name} {list(output.shape)}"] = values, tolerance
    return found


def _sketch(tensor: Tensor, tolerance: float) -> tuple[list[float], float]:
    """Gaussian projections, which keep distances in the mean square (Johnson and Lindenstrauss)."""
    if not tensor.numel():
        return [], 0.0
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    matrix = torch.atleast_2d(real.detach()).flatten(1).double().nan_to_num(0, 1, -1)
    left, right = (_noise(side, _PROJECTIONS).double() for side in matrix.shape)
    values = left.T @ matrix @ right / _PROJECTIONS
    return values.flatten().tolist(), tolerance * float(matrix.norm())


def _tensors(module: nn.Module) -> Tensors:
    return dict(module.named_parameters()) | dict(module.named_buffers())


@contextmanager
def _filled(tensors: list[Tensor]) -> Iterator[None]:
    """With fixed values for a while. A user's function may return the same module every time."""
    originals = [tensor.detach().clone() for tensor in tensors]
    try:
        for tensor in tensors:
            fan_in = math.prod(tensor.shape[1:])
            tensor.detach().copy_(_noise(*tensor.shape) / fan_in**0.5 * tensor.is_floating_point())
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.detach().copy_(original)


def _images(count: int, shape: Sequence[int]) -> Tensor:
    """(count, channels, height, width) in [0, 1], each with a colour, a slope and noise."""
    height, width, channels = shape
    colours, slopes = _noise(2, count, channels, 1, 1)
    ramp = torch.linspace(-1, 1, height)[:, None] + torch.linspace(-1, 1, width)
    return (colours + slopes * ramp + _noise(count, channels, height, width) / 2).sigmoid()


def _noise(*shape: int) -> Tensor:
    return torch.from_numpy(np.resize(_normal_numbers(), shape))


@cache
def _normal_numbers() -> np.ndarray:
    """NumPy never changes the stream of RandomState. A prime count repeats in step with no axis."""
    return np.random.RandomState(0).standard_normal(65_521).astype(np.float32)
