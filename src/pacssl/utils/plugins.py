"""Users' own code, named in a config as `module:Class`. Nothing that reads a record comes here."""

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from pacssl.utils.errors import InputError
from pacssl.utils.reads import weights_read
from pacssl.utils.schema import Model

_READ_ON_IMPORT: WeakKeyDictionary[ModuleType, list[str]] = WeakKeyDictionary()
_READ_IN_USE: WeakKeyDictionary[ModuleType, dict[str, list[str]]] = WeakKeyDictionary()


def split_import_path(path: str) -> tuple[str, str]:
    """`package.module:Class` or `package.module.Class`, as module and attribute."""
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    return module, attribute


def search_working_directory() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def imported(path: str) -> Any:
    """What a module draws at random while it is imported is the same in every job."""
    search_working_directory()
    module, attribute = split_import_path(path)
    try:
        if module not in sys.modules:
            _import(module)
        return getattr(sys.modules[module], attribute)
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"Cannot import {path}: {error!r}. Its file must be in the working directory, or its "
            "folder on PYTHONPATH."
        ) from error


def _import(module: str) -> None:
    files: list[str] = []
    with seeded(0), weights_read(files):
        before = set(sys.modules)
        importlib.import_module(module)
    for name in sys.modules.keys() - before if files else ():
        if isinstance(new := sys.modules[name], ModuleType):
            _READ_ON_IMPORT[new] = files


@contextmanager
def weights_read_by(path: str, arguments: object) -> Iterator[list[str]]:
    """The files of weights that this code has read, for a block that builds or calls it.

    Its import and earlier such blocks count too, since it may read a file once and keep it.
    """
    imported(path)
    module = sys.modules[split_import_path(path)[0]]
    uses = _READ_IN_USE.setdefault(module, {})
    files = uses.setdefault(f"{path} {arguments}", [*_READ_ON_IMPORT.get(module, ())])
    with weights_read(files):
        yield files


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch, and restore them afterwards."""
    import numpy as np
    import torch

    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def subclass(path: str, base: type[Model]) -> type[Model]:
    found = imported(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path} must be a subclass of pacssl.{base.__name__}.")
    if lacking := sorted(found.__abstractmethods__):
        raise InputError(f"{path} must define {' and '.join(lacking)}.")
    return found
