"""Options that say where a user's images are and how to read them."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from pacssl.errors import InputError

OPTIONS: dict[str, dict[str, Any]] = {
    "labels": {"metavar": "TABLE", "help": "a table of file names and labels"},
    "label_column": {"metavar": "COLUMN", "help": "the column that holds the labels"},
    "exclude_labels": {
        "metavar": "LABEL",
        "action": "append",
        "help": "leave out the images with this label; may be repeated",
    },
    "group": {"metavar": "COLUMN", "help": "the column that says which images belong together"},
    "group_pattern": {
        "metavar": "REGEX",
        "help": "searched in each relative path; its first capture names the image's group",
    },
    "copies": {
        "choices": ("group", "keep"),
        "help": "join copies of an image into a group (default), or count each file as a draw",
    },
    "size": {"type": int, "help": "side of the square that images are resized to"},
    "channels": {"type": int, "choices": (1, 3), "help": "gray or colour"},
    "pixel_range": {
        "type": int,
        "nargs": 2,
        "metavar": ("BLACK", "WHITE"),
        "help": "the values of black and white in 16-bit images",
    },
    "skip_unreadable": {
        "action": "store_true",
        "default": None,
        "help": "leave out images that cannot be decoded",
    },
}
"""By the key that each has in a config."""


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


ENCODER_HELP = "timm/NAME, torchvision/NAME, a Hugging Face ORGANISATION/NAME, or module:Class"
ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "weights": {"metavar": "FILE", "help": "a state dict or checkpoint, in place of a download"},
    "weights_prefix": {"metavar": "PREFIX", "help": "which network of it, where several fit"},
    "random_weights": {"action": "store_true", "help": "take it untrained, as a baseline"},
    "arguments": {"metavar": "JSON", "type": _json, "help": "keyword arguments to build it with"},
    "mean": {"type": float, "nargs": "+", "help": "of pixels in [0, 1] (default: its own, or 0)"},
    "std": {"type": float, "nargs": "+", "help": "of pixels in [0, 1] (default: its own, or 1)"},
    "precision": {"choices": ("auto", "float32", "bfloat16"), "help": "default: auto"},
}
FLAGS = {key: "--" + key.replace("_", "-") for key in OPTIONS | ENCODER_OPTIONS} | {
    "exclude_labels": "--exclude-label"
}


def add_encoder_options(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("pretrained encoder")
    for key, option in ENCODER_OPTIONS.items():
        group.add_argument(FLAGS[key], **option)
    return group


def encoder_keys(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keys of `encoder` that the options give. `--size` is then the side of its input."""
    given = {
        key: value
        for key in (*ENCODER_OPTIONS, "size", "channels")
        if (value := getattr(arguments, key))
    }
    if {"weights", "random_weights"} <= set(given):
        raise InputError("--weights and --random-weights exclude each other.")
    if not isinstance(given.get("arguments", {}), dict):
        raise InputError("""--arguments must be a JSON object, such as '{"width": 32}'.""")
    steps = {key: given.pop(key) for key in ("size", "channels", "mean", "std") if key in given}
    return {"name": name, "preprocessing": steps} | anchored(given)


def add_guarantee_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("guarantees").add_argument
    add("--max-error", metavar="E", type=float, help="abstain as needed to err at most so often")
    add("--coverage", metavar="P", type=float, help="give sets that hold the class so often")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    for key, option in OPTIONS.items():
        parser.add_argument(FLAGS[key], dest=key, **option)


def data_source(path: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keys of a data set that the options give."""
    given = {key: getattr(arguments, key) for key in OPTIONS}
    return {"path": path} | {key: value for key, value in given.items() if value is not None}


def with_flags(message: str) -> str:
    """Messages write a setting as `key` or `key: value`, which a command line spells as a flag."""

    def flag(match: re.Match[str]) -> str:
        value = "" if match[2] in (None, "true") else f" {match[2]}"
        return f"`{FLAGS[match[1]]}{value}`"

    keys = "|".join(FLAGS)
    message = re.sub(f"`({keys})(?:: ([^`\n]*))?`", flag, message)
    message = re.sub(f"--({keys})(?=[:.])", lambda match: FLAGS[match[1]], message)  # of validation
    return message.replace("--`", "`").replace("`path`", "the path")


def anchored(node: Any, key: str = "") -> Any:
    """With absolute paths, for a workflow that runs in another folder."""
    if isinstance(node, dict):
        own = key not in ("arguments", "loss", "augment")  # whose keys are a user's parameters
        return {name: anchored(value, name) for name, value in node.items()} if own else node
    if isinstance(node, list):
        return [anchored(entry, key) for entry in node]
    is_path = key in ("path", "labels", "weights") and isinstance(node, str)
    return str(Path(node).expanduser().absolute()) if is_path else node
