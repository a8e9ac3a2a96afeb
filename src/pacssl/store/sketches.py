"""Sketches of what a user's encoder, loss, augmentation, objective or bound holds and computes.

A sketch is a few random projections of a tensor. It comes with the distance by which rounding may
move it, so that another machine recognises it. A part of a recipe is summed up by a sketch of each
of its tensors, and of its output on a fixed input.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from pacssl.augment.augmentation import build_custom_step
from pacssl.config.recipe import PriorRecipe, Recipe, loss_of
from pacssl.losses.loss import Pairs
from pacssl.models.backbone import Preprocessed
from pacssl.models.encoder import instantiate_backbone
from pacssl.models.encoder_settings import Preprocessing
from pacssl.runtime.arithmetic import strict, strict_forward
from pacssl.runtime.tensors import Tensors, unit_length
from pacssl.store.function_checks import check_bound, check_objective
from pacssl.utils.plugins import seed_globally, watch_weight_files

Sketch = tuple[list[float], float]
"""The projections of a tensor, and the distance that rounding may explain."""
Sketches = dict[str, Sketch]
"""Sketches by the name and shape of their tensor."""

# These are relative. Between machines, float32 differs by about 1e-7 in a computed tensor, and by
# up to 1e-5 in a deep network's output.
_TENSOR_TOLERANCE = 1e-5
_OUTPUT_TOLERANCE = 1e-4
# An output may also move by _MARGIN times as far as this relative change of the input moves it.
_PERTURBATION = 1e-6
_MARGIN = 10
_PROJECTIONS = 3  # from each side of a matrix
# The sizes of the fixed inputs.
_IMAGES = 4
_PAIRS = 64
_MOST_VIEWS = 256
_MOST_VALUES_IN_VIEWS = 2**23


@strict
def sketch_part(part: str, recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    """Return the sketches of a recipe's `encoder`, `loss` or `augment`.

    `shape` is the height, width and channels of the images.
    """
    sketchers = {"encoder": _sketch_encoder, "loss": _sketch_loss, "augment": _sketch_augmentation}
    # Watch it already, since the user's code may read files on its first use only.
    with seed_globally(0), watch_part(part, recipe):
        return sketchers[part](recipe, shape)


@strict
def sketch_function(kind: str, path: str, recipe: Recipe) -> Sketches:
    """Return the sketches of the `objective` or `bound` at `path`. A faulty one raises an error."""
    loss = loss_of(recipe)
    with seed_globally(0):
        if kind == "objective":
            outputs = check_objective(path, loss, recipe.posterior.eta)
        else:
            outputs = check_bound(path, loss)
    return {
        f"{kind}: {name}": _sketch_tensor(output, _TENSOR_TOLERANCE)
        for name, output in outputs.items()
    }


def watch_part(part: str, recipe: PriorRecipe) -> AbstractContextManager[list[str]]:
    """Return a context that lists the files of weights which a part has read, or reads in it."""
    settings = getattr(recipe, part)
    given = settings.arguments if part == "encoder" else settings.parameters
    return watch_weight_files(settings.name, given)


def _sketch_encoder(recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    """A tensor that differs between two builds is initialised at random: only its shape counts."""
    settings, images = recipe.encoder, _fixed_images(_IMAGES, shape)
    images[-1] = 4 * images[-1] - 2  # as after a normalisation

    def build() -> nn.Module:
        module = instantiate_backbone(settings, shape).module.cpu().float().eval()
        if settings.has_preprocessing:
            steps = Preprocessing.model_validate(settings.preprocessing)
            module = Preprocessed(module, steps, tuple(shape)).eval()
        if not settings.frozen:
            with torch.no_grad():
                module(images.clone())  # a lazy layer gets its weights only now
        return module

    def features(module: nn.Module) -> Callable[[Tensor], Tensors]:
        return lambda inputs: {"features": strict_forward(module, inputs, trusted=False)}

    first = build()
    # Random weights in a frozen module are refused, unless they were asked for.
    second = first if settings.frozen and not settings.random_weights else build()
    tensors, others = _named_tensors(first), _named_tensors(second)
    sketches, replaced = {}, []
    for name, tensor in tensors.items():
        learnt = tensor.requires_grad and not settings.frozen
        random = not (first is second or torch.equal(tensor, others[name]))
        label = f"{name} {list(tensor.shape)}{' learnt' if learnt else ''}"
        sketches[label] = ([], 0.0) if random else _sketch_tensor(tensor, _TENSOR_TOLERANCE)
        if random or (learnt and not tensor.any()):  # a weight of zero hides its whole branch
            replaced += [tensor, others[name]]
    with _fill_temporarily(replaced):
        return sketches | _sketch_outputs(images, features(first), features(second))


def _sketch_loss(recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    loss = loss_of(recipe)

    def terms(embeddings: Tensor) -> Tensors:
        pairs = Pairs(unit_length(embeddings))
        scalars = [limit for limits in loss.ranges().values() for limit in limits]
        scalars += [loss.constant(), float(loss.value(pairs))]
        return loss.terms(pairs) | {"ranges, constant and value": torch.tensor(scalars)}

    # The first coordinates dominate, so that the cosines spread from −1 to 1.
    first_view, change = _fixed_noise(2, _PAIRS, loss.dim) / torch.arange(1, loss.dim + 1)
    second_view = first_view + change * torch.linspace(0, 3, _PAIRS)[:, None]
    return _sketch_outputs(torch.cat([first_view, second_view]), terms, terms)


def _sketch_augmentation(recipe: PriorRecipe, shape: Sequence[int]) -> Sketches:
    step = build_custom_step(recipe.augment)
    count = min(max(_MOST_VALUES_IN_VIEWS // math.prod(shape), _IMAGES), _MOST_VIEWS)

    def views(images: Tensor) -> Tensors:
        generator = np.random.RandomState(0)

        def random(*size: int) -> Tensor:
            """Uniform numbers, stratified over the images so that a changed probability shows."""
            strata = generator.permutation(count).reshape(-1, *[1] * len(size)) / count
            numbers = torch.tensor(strata).float() + torch.tensor(generator.rand(1, *size)).float()
            return numbers.frac_().clamp_(min=2**-24)

        assert step
        return {"views": step.apply(images, random)}

    return _sketch_outputs(_fixed_images(count, shape), views, views)


@torch.no_grad()
def _sketch_outputs(
    inputs: Tensor, first: Callable[[Tensor], Tensors], second: Callable[[Tensor], Tensors]
) -> Sketches:
    """Sketch the outputs of `first`. Its double `second` shows how far rounding moves them."""
    perturbed = second(inputs * (1 + _PERTURBATION * _fixed_noise(*inputs.shape)))
    moved = {name: _sketch_tensor(output, 0)[0] for name, output in perturbed.items()}
    sketches = {}
    for name, output in first(inputs.clone()).items():
        values, tolerance = _sketch_tensor(output, _OUTPUT_TOLERANCE)
        tolerance = max(tolerance, _MARGIN * math.dist(values, moved[name]))
        sketches[f"output: {name} {list(output.shape)}"] = values, tolerance
    return sketches


def _sketch_tensor(tensor: Tensor, tolerance: float) -> Sketch:
    """Gaussian projections, which keep distances in the mean square (Johnson and Lindenstrauss)."""
    if not tensor.numel():
        return [], 0.0
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    matrix = torch.atleast_2d(real.detach()).flatten(1).double().nan_to_num(0, 1, -1)
    left, right = (_fixed_noise(side, _PROJECTIONS).double() for side in matrix.shape)
    values = left.T @ matrix @ right / _PROJECTIONS
    return values.flatten().tolist(), tolerance * float(matrix.norm())


def _named_tensors(module: nn.Module) -> Tensors:
    return dict(module.named_parameters()) | dict(module.named_buffers())


@contextmanager
def _fill_temporarily(tensors: list[Tensor]) -> Iterator[None]:
    """Give the tensors fixed values, and restore them: a user's module may be a shared object."""
    originals = [tensor.detach().clone() for tensor in tensors]
    try:
        for tensor in tensors:
            fan_in = math.prod(tensor.shape[1:])
            values = _fixed_noise(*tensor.shape) / fan_in**0.5
            tensor.detach().copy_(values * tensor.is_floating_point())  # integers become zeros
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.detach().copy_(original)


def _fixed_images(count: int, shape: Sequence[int]) -> Tensor:
    """Images in [0, 1], channels first, each with a colour, a gradient and noise."""
    height, width, channels = shape
    colours, slopes = _fixed_noise(2, count, channels, 1, 1)
    ramp = torch.linspace(-1, 1, height)[:, None] + torch.linspace(-1, 1, width)
    return (colours + slopes * ramp + _fixed_noise(count, channels, height, width) / 2).sigmoid()


def _fixed_noise(*shape: int) -> Tensor:
    return torch.from_numpy(np.resize(_normal_numbers(), shape))


@cache
def _normal_numbers() -> np.ndarray:
    # NumPy never changes RandomState's stream. The count is prime, so that no row repeats another.
    return np.random.RandomState(0).standard_normal(65_521).astype(np.float32)
