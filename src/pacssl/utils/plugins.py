"""Import a user's code that a config names as `module:name`, and notice if it loads weights.

Weights that the code loads by itself may have been trained on the certificate split, so the
caller must know of them. Reading a stored record never imports a user's code.
"""

import importlib
import inspect
import os
import random
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from pacssl.utils.errors import InputError
from pacssl.utils.schema import Model

_SAFETENSORS_READERS = ("safe_open.get_tensor", "safe_open.get_tensors", "safe_open.get_slice")
_CODE_AND_METADATA = re.compile(r"\.(py[cw]?|mo)$|\.(dist|egg)-info|__pycache__")
_PROGRAMS_AND_TIME_ZONES = b"\x7fELF", b"TZif"
_LONG_DECIMAL = re.compile(rb"(?<![\w.])\d{1,3}\.\d{4,}")
_MAX_DECIMALS_IN_SETTINGS = 8  # a mean and a standard deviation for three channels make six
_BYTES_INSPECTED = 2**16

# The weight files that each module has read: while it was imported, and in each use of its classes.
_read_on_import: WeakKeyDictionary[ModuleType, list[str]] = WeakKeyDictionary()
_read_in_use: WeakKeyDictionary[ModuleType, dict[str, list[str]]] = WeakKeyDictionary()
# For each block that is being watched, from the outermost, the files that it has opened.
_opened_files: list[list[str]] = []


def split_import_path(path: str) -> tuple[str, str]:
    """Split `package.module:name` into the module and the attribute.

    `package/module.py:name` and `package.module.name` mean the same.
    """
    module, separator, attribute = path.rpartition(":" if ":" in path else ".")
    if separator == ":":
        module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    return module, attribute


def normalise_function_path(path: str) -> str:
    """Return a config's `file:name` as `module:name`, or raise `ValueError` if it is not one."""
    module, name = split_import_path(path)
    if not (":" in path and name.isidentifier() and all(module.split("."))):
        raise ValueError(
            f"{path!r} is not `file:name`, for a function in a file that lies below the working "
            "directory or on PYTHONPATH"
        )
    return f"{module}:{name}"


def search_working_directory() -> None:
    """Let Python find modules in the working directory, after all installed ones."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_object(path: str) -> Any:
    """Import and return the object that `module:name` refers to."""
    search_working_directory()
    module, attribute = split_import_path(path)
    try:
        if module not in sys.modules:
            _import_module(module)
        return getattr(sys.modules[module], attribute)
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"Cannot import {path}: {error!r}. Its file must be in the working directory, or its "
            "folder on PYTHONPATH."
        ) from error


def import_subclass(path: str, base: type[Model]) -> type[Model]:
    """Import the class at `module:Class`, and check that it is a complete subclass of `base`."""
    cls = import_object(path)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise InputError(f"{path} must be a subclass of pacssl.{base.__name__}.")
    if missing := sorted(cls.__abstractmethods__):
        raise InputError(f"{path} must define {' and '.join(missing)}.")
    return cls


def import_function(
    path: str, arguments: Sequence[str], keywords: Sequence[str] = ()
) -> Callable[..., Any]:
    """Import the function at `module:name`, and check that it takes these `arguments` by position.

    Any further parameter must be one of the `keywords`, or have a default.
    """
    function = import_object(path)
    expected = f"{path} must be a function of ({', '.join(arguments)})"
    if keywords:
        expected += f", and of any of {', '.join(keywords)} by keyword"
    try:
        signature = inspect.signature(function)
        requested = requested_keywords(function, keywords, after=len(arguments))
        signature.bind(*arguments, **dict.fromkeys(requested))
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}: {error}.") from None
    for parameter, argument in zip(signature.parameters, arguments, strict=False):
        if parameter != argument and parameter in arguments:
            raise InputError(f"{expected}: it has `{parameter}` in the place of `{argument}`.")
    return function


def requested_keywords(
    function: Callable[..., Any], offered: Sequence[str], after: int
) -> Sequence[str]:
    """Return the `offered` keywords that a function takes, besides its first `after` parameters."""
    parameters = list(inspect.signature(function).parameters.values())[after:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return offered
    return [parameter.name for parameter in parameters if parameter.name in offered]


def _import_module(module: str) -> None:
    files: list[str] = []
    # With a fixed seed, what the module draws at random on import is the same in every job.
    with seed_globally(0), _watch_reads(files):
        before = set(sys.modules)
        importlib.import_module(module)
    if files:
        for name in sys.modules.keys() - before:
            if isinstance(new := sys.modules[name], ModuleType):
                _read_on_import[new] = files


@contextmanager
def seed_globally(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch, and restore them afterwards."""
    import numpy as np
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def watch_weight_files(path: str, arguments: object) -> Iterator[list[str]]:
    """Yield a list of the weight files that the class at `path` reads, complete after the block.

    The block should build or call the class with these `arguments`. The module's import and
    earlier such blocks count too, since the code may read a file once and keep its contents.
    """
    import_object(path)
    module = sys.modules[split_import_path(path)[0]]
    uses = _read_in_use.setdefault(module, {})
    files = uses.setdefault(f"{path} {arguments}", [*_read_on_import.get(module, ())])
    with _watch_reads(files):
        yield files


@contextmanager
def _watch_reads(files: list[str]) -> Iterator[None]:
    """Add to `files` each file that the block reads and that could hold weights, even on error."""

    def on_call(frame: FrameType, event: str, function: Any) -> None:
        # These open their files in compiled code, which raises no audit event.
        if event == "c_call" and function.__qualname__ in _SAFETENSORS_READERS:
            files.append("a safetensors file")
        elif event == "c_call" and function.__name__ == "import_ir_module":
            files.append("a TorchScript file")

    _install_audit_hook()
    opened: list[str] = []
    _opened_files.append(opened)
    profiler = sys.getprofile()
    sys.setprofile(on_call)
    try:
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        _opened_files.pop()
        files += filter(_could_hold_weights, dict.fromkeys(opened))


@cache  # only once, since an audit hook cannot be removed
def _install_audit_hook() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _opened_files and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                _opened_files[-1].append(str(Path(os.fsdecode(path)).absolute()))

    sys.addaudithook(on_event)


def _could_hold_weights(name: str) -> bool:
    """Whether a file holds binary data, or text with more numbers than settings would have."""
    with suppress(OSError, ValueError):
        path = Path(name)
        if path.is_file() and path.stat().st_size and not _CODE_AND_METADATA.search(name):
            with path.open("rb") as file:
                start = file.read(_BYTES_INSPECTED)
            if re.search(rb"[\x00-\x08]", start):
                return not start.startswith(_PROGRAMS_AND_TIME_ZONES)
            return len(set(_LONG_DECIMAL.findall(start))) > _MAX_DECIMALS_IN_SETTINGS
    return False
