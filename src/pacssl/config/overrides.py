"""Snakemake's `--config KEY=VALUE`, read as the same keys would be in a config file."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from pacssl.config.file import parse_config
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

_OPTIONS = ("--config", "-C")
_KEY = re.compile(r"[A-Za-z_]\w+(\.\w+)*")
_NULLS = ("null", "Null", "NULL", "~")


def with_nested_keys(arguments: Iterable[str]) -> Iterator[str]:
    """Snakemake's arguments, with `prior.epochs=4` spelled as the block that it takes."""
    within = False
    for argument in arguments:
        if argument.startswith("--config="):
            yield "--config=" + _nested(argument.removeprefix("--config="))
            within = False
        elif argument.startswith("-"):
            within = argument in _OPTIONS
            yield argument
        else:
            yield _nested(argument) if within else argument


def _nested(entry: str) -> str:
    key, equals, text = entry.partition("=")
    if not (equals and _KEY.fullmatch(key)):
        raise InputError(
            f"--config takes KEY=VALUE, as in prior.epochs=4, and {entry!r} is not that. Name a "
            "target before --config."
        )
    first, *inner = key.split(".")
    if not inner:
        return entry
    value = _value(key, text)
    for name in reversed(inner):
        value = {name: value}
    return f"{first}={yaml.safe_dump(value, default_flow_style=True).strip()}"


def typed_overrides(config: Record, entries: Iterable[str]) -> Record:
    """`config` with numbers, booleans and `null` where Snakemake has left text from `entries`."""
    for entry in entries:
        key, _, text = entry.partition("=")
        if key in config and (text.startswith(("{", "[")) or text in _NULLS):
            typed = _value(key, text)
            config = config | {key: _retyped(config[key], yaml.load(text, yaml.BaseLoader), typed)}
    return config


def _value(key: str, text: str) -> Any:
    return parse_config(f"value: {text}", f"--config {key}")["value"]


def _retyped(present: Any, as_text: Any, typed: Any) -> Any:
    """Only where the text still stands: a later entry or an importing workflow may have its own."""
    if present == as_text:
        return typed
    if not (isinstance(present, dict) and isinstance(as_text, dict)):
        return present
    keys = present.keys() & as_text.keys() & typed.keys()
    return present | {key: _retyped(present[key], as_text[key], typed[key]) for key in keys}
