"""Ceilings far above real use, so that a slip or a hostile file is refused before it can hang."""

from typing import Annotated, Any

import yaml
from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from pacssl.utils.errors import InputError

MAX_CHARACTERS = 250_000
MAX_DEPTH = 32
TOO_DEEP = (
    f"is nested more than {MAX_DEPTH} levels deep, or has an alias that contains itself. "
    "Write its keys out plainly."
)
TOO_LONG = (
    f"has more than {MAX_CHARACTERS:,} characters, with its aliases written out. "
    "Use lists as grid axes, or split the study."
)


def within(low: int, high: int) -> WrapValidator:
    """For a whole number. Every refusal states the range."""

    def check(given: Any, as_int: ValidatorFunctionWrapHandler) -> int:
        try:
            # YAML reads 1e5 as text.
            number = as_int(float(given) if isinstance(given, str) and "e" in given else given)
            if low <= number <= high:
                return number
        except ValueError:
            pass
        raise ValueError(f"use a whole number from {low:,} to {high:,}, not {given!r:.40}")

    return WrapValidator(check)


Epochs = Annotated[int, within(0, 100_000)]
Repeats = Annotated[int, within(1, 100_000)]
Images = Annotated[int, within(1, 10**9)]
Seed = Annotated[int, within(0, 2**64 - 1)]


def check_config(config: Any, source: str = "The config") -> None:
    """Refuse a parsed config, or its YAML nodes, if it is circular, too deep or too large."""
    size, waiting = 0, [(config, 0)]
    while waiting:
        item, depth = waiting.pop()
        if isinstance(item, yaml.MappingNode):
            item = [node for pair in item.value for node in pair]
        elif isinstance(item, yaml.Node):
            item = item.value
        elif isinstance(item, dict):
            item = [*item, *item.values()]
        if isinstance(item, list | tuple):
            waiting += [(child, depth + 1) for child in item]
        size += len(item) if isinstance(item, str | list | tuple) else 0
        if depth > MAX_DEPTH or size > MAX_CHARACTERS:
            raise InputError(f"{source} {TOO_DEEP if depth > MAX_DEPTH else TOO_LONG}")
