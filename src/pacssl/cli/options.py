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
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Flag
from pacssl.utils.storage import Record

ENCODER_HELP = "timm/NAME, torchvision/NAME, a Hugging Face ORGANISATION/NAME, or module:Class"


def _fields_with_flags(*models: type[BaseModel]) -> dict[str, tuple[FieldInfo, Flag]]:
    return {
        key: (field, mark)
        for model in models
        for key, field in model.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Flag)
    }


READING_OPTIONS = _fields_with_flags(DataSettings)
ENCODER_OPTIONS = _fields_with_flags(EncoderSettings, Preprocessing)
GUARANTEE_OPTIONS = _fields_with_flags(CertificateSettings)
_OPTIONS = READING_OPTIONS | ENCODER_OPTIONS | GUARANTEE_OPTIONS
FLAGS = {key: mark.name or "--" + key.replace("_", "-") for key, (_, mark) in _OPTIONS.items()}
"""The flag that sets each key."""


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read, group and split a data set."""
    _add_group(parser, "reading the data", READING_OPTIONS)


def add_shared_options(parser: argparse.ArgumentParser) -> Any:
    """Add the flags for the data, the encoder and the guarantees. Return the encoder's group."""
    add_reading_options(parser)
    encoder_group = _add_group(parser, "pretrained encoder", ENCODER_OPTIONS)
    _add_group(parser, "guarantees", GUARANTEE_OPTIONS)
    return encoder_group


def _add_group(parser: argparse.ArgumentParser, title: str, keys: Iterable[str]) -> Any:
    group = parser.add_argument_group(title)
    for key in keys:
        field, mark = _OPTIONS[key]
        keywords = _keywords_for_type(field.annotation)
        if mark.metavar:
            keywords["metavar"] = mark.metavar
        summary = (field.description or "").partition("\n")[0].replace("%", "%%")
        group.add_argument(FLAGS[key], dest=key, default=None, help=summary, **keywords)
    return group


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


def given_keys(keys: Iterable[str], arguments: argparse.Namespace) -> Record:
    """Return those of the `keys` whose flags were given, with their values."""
    return {key: value for key in keys if (value := getattr(arguments, key)) is not None}


def dataset_keys(path: str, arguments: argparse.Namespace) -> Record:
    """Return a config's entry for the data set at `path`, as the flags describe it."""
    return {"path": path} | given_keys(READING_OPTIONS, arguments)


def encoder_keys(name: str, arguments: argparse.Namespace) -> Record:
    """Return a config's `encoder` block for a pretrained encoder, as the flags describe it.

    With such an encoder, `--size` and `--channels` describe its input.
    """
    given = given_keys((*ENCODER_OPTIONS, "size", "channels"), arguments)
    if {"weights", "random_weights"} <= set(given):
        raise InputError("--weights and --random-weights exclude each other.")
    preprocessing = {key: given.pop(key) for key in Preprocessing.model_fields if key in given}
    if "arguments" in given and "/" in name:
        # A Hub token must not be stored, so the jobs inherit it as HF_TOKEN instead.
        keywords = given["arguments"] = dict(given["arguments"])
        for key in ("token", "use_auth_token"):
            if isinstance(keywords.get(key), str):
                os.environ["HF_TOKEN"] = keywords.pop(key)
    return with_absolute_paths({"name": name, "preprocessing": preprocessing} | given, "encoder")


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
