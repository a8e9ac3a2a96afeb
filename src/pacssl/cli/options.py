"""The flags that several commands share, and their translation into the keys of a config.

Each flag is declared once, as a field of a settings class that is marked with `Flag`.
"""

import argparse
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel

from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Flag
from pacssl.utils.storage import Record

ENCODER_HELP = "timm/NAME, torchvision/NAME, a Hugging Face ORGANISATION/NAME, or module:Class"


class Option(NamedTuple):
    """A flag, and the keywords with which `add_argument` declares it."""

    flag: str
    keywords: dict[str, Any]


def _options_of(*models: type[BaseModel]) -> dict[str, Option]:
    """Return the options of these settings classes, by the key that each one sets."""
    options = {}
    for key, field in (item for model in models for item in model.model_fields.items()):
        for mark in (mark for mark in field.metadata if isinstance(mark, Flag)):
            summary = (field.description or "").partition("\n")[0].replace("%", "%%")
            keywords: Record = {"dest": key, "help": summary, "default": None}
            keywords |= _keywords_for_type(field.annotation)
            if mark.metavar:
                keywords["metavar"] = mark.metavar
            options[key] = Option(mark.name or "--" + key.replace("_", "-"), keywords)
    return options


def _keywords_for_type(annotation: Any) -> dict[str, Any]:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _keywords_for_type(next(kind for kind in inner if kind is not NoneType))
    if origin is Literal:
        return {"type": type(inner[0]), "choices": inner}
    if origin is list:
        return _keywords_for_type(inner[0]) | {"action": "append"}
    if origin is tuple:
        return _keywords_for_type(inner[0]) | {"nargs": "+" if ... in inner else len(inner)}
    if origin is dict:
        return {"type": _parse_json_object}
    return {"action": "store_true"} if annotation is bool else {"type": annotation}


def _parse_json_object(text: str) -> object:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    # The message does not quote the text, which may hold a secret.
    raise argparse.ArgumentTypeError("""must be a JSON object, such as '{"width": 32}'""")


READING_OPTIONS = _options_of(DataSettings)
ENCODER_OPTIONS = _options_of(EncoderSettings, Preprocessing)
_GUARANTEE_OPTIONS = _options_of(CertificateSettings)
FLAGS = {
    key: option.flag
    for key, option in (READING_OPTIONS | ENCODER_OPTIONS | _GUARANTEE_OPTIONS).items()
}
"""The flag that sets each key."""


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read, group and split a data set."""
    _add_group(parser, "reading the data", READING_OPTIONS)


def add_encoder_options(parser: argparse.ArgumentParser) -> Any:
    """Add the flags that describe a pretrained encoder, and return their argument group."""
    return _add_group(parser, "pretrained encoder", ENCODER_OPTIONS)


def add_guarantee_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say what to certify, and with what probability."""
    _add_group(parser, "guarantees", _GUARANTEE_OPTIONS)


def _add_group(parser: argparse.ArgumentParser, title: str, options: dict[str, Option]) -> Any:
    group = parser.add_argument_group(title)
    for option in options.values():
        group.add_argument(option.flag, **option.keywords)
    return group


def given_keys(keys: Iterable[str], arguments: argparse.Namespace) -> Record:
    """Return those of the `keys` whose flags were given, with their values."""
    return {key: value for key in keys if (value := getattr(arguments, key)) is not None}


def dataset_keys(path: str, arguments: argparse.Namespace) -> Record:
    """Return a config's entry for the data set at `path`, as the flags describe it."""
    return {"path": path} | given_keys(READING_OPTIONS, arguments)


def certificate_keys(arguments: argparse.Namespace) -> Record:
    """Return the keys of a config's `certificate` block that the flags set."""
    return given_keys(_GUARANTEE_OPTIONS, arguments)


def encoder_keys(name: str, arguments: argparse.Namespace) -> Record:
    """Return a config's `encoder` block for a pretrained encoder, as the flags describe it.

    With such an encoder, `--size` and `--channels` describe its input.
    """
    given = given_keys((*ENCODER_OPTIONS, "size", "channels"), arguments)
    if {"weights", "random_weights"} <= set(given):
        raise InputError("--weights and --random-weights exclude each other.")
    preprocessing = {key: given.pop(key) for key in Preprocessing.model_fields if key in given}
    if "arguments" in given and "/" in name:
        given["arguments"] = _move_token_to_environment(given["arguments"])
    return with_absolute_paths({"name": name, "preprocessing": preprocessing} | given, "encoder")


def _move_token_to_environment(arguments: Record) -> Record:
    """Return a published model's arguments without the Hub token, which must not be stored.

    Jobs inherit it as HF_TOKEN instead.
    """
    arguments = dict(arguments)
    for key in ("token", "use_auth_token"):
        if isinstance(arguments.get(key), str):
            os.environ["HF_TOKEN"] = arguments.pop(key)
    return arguments


def with_absolute_paths(node: Any, key: str = "") -> Any:
    """Return a config, or its part under `key`, with absolute paths, to run in another folder."""
    if isinstance(node, dict):
        if key in ("arguments", "loss", "augment"):  # these hold parameters of the user's code
            return node
        # A block's `name` is treated like the short form, as in `encoder: NAME`.
        return {k: with_absolute_paths(v, key if k == "name" else k) for k, v in node.items()}
    if isinstance(node, list):
        return [with_absolute_paths(entry, key) for entry in node]
    if not isinstance(node, str):
        return node
    is_model_folder = key == "encoder" and "/" in node and Path(node).expanduser().is_dir()
    is_path = is_model_folder or key in ("path", "labels", "weights")
    return str(Path(node).expanduser().absolute()) if is_path else node


def spell_keys_as_flags(message: str) -> str:
    """Rewrite the config keys in an error message as flags: `group: x` becomes `--group x`."""

    def as_flag(match: re.Match[str]) -> str:
        value = "" if match[2] in (None, "true") else f" {match[2]}"
        return f"`{FLAGS[match[1]]}{value}`"

    keys = "|".join(FLAGS)
    message = re.sub(f"`({keys})(?:: ([^`\n]*))?`", as_flag, message)
    # Validation errors put "--" before a key, which may not be spelt like its flag.
    message = re.sub(f"--({keys})(?=[:.])", lambda match: FLAGS[match[1]], message)
    return message.replace("--`", "`").replace("`path`", "the path")
