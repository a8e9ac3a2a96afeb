"""Users' own code, named in a config as `module:Class`. Nothing that reads a record comes here."""

import importlib
import sys
from pathlib import Path
from typing import Any

from pacssl.errors import InputError
from pacssl.schema import Model


def split_import_path(path: str) -> tuple[str, str]:
    """`package.module:Class` or `package.module.Class`, as module and attribute."""
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    return module, attribute


def imported(path: str) -> Any:
    """The working directory is searched too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    module, attribute = split_import_path(path)
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"Cannot import {path}: {error!r}. Its file must be in the working directory, or its "
            "folder on PYTHONPATH."
        ) from error


def subclass(path: str, base: type[Model]) -> type[Model]:
    found = imported(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path} must be a subclass of pacssl.{base.__name__}.")
    if lacking := sorted(found.__abstractmethods__):
        raise InputError(f"{path} must define {' and '.join(lacking)}.")
    return found
