"""Users' own code, named in a config as `module:Class`. Nothing that reads a record comes here."""

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pacssl.errors import InputError
from pacssl.schema import Model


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
            with seeded(0):
                importlib.import_module(module)
        return getattr(sys.modules[module], attribute)
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"Cannot import {path}: {error!r}. Its file must be in the working directory, or its "
            "folder on PYTHONPATH."
        ) from error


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
