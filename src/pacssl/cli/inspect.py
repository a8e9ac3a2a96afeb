"""`pacssl inspect`: show what a run would read."""

import argparse
import json
from pathlib import Path

from pacssl.cli.options import (
    ENCODER_HELP,
    add_encoder_options,
    add_guarantee_options,
    add_reading_options,
    dataset_keys,
    encoder_keys,
    spell_keys_as_flags,
)
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record
from pacssl.utils.text import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder of images, or a data file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--sheet", metavar="FILE.png", type=Path, help="draw some images as they will be stored"
    )
    parser.epilog = "It takes the flags of `pacssl run`, and shows its splits. No model is loaded."
    add_reading_options(parser)
    add = add_encoder_options(parser).add_argument
    add("--encoder", metavar="NAME", action="append", default=[], help=ENCODER_HELP)
    add("--adapt", action="store_true", help="it would be trained on")
    add_guarantee_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from pacssl.config.data_settings import DataSettings
    from pacssl.config.starter import name_dataset
    from pacssl.data.describe import describe
    from pacssl.models.encoder_settings import EncoderSettings
    from pacssl.utils.schema import validate_as

    if arguments.sheet and arguments.sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--sheet is {arguments.sheet}. Name a .png or .jpg file.")
    if arguments.sheet and arguments.sheet.resolve().is_relative_to(Path(arguments.path).resolve()):
        raise InputError("--sheet lies among the images, and would become one. Put it elsewhere.")
    if (arguments.weights or arguments.adapt) and not arguments.encoder:
        raise InputError("The options of a pretrained encoder need --encoder.")
    frozen = {"frozen": not arguments.adapt}
    encoders = [
        validate_as(EncoderSettings, encoder_keys(name, arguments) | frozen, "--encoder: ")
        for name in arguments.encoder
    ]
    source = name_dataset(dataset_keys(arguments.path, arguments))
    found = describe(
        validate_as(DataSettings, source, "--").for_encoders(encoders), arguments.sheet
    )
    for key in ("notes", "warnings"):
        found[key] = [spell_keys_as_flags(text) for text in found[key]]
    print(json.dumps(found) if arguments.json else escape_controls(_in_words(found)))
    return 0


def _in_words(found: Record) -> str:
    height, width, channels = found["shape"]
    classes = [f"{name} ({count:,})" for name, count in found["counts"].items()]
    sizes = [
        f"{size:,} {name}"
        + (f" (groups: {units:,})" if (units := found["units"][name]) < size else "")
        for name, size in found["sizes"].items()
    ]
    colours = "gray" if channels == 1 else "colour"
    framing = "cropped to fit" if found["fit"] == "crop" else "whole"
    rows = {
        "format": found["format"],
        "images": f"{found['images']:,}",
        "groups": f"{found['groups']:,}, which certificates take to be independent",
        "classes": ", ".join(classes) or "none; stages that need labels are skipped",
        "labels": found["labels_from"] or "none",
        "stored as": f"{height} high, {width} wide, {colours}, {framing}",
        "mean": ", ".join(f"{mean:.4f}" for mean in found["mean"]),
        "splits": ", ".join(sizes),
    }
    table = [f"{name:<11}{text}" for name, text in rows.items()]
    warnings = [f"Warning, at which a run would stop: {text}" for text in found["warnings"]]
    return "\n".join([*table, *found["notes"], *warnings])
