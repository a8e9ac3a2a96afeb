"""A stand-in for one CUDA card, so that the code for GPUs runs on any machine.

Tensors stay on the CPU, but those that were sent to the card say so, and pass that on to whatever
is computed from them. As on a real card, mixing devices is an error. Missing kernels, rounding and
speed take a real card.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD, CPU = torch.device("cuda", 0), torch.device("cpu")
_PLACE = {"device": CARD, "is_cuda": True, "is_cpu": False}
_ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _is_on_card(tensor):
    """Kept with the storage, which views and parameters share."""
    return hasattr(tensor.untyped_storage(), "on_card")


def _put_on_card(result, but=()):
    kept = [tensor.untyped_storage() for tensor in but]
    for storage in (tensor.untyped_storage() for tensor in _tensors(result)):
        if not any(storage is other for other in kept):
            storage.on_card = True
    return result


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = CARD if torch.device(device).type == "cuda" else CPU

    @property
    def device(self):
        return self._device


class _Devices(TorchFunctionMode):
    def __init__(self, counts):
        super().__init__()
        self._counts = counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return _moved(*args, *([] if name == "to" else [name]), **kwargs)
        inputs = _tensors(args, kwargs)
        there = any(map(_is_on_card, inputs))
        if there and name == "__get__" and function.__self__.__name__ in _PLACE:
            return _PLACE[function.__self__.__name__]
        if there and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A tensor on the card cannot become an array.")
        if there and name in ("numpy", "__array__"):
            return function(args[0].detach().clone())
        if there and name not in _ACROSS_DEVICES:
            _refuse_mixing(name, args, inputs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        if kwargs.get("generator") and there != (kwargs["generator"].device == CARD):
            raise RuntimeError(f"{name} was given a generator of the other device.")
        result = function(*args, **kwargs)
        self._counts["calls"] += there
        return _put_on_card(result, but=inputs) if there else result


def _refuse_mixing(name, args, inputs):
    """Single numbers, and the indices into a tensor on the card, may come from the CPU."""
    if name == "__setitem__" and not _tensors(args[1]):  # a plain copy
        return
    if name in ("__getitem__", "__setitem__") and _is_on_card(args[0]):
        inputs = _tensors(args[2:])
    if any(tensor.ndim and not _is_on_card(tensor) for tensor in inputs):
        raise RuntimeError(f"{name} was given tensors on two devices.")


def _moved(tensor, *args, copy=False, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    there = _is_on_card(tensor) if device is None else device.type == "cuda"
    there = _is_on_card(args[0]) if args and isinstance(args[0], Tensor) else there
    copy, layout = copy or there != _is_on_card(tensor), layout or torch.preserve_format
    result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout)
    return _put_on_card(result) if there else result


@contextmanager
def simulated_card():
    """Gives a count of the `calls` that computed on the card."""
    counts = Counter()
    cuda = {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda card: None,
        "get_device_name": lambda card: "simulated card",
        "get_device_capability": lambda card: (9, 0),
        "get_device_properties": lambda card: SimpleNamespace(uuid=f"simulated-{id(counts)}"),
        "mem_get_info": lambda card: (2**36, 2**36),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch.object(torch, "Generator", _Generator))
        stack.enter_context(patch("pacssl.runtime.devices.usable_gpus", lambda only: [0]))
        stack.enter_context(_Devices(counts))
        yield counts
