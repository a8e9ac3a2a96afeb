"""Options that say where a user's images are and how to read them."""

import argparse
import re
from pathlib import Path
from typing import Any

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
FLAGS = {key: "--" + key.replace("_", "-") for key in OPTIONS} | {
    "exclude_labels": "--exclude-label"
}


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


def anchored(dataset: Any) -> Any:
    """A data set's entry with absolute paths, for a workflow that runs in another folder."""
    if not isinstance(dataset, dict):
        return dataset
    paths = {key: dataset[key] for key in ("path", "labels") if isinstance(dataset.get(key), str)}
    return dataset | {key: str(Path(path).expanduser().absolute()) for key, path in paths.items()}
