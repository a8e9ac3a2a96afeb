"""How a device computes: the choice of precision, and float32 that really is float32.

PyTorch may replace float32 by the coarser TF32, and cuDNN may pick kernels that are not
repeatable. "Strict" here means that both are off. The switches belong to the whole process, so a
caller or a user's module may change them at any time. They have an old and a new interface, and
reading one raises an error where the two disagree.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pacssl.utils.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BACKENDS: Any = torch.backends
_CUDNN, _ONEDNN = _BACKENDS.cudnn, _BACKENDS.mkldnn
_KERNELS = _BACKENDS.cuda.matmul, _CUDNN.conv, _CUDNN.rnn, _ONEDNN.matmul, _ONEDNN.conv, _ONEDNN.rnn


def pick_precision(request: str, device: torch.device) -> str:
    """Resolve `auto`, `float32` or `bfloat16` to one of the last two.

    `auto` is bfloat16 only where the hardware has it, since emulating it is slower than float32.
    """
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    if request == "bfloat16" and device.type == "cuda" and not native:
        raise InputError(
            "This encoder computes in bfloat16, for which cuDNN needs a card of compute capability "
            f"8, and the {torch.cuda.get_device_name(device)} is older. Use a newer card or the "
            "CPU, or make the encoder with `precision: float32`."
        )
    if request != "auto":
        return request
    return "bfloat16" if native else "float32"


def set_strict() -> None:
    """Make the whole process strict. Code that runs in a caller's process uses `strict` instead."""
    torch.set_float32_matmul_precision("highest")
    _CUDNN.allow_tf32, _CUDNN.benchmark, _CUDNN.deterministic = False, False, True
    for kernel in _KERNELS:
        kernel.fp32_precision = "ieee"


def strict(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function to run strictly and without autocast, and to restore both afterwards."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        with _CALLERS_SWITCHES.overridden(), ExitStack() as stack:
            for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(device_type, enabled=False))
            return function(*args, **kwargs)

    return wrapper


def strict_forward(module: nn.Module, images: Tensor, trusted: bool) -> Tensor:
    """Call a module strictly, and leave the process strict for the loss and the backward pass.

    A module that is not `trusted` may turn TF32 on as it runs, so the switches are then set again
    before each of its operations.
    """
    if torch.compiler.is_compiling():
        return module(images)
    set_strict()
    if trusted:
        return module(images)
    with _StrictBeforeEachOperation():
        features = module(images)
    set_strict()
    return features


class _StrictBeforeEachOperation(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_compiling():
            set_strict()
        return func(*args, **kwargs or {})


class _SavedSwitches:
    """The caller's settings. Where strict calls overlap, the last one to end restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_calls = 0

    @contextmanager
    def overridden(self) -> Iterator[None]:
        with self._lock:
            if not self._active_calls:
                self._save()
            self._active_calls += 1
            set_strict()
        try:
            yield
        finally:
            with self._lock:
                self._active_calls -= 1
                if not self._active_calls:
                    self._restore()

    def _save(self) -> None:
        self._kernel_precisions = [kernel.fp32_precision for kernel in _KERNELS]
        for kernel in _KERNELS:  # so that the old interface can be read
            kernel.fp32_precision = "ieee"
        self._matmul_precision = torch.get_float32_matmul_precision()
        try:
            allow_tf32 = _CUDNN.allow_tf32
        except RuntimeError:  # it disagrees with "ieee"
            allow_tf32 = True
        self._cudnn = allow_tf32, _CUDNN.benchmark, _CUDNN.deterministic

    def _restore(self) -> None:
        torch.set_float32_matmul_precision(self._matmul_precision)
        _CUDNN.allow_tf32, _CUDNN.benchmark, _CUDNN.deterministic = self._cudnn
        for kernel, precision in zip(_KERNELS, self._kernel_precisions, strict=True):
            kernel.fp32_precision = "none"  # which makes it follow its backend's switch again
            if kernel.fp32_precision != precision:
                kernel.fp32_precision = precision


_CALLERS_SWITCHES = _SavedSwitches()
