"""Small operations on tensors and modules that several packages share."""

from copy import deepcopy
from types import CellType, FunctionType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]
"""Tensors by name."""

Module = TypeVar("Module", bound=nn.Module)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device without blocking.

    Use it for indices too: indexing a GPU tensor by an array makes the host wait for the GPU.
    """
    return torch.from_numpy(np.array(array)).to(device, non_blocking=True)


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
