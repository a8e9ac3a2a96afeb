"""`pacssl inspect`: show what a run would read."""

import argparse
import json
from typing import Any

from pacssl.cli.options import add_reading_options, data_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder of images, or a data file")
    add_reading_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.data.describe import describe
    from pacssl.schema import validated
    from pacssl.settings.data import DataSettings

    source = {"name": "data", **data_source(arguments.path, arguments)}
    found = describe(validated(DataSettings, source, "--"))
    print(json.dumps(found) if arguments.json else _in_words(found))
    return 0


def _in_words(found: dict[str, Any]) -> str:
    height, width, channels = found["shape"]
    classes = [f"{name} ({count:,})" for name, count in found["counts"].items()]
    sizes = [
        f"{size:,} {name}"
        + (f" (groups: {units:,})" if (units := found["units"][name]) < size else "")
        for name, size in (found["sizes"] or {}).items()
    ]
    rows = {
        "format": found["format"],
        "images": f"{found['images']:,}",
        "groups": f"{found['groups']:,}, which certificates take to be independent",
        "classes": ", ".join(classes) or "none; stages that need labels are skipped",
        "stored as": f"{height} high, {width} wide, {'gray' if channels == 1 else 'colour'}",
        "mean": ", ".join(f"{mean:.4f}" for mean in found["mean"]),
        "splits": ", ".join(sizes) or "too few images",
    }
    table = [f"{name:<11}{text}" for name, text in rows.items()]
    return "\n".join([*table, *found["notes"], *(f"Warning: {text}" for text in found["warnings"])])
