"""`pacssl inspect`: show what a run would read."""

import argparse
import json
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder of images, or a data file")
    parser.add_argument("--labels", metavar="CSV", help="a table of file names and labels")
    parser.add_argument("--size", type=int, help="side of the square that images are resized to")
    parser.add_argument("--channels", type=int, choices=(1, 3), help="gray or colour")
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="leave out images that cannot be decoded"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from pydantic import ValidationError

    from pacssl.data.describe import describe
    from pacssl.data.settings import DataSettings
    from pacssl.errors import InputError

    keys = ("path", "labels", "size", "channels", "skip_unreadable")
    try:
        settings = DataSettings(name="data", **{key: getattr(arguments, key) for key in keys})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"--{fault['loc'][0]}: {fault['msg']}.") from error
    found = describe(settings)
    print(json.dumps(found) if arguments.json else _in_words(found))
    return 0


def _in_words(found: dict[str, Any]) -> str:
    height, width, channels = found["shape"]
    classes = [f"{name} ({count:,})" for name, count in found["counts"].items()]
    sizes = [f"{size:,} {name}" for name, size in (found["sizes"] or {}).items()]
    rows = {
        "format": found["format"],
        "images": f"{found['images']:,}",
        "classes": ", ".join(classes) or "none; stages that need labels are skipped",
        "stored as": f"{height} high, {width} wide, {'gray' if channels == 1 else 'colour'}",
        "mean": ", ".join(f"{mean:.4f}" for mean in found["mean"]),
        "splits": ", ".join(sizes) or "too few images",
    }
    return "\n".join([*(f"{name:<11}{text}" for name, text in rows.items()), *found["notes"]])
