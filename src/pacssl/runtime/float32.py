"""Make float32 mean float32, and cuDNN repeatable.

PyTorch's switches for TF32 belong to the whole process, so a caller or a user's module may set
them at any time. They have an old form and a new one, and reading raises where the two disagree.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_BACKENDS: Any = torch.backends
_CUDNN, _ONEDNN = _BACKENDS.cudnn, _BACKENDS.mkldnn
_KERNELS = _BACKENDS.cuda.matmul, _CUDNN.conv, _CUDNN.rnn, _ONEDNN.matmul, _ONEDNN.conv, _ONEDNN.rnn


def set_strict() -> None:
    """For a process of our own. In the caller's, use `strict`."""
    torch.set_float32_matmul_precision("highest")
    _CUDNN.allow_tf32, _CUDNN.benchmark, _CUDNN.deterministic = False, False, True
    for kernel in _KERNELS:
        kernel.fp32_precision = "ieee"


def strict_forward(module: nn.Module, images: Tensor, trusted: bool) -> Tensor:
    """A module that is not `trusted` may turn TF32 on as it runs.

    The switches stay strict afterwards, for the loss and the backward pass.
    """
    if torch.compiler.is_compiling():
        return module(images)
    set_strict()
    if trusted:
        return module(images)
    with _BeforeEachOperation():
        features = module(images)
    set_strict()
    return features


class _BeforeEachOperation(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_compiling():
            set_strict()
        return func(*args, **kwargs or {})


def strict(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """It runs under strict switches and without autocast, and leaves both as they were."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        with _LOAN.taken(), ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            return function(*args, **kwargs)

    return wrapper


class _Loan:
    """Of the caller's switches. Where calls overlap, the last to end gives them back."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0

    @contextmanager
    def taken(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._note()
            self._calls += 1
            set_strict()
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._give_back()

    def _note(self) -> None:
        self._new = [kernel.fp32_precision for kernel in _KERNELS]
        for kernel in _KERNELS:  # so that the old switches can be read
            kernel.fp32_precision = "ieee"
        self._matmul = torch.get_float32_matmul_precision()
        try:
            allowed = _CUDNN.allow_tf32
        except RuntimeError:  # it disagrees with "ieee"
            allowed = True
        self._cudnn = allowed, _CUDNN.benchmark, _CUDNN.deterministic

    def _give_back(self) -> None:
        torch.set_float32_matmul_precision(self._matmul)
        _CUDNN.allow_tf32, _CUDNN.benchmark, _CUDNN.deterministic = self._cudnn
        for kernel, precision in zip(_KERNELS, self._new, strict=True):
            kernel.fp32_precision = "none"  # which follows the backend's own switch again
            if kernel.fp32_precision != precision:
                kernel.fp32_precision = precision


_LOAN = _Loan()
