"""Options that say where a user's images are and how to read them."""

import argparse
from pathlib import Path
from typing import Any


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", metavar="CSV", help="a table of file names and labels")
    parser.add_argument("--size", type=int, help="side of the square that images are resized to")
    parser.add_argument("--channels", type=int, choices=(1, 3), help="gray or colour")
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="leave out images that cannot be decoded"
    )


def data_source(path: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keys of a data set that the options give."""
    keys = ("labels", "size", "channels", "skip_unreadable")
    given = {key: getattr(arguments, key) for key in keys}
    return {"path": path} | {k: v for k, v in given.items() if v is not None and v is not False}


def anchored(dataset: Any) -> Any:
    """A data set's entry with absolute paths, for a workflow that runs in another folder."""
    if not isinstance(dataset, dict):
        return dataset
    paths = {key: dataset[key] for key in ("path", "labels") if isinstance(dataset.get(key), str)}
    return dataset | {key: str(Path(path).expanduser().absolute()) for key, path in paths.items()}
