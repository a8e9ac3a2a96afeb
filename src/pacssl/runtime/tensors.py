"""Moving arrays to a device, scaling embeddings, and working with a module's tensors."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from types import CellType, FunctionType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]
"""Tensors by name."""

Module = TypeVar("Module", bound=nn.Module)

_UPLOAD_ROWS = 4096
_NO_CHECKPOINTS = (
    "Gradient checkpointing inside a GaussianModule would recompute with other weights than those "
    "that were drawn. Turn it off, or checkpoint the call of the whole GaussianModule."
)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device without blocking.

    Use it for indices too: indexing a GPU tensor by an array makes the host wait for the GPU.
    """
    return torch.from_numpy(np.array(array)).to(device, non_blocking=True)


class Feeder:
    """Delivers rows of an array or tensor of images to a device.

    The images stay where they are, for example in a memory-mapped file, and are read a batch at a
    time. They are uploaded once instead if they fit in a quarter of a GPU's free memory.
    """

    def __init__(self, images: np.ndarray | Tensor, device: torch.device) -> None:
        self.device = device
        self._images = images
        self._uploaded: Tensor | None = None
        if isinstance(images, Tensor) and images.device == device:
            self._uploaded = images
        elif device.type == "cuda" and 4 * images.nbytes < torch.cuda.mem_get_info(device)[0]:
            self._uploaded = self._read(slice(0)).new_empty(images.shape)
            for start in range(0, len(images), _UPLOAD_ROWS):
                rows = slice(start, start + _UPLOAD_ROWS)
                self._uploaded[rows] = self._read(rows)

    def __len__(self) -> int:
        return len(self._images)

    def take(self, rows: np.ndarray) -> Tensor:
        """Return the images with these row numbers, on the device."""
        if self._uploaded is None:
            return self._read(rows)
        return self._uploaded[to_device(rows, self.device)]

    def order(self, batch_size: int, seed: int) -> np.ndarray:
        """Return one epoch's row numbers as (batches, batch_size). A partial batch is dropped."""
        order = np.random.default_rng(seed).permutation(len(self))
        return order[: len(self) // batch_size * batch_size].reshape(-1, batch_size)

    def batches(self, batch_size: int, seed: int, skip: int = 0) -> Iterator[Tensor]:
        """Yield the batches of images that `order` gives, except for the first `skip`."""
        batches = self.order(batch_size, seed)[skip:]
        if self._uploaded is None:
            return map(self._read, batches)
        return map(self._uploaded.__getitem__, to_device(batches, self.device))

    def _read(self, rows: slice | np.ndarray) -> Tensor:
        if isinstance(self._images, Tensor):
            return self._images[rows].to(self.device)
        return to_device(self._images[rows], self.device)


def unit_length(vectors: Tensor) -> Tensor:
    """Scale each row to length 1, since every bound assumes embeddings on the unit sphere.

    A row of zeros becomes the first coordinate axis. A row that is not finite stays so.
    """
    largest = vectors.detach().abs().amax(1, keepdim=True)
    is_zero = largest == 0
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    scaled = vectors / (largest + is_zero)
    scaled = torch.cat([scaled[:, :1] + is_zero, scaled[:, 1:]], dim=1)
    return scaled / scaled.norm(dim=1, keepdim=True)


def named_tensors(module: nn.Module) -> Tensors:
    """Return all parameters and buffers of a module. A tied tensor is listed once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def learnable_parameters(module: nn.Module) -> Tensors:
    """Return the parameters that require a gradient. A tied parameter is listed once."""
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def call_with(module: nn.Module, weights: Tensors, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Call a module with these weights in place of its parameters, each cast to the other's type.

    The names are those of `named_parameters`. `functional_call` could tie the weights itself, but
    then fails to restore a layer that the module holds twice.
    """
    stand_ins = {
        id(p): weights[n].to(p.dtype) for n, p in module.named_parameters() if n in weights
    }
    tied = {
        name: stand_ins[id(parameter)]
        for prefix, layer in module.named_modules()
        for name, parameter in layer.named_parameters(prefix, False, remove_duplicate=False)
        if id(parameter) in stand_ins
    }
    with ExitStack() as stack:
        with suppress(RuntimeError):  # a checkpoint around this whole call, which is sound
            stack.enter_context(torch.autograd.graph.disable_saved_tensors_hooks(_NO_CHECKPOINTS))
        return torch.func.functional_call(module, tied, args, kwargs, tie_weights=False)


def checksum(tensor: Tensor) -> int:
    """Return the CRC-32 of a tensor's values, on any device, and with real ones as float32."""
    if tensor.is_meta:
        return 0
    values = tensor.detach().cpu().to_dense()
    values = values.float() if values.is_floating_point() else values
    return zlib.crc32(values.contiguous().numpy().data)


@contextmanager
def restoring(tensors: Tensors) -> Iterator[None]:
    """Give these tensors their present values back at the end of the block."""
    originals = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    try:
        yield
    finally:
        for name, tensor in tensors.items():
            tensor.data.copy_(originals[name])


def copy_module(module: Module) -> Module:
    """Return a deep copy of a module, including two kinds that `deepcopy` gets wrong.

    `deepcopy` refuses the computed weights of weight normalisation and pruning. It also leaves a
    hook or lambda that refers to the module pointing at the original, and so at its weights.
    """
    copies: dict[int, Any] = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    copy = deepcopy(module, copies)
    for layer in copy.modules():
        attributes = vars(layer)
        # Hooks are kept in dictionaries among the attributes.
        for holder in [attributes, *(v for v in attributes.values() if isinstance(v, dict))]:
            for key, value in holder.items():
                if isinstance(value, FunctionType) and value.__closure__:
                    holder[key] = _redirect_closure(value, copies)
    return copy


def _redirect_closure(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """Return the function with each captured object replaced by its copy, if it has one."""

    def redirect(cell: CellType) -> CellType:
        try:
            return CellType(copies[id(cell.cell_contents)])
        except (KeyError, ValueError):  # not copied, or a variable that was never assigned
            return cell

    closure = tuple(map(redirect, function.__closure__ or ()))
    result = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, closure
    )
    result.__kwdefaults__ = function.__kwdefaults__
    vars(result).update(vars(function))
    return result
