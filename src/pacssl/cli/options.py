"""The flags that commands share. Each is a field of a settings class that has a `Flag`."""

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

from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.models.encoder_settings import EncoderSettings, Preprocessing
from pacssl.utils.errors import InputError
from pacssl.utils.schema import Flag

Options = dict[str, tuple[str, dict[str, Any]]]
"""By a setting's key, its flag and the rest of the arguments for `add_argument`."""


def options_of(*models: type[BaseModel]) -> Options:
    options = {}
    for key, field in (item for model in models for item in model.model_fields.items()):
        for flag in (mark for mark in field.metadata if isinstance(mark, Flag)):
            summary = (field.description or "").partition("\n")[0].replace("%", "%%")
            option = {"dest": key, "help": summary, "default": None} | _parsing(field.annotation)
            if flag.metavar:
                option["metavar"] = flag.metavar
            options[key] = flag.name or "--" + key.replace("_", "-"), option
    return options


def _parsing(annotation: Any) -> dict[str, Any]:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _parsing(next(kind for kind in inner if kind is not NoneType))
    if origin is Literal:
        return {"type": type(inner[0]), "choices": inner}
    if origin is list:
        return _parsing(inner[0]) | {"action": "append"}
    if origin is tuple:
        return _parsing(inner[0]) | {"nargs": "+" if ... in inner else len(inner)}
    if origin is dict:
        return {"type": _json_object}
    return {"action": "store_true"} if annotation is bool else {"type": annotation}


def _json_object(text: str) -> object:
    """The message leaves the text out, since it may hold a secret."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    raise argparse.ArgumentTypeError("""must be a JSON object, such as '{"width": 32}'""")


ENCODER_HELP = "timm/NAME, torchvision/NAME, a Hugging Face ORGANISATION/NAME, or module:Class"
OPTIONS = options_of(DataSettings)
ENCODER_OPTIONS = options_of(EncoderSettings, Preprocessing)
GUARANTEE_OPTIONS = options_of(CertificateSettings)
FLAGS = {key: flag for key, (flag, _) in (OPTIONS | ENCODER_OPTIONS).items()}
_SPELLINGS = FLAGS | {key: flag for key, (flag, _) in GUARANTEE_OPTIONS.items()}


def add_options(parser: argparse.ArgumentParser, title: str, options: Options) -> Any:
    group = parser.add_argument_group(title)
    for flag, option in options.values():
        group.add_argument(flag, **option)
    return group


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "reading", OPTIONS)


def add_encoder_options(parser: argparse.ArgumentParser) -> Any:
    return add_options(parser, "pretrained encoder", ENCODER_OPTIONS)


def add_guarantee_options(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "guarantees", GUARANTEE_OPTIONS)


def given_keys(keys: Iterable[str], arguments: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(arguments, key)) is not None}


def data_source(path: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keys of a data set that the flags give."""
    return {"path": path} | given_keys(OPTIONS, arguments)


def guarantees(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keys of `certificate` that the flags give."""
    return given_keys(GUARANTEE_OPTIONS, arguments)


def encoder_keys(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keys of `encoder` that the flags give. `--size` is then the side of its input."""
    given = given_keys((*ENCODER_OPTIONS, "size", "channels"), arguments)
    if {"weights", "random_weights"} <= set(given):
        raise InputError("--weights and --random-weights exclude each other.")
    steps = {key: given.pop(key) for key in Preprocessing.model_fields if key in given}
    if "arguments" in given:
        given["arguments"] = token_to_environment(name, given["arguments"])
    return anchored({"name": name, "preprocessing": steps} | given, "encoder")


def with_flags(message: str) -> str:
    """Messages write a setting as `key` or `key: value`, which a command line spells as a flag."""

    def flag(match: re.Match[str]) -> str:
        value = "" if match[2] in (None, "true") else f" {match[2]}"
        return f"`{_SPELLINGS[match[1]]}{value}`"

    keys = "|".join(_SPELLINGS)
    message = re.sub(f"`({keys})(?:: ([^`\n]*))?`", flag, message)
    message = re.sub(
        f"--({keys})(?=[:.])", lambda match: _SPELLINGS[match[1]], message
    )  # of validation
    return message.replace("--`", "`").replace("`path`", "the path")


def anchored(node: Any, key: str = "") -> Any:
    """With absolute paths, for a workflow that runs in another folder."""
    if isinstance(node, dict):
        own = key not in ("arguments", "loss", "augment")  # whose keys are a user's parameters
        return {k: anchored(v, key if k == "name" else k) for k, v in node.items()} if own else node
    if isinstance(node, list):
        return [anchored(entry, key) for entry in node]
    if not isinstance(node, str):
        return node
    is_model = key == "encoder" and "/" in node and Path(node).expanduser().is_dir()
    is_path = is_model or key in ("path", "labels", "weights")
    return str(Path(node).expanduser().absolute()) if is_path else node


def token_to_environment(encoder: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A published encoder's arguments less the Hub token, which jobs inherit as HF_TOKEN."""
    kept = dict(arguments)
    for key in ("token", "use_auth_token"):
        if "/" in encoder and isinstance(kept.get(key), str):
            os.environ["HF_TOKEN"] = kept.pop(key)
    return kept
